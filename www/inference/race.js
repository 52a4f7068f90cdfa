// Weft against onnxruntime-web. Each gets a new worker, so neither starts warm, and the page loads neither's code.

/** @typedef {import('./racer.js').Result} Result */

/**
 * The smallest entry of each runtime that has the backend.
 * @param {import('./backends.js').Provider} provider
 */
export const runtimesFor = ({ name }) => [
  { name: 'Weft', entry: import.meta.resolve('weft-onnx') },
  { name: 'onnxruntime-web', entry: import.meta.resolve(`onnxruntime-web/${name === 'wasm' ? 'wasm' : 'webgpu'}`) },
];

/**
 * @param {import('./racer.js').Heat} heat
 * @param {{ signal: AbortSignal, onStep: (step: string) => void }} options
 * @returns {Promise<Result>}
 */
export async function runHeat(heat, { signal, onStep }) {
  signal.throwIfAborted();
  const worker = new Worker(new URL('./racer.js', import.meta.url), { type: 'module' });
  try {
    return await new Promise((resolve, reject) => {
      signal.addEventListener('abort', () => reject(signal.reason));
      worker.onerror = ({ message }) => reject(new Error(message ?? 'Its worker did not start.'));
      worker.onmessage = (/** @type {MessageEvent<import('./racer.js').Message>} */ { data }) => {
        if ('step' in data) onStep(data.step);
        else if ('result' in data) resolve(data.result);
        else reject(new Error(data.error));
      };
      worker.postMessage(heat);
    });
  } finally {
    worker.terminate();
  }
}

/**
 * The largest distance between two runtimes' elements, and the largest element to judge it by.
 * @param {Result['outputs']} ours
 * @param {Result['outputs']} theirs
 */
export function compareOutputs(ours, theirs) {
  let [difference, magnitude] = [0, 0];
  for (const { name, data } of ours) {
    const other = theirs.find((output) => output.name === name)?.data;
    if (other?.length !== data.length) return { difference: Infinity, magnitude };
    for (let index = 0; index < data.length; index++) {
      const [a, b] = [data[index], other[index]];
      if (Number.isFinite(Number(b))) magnitude = Math.max(magnitude, Math.abs(Number(b)));
      // A NaN or a string that only one side has is as far off as can be.
      if (a !== b && !Object.is(a, b)) difference = Math.max(difference, Math.abs(Number(a) - Number(b)) || Infinity);
    }
  }
  return { difference, magnitude };
}
