// What a model holds, and how it does on a backend.
import { InferenceSession, Tensor } from 'weft-onnx';

import { makeFeeds } from './feeds.js';
import { timed, warmTime } from './timing.js';

/**
 * @typedef {import('./model-files.js').Model} Model
 * @typedef {import('./download.js').Transfer} Transfer
 * @typedef {Awaited<ReturnType<typeof describe>>} Description
 * @typedef {Awaited<ReturnType<typeof measure>>} Measurement
 */

/**
 * Sums by key, largest first.
 * @param {[key: string, amount: number][]} entries
 */
export function totals(entries) {
  /** @type {Map<string, number>} */
  const sums = new Map();
  for (const [key, amount] of entries) sums.set(key, (sums.get(key) ?? 0) + amount);
  return [...sums].sort((a, b) => b[1] - a[1]);
}

/**
 * @param {Model} model
 * @param {Transfer} transfer
 */
export async function describe({ source, externalData }, transfer) {
  // Without rewrites, the placement lists the nodes as the file has them.
  const options = { ...transfer, externalData, graphOptimizationLevel: /** @type {const} */ ('disabled') };
  const session = await InferenceSession.create(source, options);
  const { inputMetadata: inputs, outputMetadata: outputs, placement } = session;
  await session.release();
  return { inputs, outputs, operators: totals(placement.map(({ opType }) => [opType, 1])) };
}

/**
 * The nodes, grouped by where they ran and why.
 * @param {import('weft-onnx').WeftSession['placement']} placement
 */
function groupsOf(placement) {
  /** @type {Map<string, { provider: string, reason?: string, nodes: InferenceSession.NodePlacement[] }>} */
  const groups = new Map();
  for (const entry of placement) {
    const { provider, reason } = entry;
    const group = groups.get(`${provider} ${reason}`) ?? { provider, reason, nodes: [] };
    groups.set(`${provider} ${reason}`, group);
    group.nodes.push(entry);
  }
  return [...groups.values()].sort((a, b) => b.nodes.length - a.nodes.length);
}

/**
 * @param {Model} model
 * @param {import('./feeds.js').Input[]} inputs
 * @param {import('./backends.js').Provider} provider
 * @param {Transfer} transfer
 */
export async function measure({ source, externalData }, inputs, provider, transfer) {
  const feeds = makeFeeds(inputs, Tensor);
  // With one provider listed, a backend that cannot start is an error. The CPU still takes nodes that it declines.
  const options = { ...transfer, externalData, executionProviders: [provider] };
  const [session, loadMs] = await timed(() => InferenceSession.create(source, options));
  const run = () => session.run(feeds, { signal: transfer.signal });
  try {
    const [results, firstMs] = await timed(run);
    const warm = await warmTime(run);

    // Profiling costs time, so it gets a run of its own.
    session.startProfiling();
    await run();
    const nodes = session.endProfiling().filter(({ cat }) => cat === 'Node');

    return {
      loadMs,
      firstMs,
      warm,
      outputs: Object.entries(results).map(([name, { dims }]) => ({ name, dims })),
      msByOperator: totals(nodes.map(({ name, args, dur }) => [args.opType || name, dur / 1000])),
      groups: groupsOf(session.placement),
      difference: provider.name === 'wasm' ? undefined : await untilAborted(session.findDifference(feeds), transfer),
    };
  } finally {
    void session.release();
  }
}

/**
 * `findDifference` takes no signal, so a cancelled one is left to finish unheard.
 * @template T
 * @param {Promise<T>} promise
 * @param {Transfer} transfer
 * @returns {Promise<T>}
 */
const untilAborted = (promise, { signal }) =>
  new Promise((resolve, reject) => {
    signal?.addEventListener('abort', () => reject(signal.reason));
    promise.then(resolve, reject);
  });
