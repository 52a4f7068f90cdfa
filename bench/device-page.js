// A model on a device provider, in a page or under Node. Calls are counted at the platform's own API, so the same code
// measures Weft and the peer, and a run that fell back to the CPU shows as no dispatches.
import { compare, fetchBytes, fetchRun } from '../tests/models/page.js';

const COUNTED = /** @type {const} */ ([
  ['GPUComputePassEncoder', 'dispatchWorkgroups', 'dispatches'],
  ['GPUComputePassEncoder', 'dispatchWorkgroupsIndirect', 'dispatches'],
  ['GPUBuffer', 'mapAsync', 'readbacks'],
  ['MLContext', 'dispatch', 'dispatches'],
  ['MLContext', 'readTensor', 'readbacks'],
]);

/** `waitMs` is the time during which some readback was pending. The rest of a run is the host's. */
const totals = { dispatches: 0, readbacks: 0, waitMs: 0 };
let pending = 0;

/** @type {() => Promise<unknown>} */
let subject;

/** @param {Promise<unknown>} readback */
function timeWait(readback) {
  if (pending++ === 0) totals.waitMs -= performance.now();
  const end = () => --pending === 0 && (totals.waitMs += performance.now());
  readback.then(end, end);
}

/**
 * Imports a runtime, and describes the adapter.
 * @param {string} entry
 */
export async function load(entry) {
  for (const [owner, method, counter] of COUNTED) {
    const prototype = Reflect.get(globalThis, owner)?.prototype;
    const original = prototype?.[method];
    if (!original) continue;
    /** @param {unknown[]} args */
    prototype[method] = function (...args) {
      totals[counter]++;
      const result = original.apply(this, args);
      if (counter === 'readbacks') timeWait(result);
      return result;
    };
  }
  globalThis.ort = await import(entry);
  ort.env.wasm.numThreads = 1;
  ort.env.logLevel = 'error';
  ort.env.webgpu.powerPreference = 'high-performance';
  const info = (await navigator.gpu?.requestAdapter({ powerPreference: 'high-performance' }))?.info;
  const name = [info?.vendor, info?.architecture, info?.device, info?.description].filter(Boolean).join(' ');
  const caveat = info?.isFallbackAdapter ? ' It is software, so the times say nothing about a GPU.' : '';
  return { description: `Adapter: ${name || 'none'}.${caveat}` };
}

/**
 * Loads the model and runs it once. Gives what is wrong with the result, if anything.
 * @param {import('./page.js').Model} model
 * @param {string} provider
 */
export async function start({ url, runs, tolerance }, provider) {
  const { feeds, expected } = await fetchRun(runs[0]);
  const session = await ort.InferenceSession.create(await fetchBytes(url), { executionProviders: [provider] });
  subject = () => session.run(feeds);
  const results = await session.run(feeds);
  try {
    compare(results, expected, tolerance);
    return null;
  } catch (error) {
    return String(error);
  }
}

/**
 * The means for one run, over at least `budgetMs`.
 * @param {number} budgetMs
 */
export async function repeat(budgetMs) {
  const [before, begin] = [{ ...totals }, performance.now()];
  let count = 0;
  for (; performance.now() - begin < budgetMs; count++) await subject();
  const ms = (performance.now() - begin) / count;
  /** @param {keyof typeof totals} name */
  const mean = (name) => (totals[name] - before[name]) / count;
  return { ms, hostMs: ms - mean('waitMs'), dispatches: mean('dispatches'), readbacks: mean('readbacks') };
}
