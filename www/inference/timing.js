// Timing runs.

const WARM_BUDGET_MS = 1000;
const MAX_WARM_RUNS = 200;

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
 * The median of as many runs as fit in a second. Call it after a first run, which also plans and compiles.
 * @param {() => Promise<unknown>} run
 */
export async function warmTime(run) {
  const times = [];
  const end = performance.now() + WARM_BUDGET_MS;
  do times.push((await timed(run))[1]);
  while (performance.now() < end && times.length < MAX_WARM_RUNS);
  return { ms: times.sort((a, b) => a - b)[Math.floor((times.length - 1) / 2)], runs: times.length };
}
