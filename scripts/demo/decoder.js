// A Llama-style decoder as ONNX, with four-bit weights. The layout is that of ONNX Runtime GenAI's model builder: one
// packed projection for queries, keys and values, GroupQueryAttention with its own rotary embedding, and an embedding
// table that is also the last layer's weights.
import { setImmediate as nextTurn } from 'node:timers/promises';

import { encodeModel } from './onnx.js';

/**
 * @typedef {import('./onnx.js').Port} Port
 * @typedef {'hidden_size' | 'num_attention_heads' | 'num_key_value_heads' | 'num_hidden_layers'} Size
 * @typedef {Record<Size | 'vocab_size' | 'rms_norm_eps' | 'rope_theta', number>} Config
 * @typedef {(module: string) => { shape: number[], values: Float32Array }} Weights
 */

const BLOCK = 32;
const POSITIONS = 2048;
const CONTRIB = 'com.microsoft';
const FOUR_BITS = { bits: 4, block_size: BLOCK };
/** Adding this and taking it away rounds a double to a whole number, ties to even. */
const ROUNDER = 1.5 * 2 ** 52;

/**
 * Each block's value of largest magnitude becomes code 0, eight steps from the default zero point.
 * @param {Float32Array} values
 */
function quantize(values) {
  const [codes, steps] = [new Uint8Array(values.length / 2), new Float32Array(values.length / BLOCK)];
  for (let start = 0; start < values.length; start += BLOCK) {
    let extreme = 0;
    for (let at = start; at < start + BLOCK; at++) if (Math.abs(values[at]) > Math.abs(extreme)) extreme = values[at];
    const step = (steps[start / BLOCK] = extreme ? -extreme / 8 : 1);
    for (let at = start; at < start + BLOCK; at++) {
      const level = Math.fround(values[at] / step) + ROUNDER - ROUNDER;
      codes[at >> 1] |= Math.min(level + 8, 15) << (4 * (at & 1));
    }
  }
  return { codes, steps };
}

class Decoder {
  /** @type {Required<Parameters<typeof encodeModel>[0]>} */
  graph = { name: 'decoder', inputs: [], outputs: [], nodes: [], weights: [] };

  /**
   * @param {Config} config
   * @param {Weights} weights
   */
  constructor(config, weights) {
    this.config = config;
    this.weights = weights;
    this.headSize = config.hidden_size / config.num_attention_heads;
  }

  /** @type {(name: string, type: Port['type'], shape: number[], ...parts: ArrayBufferView[]) => string} */
  store = (name, type, shape, ...parts) => {
    const bytes = Buffer.concat(parts.map((part) => new Uint8Array(part.buffer, part.byteOffset, part.byteLength)));
    this.graph.weights.push({ name, type, shape, bytes });
    return name;
  };

  /** @type {(name: string, shape: number[], ...values: number[]) => string} */
  integers = (name, shape, ...values) => this.store(name, 'int64', shape, BigInt64Array.from(values, BigInt));

  /** @type {(op: string, inputs: string[], outputs: string[], attributes?: import('./onnx.js').Attributes, domain?: string) => string} */
  node = (op, inputs, outputs, attributes, domain) => {
    this.graph.nodes.push({ op, domain, inputs, outputs, attributes });
    return outputs[0];
  };

  /**
   * @param {string} value
   * @param {string} name
   * @param {string[]} modules Their matrices are stacked.
   */
  project(value, name, modules = [name]) {
    const matrices = modules.map(this.weights);
    const [N, K] = [matrices.reduce((rows, { shape }) => rows + shape[0], 0), matrices[0].shape[1]];
    const parts = matrices.map(({ values }) => quantize(values));
    const stored = [
      this.store(`${name}.codes`, 'uint8', [N, K / BLOCK, BLOCK / 2], ...parts.map(({ codes }) => codes)),
      this.store(`${name}.steps`, 'float32', [N, K / BLOCK], ...parts.map(({ steps }) => steps)),
    ];
    return this.node('MatMulNBits', [value, ...stored], [name], { N, K, ...FOUR_BITS, accuracy_level: 4 }, CONTRIB);
  }

  /**
   * The residual stream with the branch added, and its normalised form.
   * @param {string} stream
   * @param {string | undefined} branch
   * @param {string} name
   */
  normalise(stream, branch, name) {
    const { shape, values } = this.weights(name);
    const gain = this.store(`${name}.gain`, 'float32', shape, values);
    const epsilon = this.config.rms_norm_eps;
    if (!branch) return [stream, this.node('SimplifiedLayerNormalization', [stream, gain], [name], { epsilon })];
    const outputs = [name, '', '', `${name}.stream`];
    this.node('SkipSimplifiedLayerNormalization', [stream, branch, gain], outputs, { epsilon }, CONTRIB);
    return [outputs[3], name];
  }

