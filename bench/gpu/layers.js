// Layers whose results keep about the size of their inputs, however many are stacked.

/** @typedef {import('./draft.js').Draft} Draft */

/** @type {(d: Draft, x: string, depth: number, width: number) => string} */
export const product = (d, x, depth, width) => d.op('MatMul', [x, d.weight(d.noise([depth, width], depth ** -0.5))]);

/** @type {typeof product} */
export const linear = (d, x, depth, width) =>
  d.op('Add', [product(d, x, depth, width), d.weight(d.noise([width], 0.1))]);

/** @type {typeof product} As ONNX Runtime's dynamic quantiser writes it. */
export function int8Linear(d, x, depth, width) {
  const [codes, scale, zero] = d.node('DynamicQuantizeLinear', [x], {}, Array(3).fill(undefined));
  const sums = d.op('MatMulInteger', [codes, d.weight(d.bytes([depth, width], 'int8')), zero]);
  const scales = d.op('Mul', [scale, d.weight(d.noise([], 0, depth ** -0.5 / 74))]);
  return d.op('Add', [d.op('Mul', [d.op('Cast', [sums], { to: 1 }), scales]), d.weight(d.noise([width], 0.1))]);
}

/** @type {(d: Draft, x: string, depth: number, width: number, level: number) => string} */
export function fourBit(d, x, depth, width, level) {
  // Scales of both signs cancel the codes' mean, which is half a step below the zero point.
  const weights = [d.bytes([width, depth / 32, 16]), d.noise([width, depth / 32], depth ** -0.5 / 4.6)];
  const attributes = { K: depth, N: width, bits: 4, block_size: 32, accuracy_level: level };
  return d.op('com.microsoft.MatMulNBits', [x, ...weights.map((values) => d.weight(values))], attributes);
}

/**
 * @param {Draft} d
 * @param {string} x
 * @param {number} channels
 * @param {number} features
 */
export function conv(d, x, channels, features, { side = 1, stride = 1, group = 1, gain = 1 } = {}) {
  const depth = channels / group;
  const weights = [
    d.noise([features, depth, side, side], gain / Math.sqrt(depth * side * side)),
    d.noise([features], 0.1),
  ];
  const attributes = { group, strides: [stride, stride], pads: Array(4).fill(side >> 1) };
  return d.op('Conv', [x, ...weights.map((values) => d.weight(values))], attributes);
}
