// Timing runs.

/** Browsers round their clocks by up to a millisecond, so short runs are timed in batches of this length. */
const MIN_SAMPLE_MS = 20;

/** @typedef {{ ms: number, low: number, high: number, runs: number }} Timing A median, with its quartiles. */

/**
 * @template T
 * @param {() => Promise<T>} work
 * @returns {Promise<[result: T, ms: number]>}
 */
export async function timed(work) {
  const start = performance.now();
  return [await work(), performance.now() - start];
}

/**
 * @param {number[]} samples
 * @returns {Timing}
 */
export function summarise(samples, runs = samples.length) {
  const sorted = samples.toSorted((a, b) => a - b);
  const quarter = Math.floor(sorted.length / 4);
  return {
    ms: sorted[(sorted.length - 1) >> 1],
    low: sorted[quarter],
    high: sorted[sorted.length - 1 - quarter],
    runs,
  };
}

/**
 * Call it after a first run, which also plans and compiles.
 * @param {() => Promise<unknown>} run
 * @param {{ minSamples: number, maxSamples: number, budgetMs: number }} effort
 */
export async function warmTime(run, { minSamples, maxSamples, budgetMs }) {
  const samples = [];
  const end = performance.now() + budgetMs;
  let runs = 0;
  while (samples.length < minSamples || (samples.length < maxSamples && performance.now() < end)) {
    const start = performance.now();
    let [count, ms] = [0, 0];
    for (; ms < MIN_SAMPLE_MS; ms = performance.now() - start, count++) await run();
    samples.push(ms / count);
    runs += count;
  }
  return summarise(samples, runs);
}

/** Lets a worker read its messages, which short runs back to back never do. A timer would cost 4 ms. */
export const nextTurn = () =>
  new Promise((resolve) => {
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = () => resolve(port1.close());
    port2.postMessage(null);
  });
