// Builds a model with seeded weights, so that a machine with no network can make the same one as any other.
import { encodeModel } from '../../scripts/demo/onnx.js';

/**
 * @typedef {import('../../scripts/demo/onnx.js').Port} Port
 * @typedef {import('../../scripts/demo/onnx.js').Attributes} Attributes
 * @typedef {'float32' | 'float16'} Float
 * @typedef {{ type: Port['type'], data: ArrayBufferView<ArrayBuffer>, dims: number[] }} Values
 */

/** @param {number[]} dims */
const countOf = (dims) => dims.reduce((count, size) => count * size, 1);

/**
 * The upper half of each float's bits, rebiased. Whatever is too small for a normal half becomes zero.
 * @param {Float32Array} floats
 */
function halvesOf(floats) {
  const [words, halves] = [new Uint32Array(floats.buffer), new Uint16Array(floats.length)];
  for (let index = 0; index < words.length; index++) {
    const size = ((words[index] & 0x7fffffff) - 0x38000000) >> 13;
    halves[index] = size < 1024 ? 0 : size | ((words[index] >>> 16) & 0x8000);
  }
  return halves;
}

export class Draft {
  /** @type {Parameters<typeof encodeModel>[0] & { weights: {}[] }} */
  graph = { name: 'seeded', inputs: [], outputs: [], nodes: [], weights: [] };
  /** @type {Record<string, Values>} */
  feeds = {};
  #state = 0x9e3779b9;
  #names = 0;

  /** @param {Float} float */
  constructor(float = 'float32') {
    this.float = float;
  }

  /** @param {number} count */
  #words(count) {
    const words = new Int32Array(count);
    let x = this.#state | 0;
    for (let index = 0; index < count; index++) {
      x ^= x << 13;
      x ^= x >>> 17;
      words[index] = x ^= x << 5;
    }
    this.#state = x;
    return words;
  }

  /**
   * Uniform floats.
   * @param {number[]} dims
   * @returns {Values}
   */
  noise(dims, deviation = 1, mean = 0) {
    const words = this.#words(countOf(dims));
    const [floats, scale] = [new Float32Array(words.buffer), (deviation * Math.sqrt(3)) / 2 ** 31];
    for (let index = 0; index < words.length; index++) floats[index] = mean + words[index] * scale;
    return { type: this.float, data: this.float === 'float16' ? halvesOf(floats) : floats, dims };
  }

  /**
   * @param {number[]} dims
   * @param {'uint8' | 'int8'} type
   * @returns {Values}
   */
  bytes(dims, type = 'uint8') {
    return { type, data: new Uint8Array(this.#words(Math.ceil(countOf(dims) / 4)).buffer, 0, countOf(dims)), dims };
  }

  /** @param {Values} values */
  weight({ type, data, dims }) {
    const name = `w${this.#names++}`;
    this.graph.weights.push({ name, type, shape: dims, bytes: new Uint8Array(data.buffer, 0, data.byteLength) });
    return name;
  }

  /** @param {number[]} list */
  longs = (list, dims = [list.length]) => this.weight({ type: 'int64', data: BigInt64Array.from(list, BigInt), dims });

  /**
   * @param {string} name
   * @param {Values} values
   * @param {Port['shape']} shape
   */
  input(name, values, shape = values.dims) {
    this.graph.inputs.push({ name, type: values.type, shape });
    this.feeds[name] = values;
    return name;
  }

  /**
   * Adds a node, and gives its outputs.
   * @param {string} op With its domain, as in `com.microsoft.MatMulNBits`.
   * @param {string[]} inputs
   * @param {Attributes} attributes
   * @param {(string | undefined)[]} names Those that are undefined are made up.
   */
  node(op, inputs, attributes, names) {
    const [outputs, dot] = [names.map((name) => name ?? `v${this.#names++}`), op.lastIndexOf('.')];
    this.graph.nodes.push({
      op: op.slice(dot + 1),
      domain: dot < 0 ? undefined : op.slice(0, dot),
      inputs,
      outputs,
      attributes,
    });
    return outputs;
  }

  /** @type {(op: string, inputs: string[], attributes?: Attributes) => string} */
  op = (op, inputs, attributes = {}) => this.node(op, inputs, attributes, [undefined])[0];

  /**
   * Makes `result` the first output, named `y`.
   * @param {string} result
   * @param {number} rank
   */
  finish(result, rank) {
    this.node('Identity', [result], {}, ['y']);
    this.graph.outputs.unshift({
      name: 'y',
      type: this.float,
      shape: Array.from({ length: rank }, (_, axis) => `y${axis}`),
    });
    return { model: encodeModel(this.graph), feeds: this.feeds };
  }
}
