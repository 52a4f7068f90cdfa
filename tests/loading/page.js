// In the page, where the package is the global `ort`.

export { failure, watchConsole } from '../api/page.js';

/** By how many places a session moves a row on. */
export async function placesOf(session, options) {
  const [rows, width] = session.inputMetadata[0].shape.map((size) => (typeof size === 'number' ? size : 1));
  const row = new Float32Array(rows * width).map((_, index) => (index % width) + 1);
  const { y } = await session.run({ x: new ort.Tensor(row, [rows, width]) }, options);
  const data = (await y.getData()).subarray(0, width);
  const places = data.indexOf(1);
  return data.every((value, index) => value === ((index - places + width) % width) + 1) ? places : 'a wrong result';
}

export const places = async (source, options) => placesOf(await ort.InferenceSession.create(source, options));
export const providers = (session) => session.placement.map(({ provider }) => provider);
export const cached = async (name = 'weft-onnx-1') =>
  (await (await caches.open(name)).keys()).map(({ url }) => url.replace(/^.*?\/\/[^/]*/, '')).sort();

/** A list that grows by a weak reference to each memory that an instance exports. */
export function watchMemories() {
  const memories = [];
  const note = (item) => item instanceof WebAssembly.Memory && memories.push(new WeakRef(item));
  const { get } = Object.getOwnPropertyDescriptor(WebAssembly.Instance.prototype, 'exports');
  Object.defineProperty(WebAssembly.Instance.prototype, 'exports', {
    get() {
      Object.values(get.call(this)).forEach(note);
      return get.call(this);
    },
  });
  return memories;
}
