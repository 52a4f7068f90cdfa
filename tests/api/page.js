// Helpers for the tests' pages, where the package is the global `ort`.

export const load = (model, options) => ort.InferenceSession.create(`/fixtures/${model}.onnx`, options);
export const bytesOf = async (url) => new Uint8Array(await (await fetch(url)).arrayBuffer());
export const row = (values = [1, 2, 3]) => ({ x: new ort.Tensor('float32', values, [1, 3]) });
export const turns = (count = 2 ** 50) => ({ turns: new ort.Tensor('int64', [count], []) });
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Loads `affine` and runs it: the answer is `[2, 0, 6]`. */
export const works = async (options) => [...(await (await load('affine', options)).run(row())).sum.data];

/** The message that `work` fails with. */
export async function failure(work) {
  try {
    await (typeof work === 'function' ? work() : work);
  } catch (error) {
    return error.message;
  }
  throw new Error('It did not fail.');
}

export function watchConsole() {
  const lines = [];
  for (const method of ['log', 'info', 'warn', 'error']) console[method] = (text) => lines.push(`${method}: ${text}`);
  return lines;
}

/** The file names of the wasm binaries and workers that this page has asked for. */
export function watchLoading() {
  const names = [];
  const note = (url) => /\.(wasm|js)$/.test(url) && names.push(new URL(url, location).pathname);
  globalThis.fetch = new Proxy(fetch, { apply: (real, _, args) => (note(String(args[0])), real(...args)) });
  globalThis.Worker = new Proxy(Worker, { construct: (Real, args) => (note(String(args[0])), new Real(...args)) });
  return names;
}

/** A tensor as something that can leave the page. */
export const plain = ({ type, dims, data }) => ({ type, dims, data: Array.from(data, Number) });