  /**
   * @param {string} value
   * @param {number} layer
   * @param {string} name
   */
  attend(value, layer, name) {
    const { num_attention_heads: heads, num_key_value_heads: groups } = this.config;
    /** @type {(ports: Port[], stem: string, length: string) => string[]} */
    const declare = (ports, stem, length) =>
      ['key', 'value'].map((part) => {
        const port = `${stem}.${layer}.${part}`;
        ports.push({ name: port, type: 'float32', shape: ['batch_size', groups, length, this.headSize] });
        return port;
      });
    const past = declare(this.graph.inputs, 'past_key_values', 'past');
    const present = declare(this.graph.outputs, 'present', 'total');
    const packed = this.project(value, `${name}.qkv`, [`${name}.q_proj`, `${name}.k_proj`, `${name}.v_proj`]);
    const inputs = [packed, '', '', ...past, 'lasts', 'total', 'cos', 'sin'];
    const attributes = { num_heads: heads, kv_num_heads: groups, do_rotary: 1 };
    const mixed = this.node('GroupQueryAttention', inputs, [name, ...present], attributes, CONTRIB);
    return this.project(mixed, `${name}.o_proj`);
  }

  /**
   * @param {string} value
   * @param {string} name
   */
  feedForward(value, name) {
    const gate = this.project(value, `${name}.gate_proj`);
    const swish = this.node('Mul', [gate, this.node('Sigmoid', [gate], [`${name}.sigmoid`])], [`${name}.swish`]);
    const gated = this.node('Mul', [swish, this.project(value, `${name}.up_proj`)], [`${name}.gated`]);
    return this.project(gated, `${name}.down_proj`);
  }

  /** What every layer's attention reads: the sequences' lengths, and the tables of rotations. */
  positions() {
    const one = this.integers('one', [], 1);
    this.node('ReduceSum', ['attention_mask', this.integers('axis', [1], 1)], ['lengths'], { keepdims: 0 });
    this.node('Cast', [this.node('Sub', ['lengths', one], ['wide_lasts'])], ['lasts'], { to: 6 });
    this.node('Gather', [this.node('Shape', ['attention_mask'], ['mask_shape']), one], ['wide_total']);
    this.node('Cast', ['wide_total'], ['total'], { to: 6 });

    const half = this.headSize / 2;
    /** @param {number} index */
    const angle = (index) => Math.floor(index / half) / this.config.rope_theta ** ((index % half) / half);
    for (const name of /** @type {const} */ (['cos', 'sin'])) {
      const table = Float32Array.from({ length: POSITIONS * half }, (_, index) => Math[name](angle(index)));
      this.store(name, 'float32', [POSITIONS, half], table);
    }
  }

  async build() {
    const { vocab_size: vocabulary, num_hidden_layers: layers } = this.config;
    this.graph.inputs.push(
      { name: 'input_ids', type: 'int64', shape: ['batch_size', 'tokens'] },
      { name: 'attention_mask', type: 'int64', shape: ['batch_size', 'total'] },
    );
    this.graph.outputs.push({ name: 'logits', type: 'float32', shape: ['batch_size', 1, vocabulary] });
    this.positions();

    const table = this.node('Reshape', ['logits.codes', this.integers('table.shape', [2], vocabulary, -1)], ['table']);
    const blocks = { ...FOUR_BITS, gather_axis: 0, quantize_axis: 1 };
    let stream = this.node('GatherBlockQuantized', [table, 'input_ids', 'logits.steps'], ['embedded'], blocks, CONTRIB);
    let branch, value;
    for (let layer = 0; layer < layers; layer++) {
      const name = `model.layers.${layer}`;
      [stream, value] = this.normalise(stream, branch, `${name}.input_layernorm`);
      branch = this.attend(value, layer, `${name}.self_attn`);
      [stream, value] = this.normalise(stream, branch, `${name}.post_attention_layernorm`);
      branch = this.feedForward(value, `${name}.mlp`);
      // The demo's server goes on answering meanwhile.
      await nextTurn();
    }
    // Generation reads only the last token's logits. A long prompt's would take hundreds of megabytes.
    const [, states] = this.normalise(stream, branch, 'model.norm');
    const last = this.node('Gather', [states, this.integers('last', [1], -1)], ['last_state'], { axis: 1 });
    this.project(last, 'logits', ['model.embed_tokens']);
    return encodeModel(this.graph);
  }
}

/** @type {(config: Config, weights: Weights) => Promise<Buffer>} */
export const encodeDecoder = (config, weights) => new Decoder(config, weights).build();
