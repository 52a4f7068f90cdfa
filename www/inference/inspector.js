// What a model holds, and how it does on a backend. It runs in a worker, which is ended if a run will not stop.
import { makeFeeds } from './feeds.js';
import { guessesFor, inputsFor } from './guesses.js';
import { openModel } from './opener.js';
import { digest, outputsOf } from './outputs.js';
import { timed, warmTime } from './timing.js';
import { totals } from './totals.js';
import { env, InferenceSession, Tensor } from './weft.js';

/**
 * @typedef {import('weft-onnx').WeftSession} Session
 * @typedef {import('../workers/remote.js').Call} Call
 * @typedef {import('./feeds.js').Input} Input
 * @typedef {Awaited<ReturnType<typeof describe>>} Description
 * @typedef {Awaited<ReturnType<typeof measure>>} Measurement
 * @typedef {{ model: import('./model-files.js').Model, inputs: Input[], fetches: string[] }} Trial
 */

const EFFORT = { minSamples: 1, maxSamples: 5, budgetMs: 1000 };
/** No further guess is tried after this long. */
const MAX_GUESSING_MS = 10_000;

/**
 * Finds settings with which the model runs, or else gives the likeliest with its error.
 * @param {Session} session
 * @param {string[]} fetches
 * @param {AbortSignal} signal
 */
async function findSettings(session, fetches, signal) {
  /** @param {Input[]} inputs */
  async function failureOf(inputs) {
    try {
      await session.run(makeFeeds(inputs, Tensor), fetches, { signal });
      return undefined;
    } catch (error) {
      signal.throwIfAborted();
      return /** @type {Error} */ (error).message;
    }
  }

  const ports = session.inputMetadata.flatMap((port) => (port.isTensor ? { ...port, hasRank: true } : []));
  // The metadata has no dimensions for a scalar, and none for an unknown rank. Only a scalar refuses a matrix.
  for (const port of ports.filter(({ shape }) => shape.length === 0)) {
    const matrix = { ...guessesFor(ports)[0], shapes: new Map([[port.name, [0, 0]]]) };
    port.hasRank = Boolean((await failureOf(inputsFor(ports, matrix)))?.includes(`"${port.name}" has shape`));
  }

  const guesses = guessesFor(ports);
  if (guesses.length === 1) return { ports, settings: guesses[0] };
  const end = performance.now() + MAX_GUESSING_MS;
  let firstFailure;
  for (const settings of guesses) {
    const failure = await failureOf(inputsFor(ports, settings));
    if (failure === undefined) return { ports, settings };
    firstFailure ??= failure;
    if (performance.now() > end) break;
  }
  return { ports, settings: guesses[0], failure: firstFailure };
}

/**
 * @param {import('./model-files.js').Origin} origin
 * @param {Call} call
 */
export async function describe(origin, call) {
  const { session, model } = await openModel(origin, call);
  try {
    const { inputMetadata: inputs, outputMetadata: outputs, modelMetadata: metadata } = session;
    // A sequence or a map, such as a classifier's ZipMap, cannot be fetched.
    const tensors = outputs.filter(({ isTensor }) => isTensor);
    const fetches = (tensors.length ? tensors : outputs).map(({ name }) => name);
    call.step('Finding inputs that run');
    return {
      model,
      inputs,
      outputs,
      fetches,
      producer: `${metadata.producerName} ${metadata.producerVersion}`.trim(),
      operators: totals(session.nodes.map(({ opType }) => [opType, 1])),
      ...(await findSettings(session, fetches, call.signal)),
    };
  } finally {
    await session.release();
  }
}

/**
 * Every node, grouped by where it ran and why. Those that were folded or fused away have no provider.
 * @param {Session} session
 */
function groupsOf({ placement, nodes }) {
  /** @type {Map<string, { provider?: string, reason?: string, nodes: { node: string, opType: string }[] }>} */
  const groups = new Map();
  /** @type {{ node: string, opType: string, provider?: string, reason?: string }[]} */
  const all = [...placement, ...nodes.filter(({ provider }) => !provider)];
  for (const { node, opType, provider, reason } of all) {
    const group = groups.get(`${provider} ${reason}`) ?? { provider, reason, nodes: [] };
    groups.set(`${provider} ${reason}`, group);
    group.nodes.push({ node, opType });
  }
  return [...groups.values()].sort((a, b) => +!a.provider - +!b.provider || b.nodes.length - a.nodes.length);
}

/**
 * @param {Trial & { provider: import('./backends.js').Provider }} trial
 * @param {Call} call
 */
export async function measure({ model: { source, externalData }, inputs, fetches, provider }, { signal }) {
  const feeds = makeFeeds(inputs, Tensor);
  // With one provider listed, a backend that cannot start is an error. The CPU still takes nodes that it declines.
  const options = { signal, externalData, executionProviders: [provider] };
  const [session, loadMs] = await timed(() => InferenceSession.create(source, options));
  const run = () => session.run(feeds, fetches, { signal });
  try {
    const [results, firstMs] = await timed(run);
    const outputs = outputsOf(results).map(digest);
    const warm = await warmTime(run, EFFORT);

    // Profiling costs time, so it gets a run of its own.
    session.startProfiling();
    await run();
    const nodes = session.endProfiling().filter(({ cat }) => cat === 'Node');

    return {
      version: env.versions.weft,
      threads: env.wasm.numThreads ?? 1,
      loadMs,
      firstMs,
      warm,
      outputs,
      msByOperator: totals(nodes.map(({ name, args, dur }) => [args.opType || name, dur / 1000])),
      groups: groupsOf(session),
      difference: provider.name === 'wasm' ? undefined : await session.findDifference(feeds),
    };
  } finally {
    await session.release();
  }
}
