// The worker in which one runtime runs the race. Both have the same API, so the same lines serve for both.
import { countByProvider } from './backends.js';
import { CHAT_MODEL } from './chat-files.js';
import { download } from './download.js';
import { makeFeeds } from './feeds.js';
import { loadGenerator } from './generator.js';
import { compareOutputs, outputsOf } from './outputs.js';
import { peerPlacement } from './peer-placement.js';
import { siteUrl } from './site.js';
import { summarise, timed, warmTime } from './timing.js';

/**
 * @typedef {typeof import('weft-onnx')} Ort
 * @typedef {import('../workers/remote.js').Call} Call
 * @typedef {import('./inspector.js').Trial | { files: Record<string, Blob> }} Subject One run, or a generation.
 * @typedef {Awaited<ReturnType<typeof compete>>} Result
 *
 * @typedef {object} Heat
 * @property {import('./site.js').Runtime} runtime
 * @property {import('./backends.js').Provider} provider
 * @property {Subject} subject
 * @property {import('./outputs.js').Output[]} [rivalOutputs]
 */

const EFFORT = { minSamples: 5, maxSamples: 25, budgetMs: 1500 };
const QUESTION = 'Explain how cloth is woven on a loom.';
const TOKENS = 32;

/** @param {Blob} file */
const bytesOf = async (file) => new Uint8Array(await file.arrayBuffer());

/** @param {string} entry */
const filesOf = (entry) =>
  performance.getEntriesByType('resource').filter(({ name }) => name.startsWith(new URL('.', entry).href));

/**
 * How long a runtime has been downloading since then. It may fetch more of itself once it has seen a model.
 * @param {string} entry
 * @param {number} since
 */
function downloadMs(entry, since) {
  let [sum, end] = [0, since];
  for (const { startTime, duration } of filesOf(entry).filter(({ startTime }) => startTime >= since)) {
    sum += Math.max(0, startTime + duration - Math.max(startTime, end));
    end = Math.max(end, startTime + duration);
  }
  return sum;
}

/**
 * Like `timed`, with the clock off while the runtime downloads.
 * @template T
 * @param {import('./site.js').Runtime} runtime
 * @param {() => Promise<T>} work
 * @returns {Promise<[result: T, ms: number]>}
 */
async function timedOffline({ entry }, work) {
  const since = performance.now();
  const [result, ms] = await timed(work);
  return [result, ms - downloadMs(entry, since)];
}

/**
 * Downloads and starts a runtime by loading a model of two nodes. The clock is off, since the browser may have either
 * runtime in its cache and not the other.
 * @param {Heat} heat
 */
async function start({ runtime, provider }) {
  /** @type {Ort} */
  const ort = await import(runtime.entry);
  // Left unset, transformers.js would send onnxruntime-web to a CDN.
  if (ort.env.versions.web) ort.env.wasm.wasmPaths = new URL('.', runtime.entry).href;
  ort.env.webgpu.powerPreference = 'high-performance';
  const tiny = await bytesOf(await download(siteUrl('models/resnet-18/top-five.onnx'), { cache: true }));
  // It stays loaded, since onnxruntime-web may give up its device with its last session.
  await ort.InferenceSession.create(tiny, { executionProviders: [provider] });
  return ort;
}

/**
 * @param {Ort} ort
 * @param {import('./inspector.js').Trial} trial
 * @param {Heat} heat
 * @param {Call} call
 */
async function runModel(ort, { model, inputs, fetches }, { runtime, provider }, { step }) {
  const bytes = await bytesOf(model.source);
  const externalData = await Promise.all(
    model.externalData.map(async ({ path, data }) => ({ path, data: await bytesOf(data) })),
  );
  const feeds = makeFeeds(inputs, ort.Tensor);
  const options = { externalData, executionProviders: [provider] };

  step('loading the model');
  const [session, loadMs] = await timedOffline(runtime, () => ort.InferenceSession.create(bytes, options));
  // Weft copies a result out only when it is read, so every run reads them all.
  const run = async () => outputsOf(await session.run(feeds, fetches));
  const [outputs, runMs] = await timedOffline(runtime, run);
  step('timing warm runs');
  return { session, bytes, options, firstMs: loadMs + runMs, warm: await warmTime(run, EFFORT), outputs };
}

/**
 * @param {Record<string, Blob>} files
 * @param {Heat} heat
 * @param {Call} call
 */
async function generateText(files, { runtime, provider }, { signal, step }) {
  const transformers = await import(runtime.transformers);
  step('loading the model');
  const [{ generate, session }, loadMs] = await timedOffline(runtime, () =>
    loadGenerator(transformers, files, provider),
  );
  step('reading the question');
  const reply = await generate(
    [{ role: 'user', content: QUESTION }],
    { min_new_tokens: TOKENS, max_new_tokens: TOKENS },
    { signal, onToken: ({ ids }) => step(`token ${ids.length} of ${TOKENS}`) },
  );
  const { text, ids, times } = /** @type {import('./generator.js').Reply} */ (reply);
  return {
    session,
    bytes: await bytesOf(files[CHAT_MODEL]),
    options: { executionProviders: [provider] },
    firstMs: loadMs + times[0],
    warm: summarise(times.slice(1).map((time, index) => time - times[index])),
    reply: { text, ids },
  };
}

/**
 * The files that a runtime fetched, compressed here so that the figure does not depend on how this host serves them.
 * @param {string} entry
 */
async function gzippedSize(entry) {
  let size = 0;
  for (const url of new Set([entry, ...filesOf(entry).map(({ name }) => name)])) {
    const { body } = await fetch(url, { cache: 'force-cache' });
    size += (await new Response(body?.pipeThrough(new CompressionStream('gzip'))).blob()).size;
  }
  return size;
}

/**
 * @param {Heat} heat
 * @param {Call} call
 */
export async function compete(heat, call) {
  const { runtime, provider, subject, rivalOutputs } = heat;
  call.step('downloading and starting the runtime');
  const ort = await start(heat);
  const raced = await ('files' in subject
    ? generateText(subject.files, heat, call)
    : runModel(ort, subject, heat, call));
  const outputs = 'outputs' in raced ? raced.outputs : [];

  call.step('weighing its files');
  const { placement } = raced.session;
  await raced.session.release();
  const peerNodes = () => (provider.name === 'wasm' ? undefined : peerPlacement(ort, raced.bytes, raced.options));
  return {
    name: runtime.name,
    version: ort.env.versions.weft ?? ort.env.versions.web,
    threads: ort.env.wasm.numThreads ?? 1,
    bytes: await gzippedSize(runtime.entry),
    firstMs: raced.firstMs,
    warm: raced.warm,
    nodes: placement ? countByProvider(placement) : await peerNodes(),
    reply: 'reply' in raced ? raced.reply : undefined,
    outputs: rivalOutputs ? [] : outputs,
    distance: rivalOutputs && compareOutputs(rivalOutputs, outputs),
  };
}
