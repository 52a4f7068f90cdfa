// Made-up inputs for any model. They are seeded, so every backend and runtime gets the same ones.

/**
 * @typedef {object} Input
 * @property {string} name
 * @property {import('weft-onnx').Tensor.Type} type
 * @property {number[]} dims
 * @property {number} [fill] The value of every element. Without it floats are random in [-1, 1), and others whole.
 * @property {number} [below] The limit of random whole numbers. They are 0 or 1 by default.
 */

/** Beyond this, making the elements could take the tab's memory. */
const MAX_ELEMENTS = 2 ** 24;

/**
 * @param {Input[]} inputs
 * @param {typeof import('weft-onnx').Tensor} Tensor Weft's class or onnxruntime-web's.
 */
export function makeFeeds(inputs, Tensor) {
  let state = 1;
  const random = () => (state = (state * 48271) % 2147483647) / 2147483647;

  const entries = inputs.map(({ name, type, dims, fill, below = 2 }) => {
    const length = dims.reduce((size, each) => size * each, 1);
    if (length > MAX_ELEMENTS) {
      throw new Error(`The input "${name}" would have ${length} elements. This page makes at most ${MAX_ELEMENTS}.`);
    }
    const draw = type.startsWith('float') ? () => 2 * random() - 1 : () => Math.floor(below * random());
    const next = () => fill ?? draw();
    if (type === 'float32') return [name, new Tensor(type, new Float32Array(length).map(next), dims)];
    const values = Array.from({ length }, next);
    if (type === 'string') return [name, new Tensor(type, values.map(String), dims)];
    if (type === 'bool') return [name, new Tensor(type, values.map(Boolean), dims)];
    return [name, new Tensor(type, values, dims)];
  });
  return /** @type {Record<string, import('weft-onnx').Tensor>} */ (Object.fromEntries(entries));
}
