// Writes small ONNX files. The numbers are the field numbers of onnx.proto.

/**
 * @typedef {{ name: string, type: keyof typeof TYPES, shape: (number | string)[] }} Port
 * @typedef {Port & { bytes: Uint8Array }} Weight
 * @typedef {Record<string, number | number[]>} Attributes Whole numbers are integers, and must not be negative.
 * @typedef {{ op: string, domain?: string, inputs: string[], outputs: string[], attributes?: Attributes }} Node
 */

const TYPES = { float32: 1, uint8: 2, int8: 3, int32: 6, int64: 7, float16: 10 };
const [FLOAT, INT, INTS] = [1, 2, 7];
const [IR_VERSION, OPSET] = [8, 17];

/** @type {(value: number) => number[]} */
const varint = (value) => (value < 128 ? [value] : [(value % 128) + 128, ...varint(Math.floor(value / 128))]);

/** @typedef {number | string | Uint8Array | Float32Array} Field */

/** @param {Record<number, Field | Field[]>} fields An array is a repeated field. */
function message(fields) {
  const parts = Object.entries(fields).flatMap(([number, values]) =>
    [values].flat().flatMap((value) => {
      const tag = Number(number) * 8;
      if (typeof value === 'number') return [Buffer.from([...varint(tag), ...varint(value)])];
      if (value instanceof Float32Array) return [Buffer.from(varint(tag + 5)), Buffer.from(value.buffer)];
      const bytes = typeof value === 'string' ? Buffer.from(value) : value;
      return [Buffer.from([...varint(tag + 2), ...varint(bytes.length)]), bytes];
    }),
  );
  return Buffer.concat(parts);
}

/** @param {Port} port */
function valueInfo({ name, type, shape }) {
  const dims = shape.map((size) => message(typeof size === 'number' ? { 1: size } : { 2: size }));
  return message({ 1: name, 2: message({ 1: message({ 1: TYPES[type], 2: message({ 1: dims }) }) }) });
}

/** @param {Weight} weight */
const tensor = ({ name, type, shape, bytes }) => message({ 1: shape, 2: TYPES[type], 8: name, 9: bytes });

/** @param {[string, number | number[]]} entry */
function attribute([name, value]) {
  if (Array.isArray(value)) return message({ 1: name, 8: value, 20: INTS });
  return message(
    Number.isInteger(value) ? { 1: name, 3: value, 20: INT } : { 1: name, 2: Float32Array.of(value), 20: FLOAT },
  );
}

/** @param {Node} node It is named after its first output. */
const node = ({ op, domain, inputs, outputs, attributes = {} }) =>
  message({
    1: inputs,
    2: outputs,
    3: outputs[0],
    4: op,
    5: Object.entries(attributes).map(attribute),
    7: domain ?? [],
  });

/** @param {{ name: string, inputs: Port[], outputs: Port[], nodes: Node[], weights?: Weight[] }} graph */
export function encodeModel({ name, inputs, outputs, nodes, weights = [] }) {
  const ports = { 11: inputs.map(valueInfo), 12: outputs.map(valueInfo) };
  const graph = message({ 1: nodes.map(node), 2: name, 5: weights.map(tensor), ...ports });
  const domains = [...new Set(nodes.flatMap(({ domain }) => domain ?? []))].map((domain) =>
    message({ 1: domain, 2: 1 }),
  );
  return message({ 1: IR_VERSION, 7: graph, 8: [message({ 2: OPSET }), ...domains] });
}
