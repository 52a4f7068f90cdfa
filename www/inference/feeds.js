// Made-up inputs for any model. They are seeded, so every backend and runtime gets the same ones.

/**
 * @typedef {object} Input
 * @property {string} name
 * @property {import('weft-onnx').Tensor.Type} type
 * @property {number[]} dims
 * @property {number} [fill] The value of every element. Without it floats are random in [-1, 1), and others 0 or 1.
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

  const entries = inputs.map(({ name, type, dims, fill }) => {
    const length = dims.reduce((size, each) => size * each, 1);
    if (length > MAX_ELEMENTS) {
      throw new Error(`The input "${name}" would have ${length} elements. This page makes at most ${MAX_ELEMENTS}.`);
    }
    const draw = type.startsWith('float') ? () => 2 * random() - 1 : () => Math.round(random());
    const values = Array.from({ length }, () => fill ?? draw());
    if (type === 'string') return [name, new Tensor(type, values.map(String), dims)];
    if (type === 'bool') return [name, new Tensor(type, values.map(Boolean), dims)];
    return [name, new Tensor(type, values, dims)];
  });
  return /** @type {Record<string, import('weft-onnx').Tensor>} */ (Object.fromEntries(entries));
}
