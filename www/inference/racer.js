// The worker in which one runtime runs the race. Both have the same API, so the same lines serve for both.
import { makeFeeds } from './feeds.js';
import { timed, warmTime } from './timing.js';

/**
 * @typedef {object} Heat
 * @property {string} entry The URL of the runtime's module.
 * @property {import('./model-files.js').Model} model
 * @property {import('./feeds.js').Input[]} inputs
 * @property {import('./backends.js').Provider} provider
 *
 * @typedef {Awaited<ReturnType<typeof compete>>} Result
 * @typedef {{ step: string } | { result: Result } | { error: string }} Message
 */

/** @param {Message} message */
const tell = (message) => postMessage(message);

/**
 * Compressed here, so that the figure does not depend on how this host serves the file.
 * @param {string} url
 */
async function gzippedSize(url) {
  const file = await (await fetch(url)).blob();
  return (await new Response(file.stream().pipeThrough(new CompressionStream('gzip'))).blob()).size;
}

/** @param {Heat} heat */
async function compete({ entry, model: { source, externalData }, inputs, provider }) {
  const model = typeof source === 'string' ? source : new Uint8Array(await source.arrayBuffer());

  tell({ step: 'downloading the runtime and loading the model' });
  const [ort, importMs] = await timed(() => /** @type {Promise<typeof import('weft-onnx')>} */ (import(entry)));
  const feeds = makeFeeds(inputs, ort.Tensor);
  const options = { externalData, executionProviders: [provider] };
  const [session, loadMs] = await timed(() => ort.InferenceSession.create(model, options));
  const [results, runMs] = await timed(() => session.run(feeds));

  tell({ step: 'timing warm runs' });
  const warm = await warmTime(() => session.run(feeds));

  tell({ step: 'weighing its files' });
  const folder = new URL('.', entry).href;
  const fetched = performance.getEntriesByType('resource').map(({ name }) => name);
  const sizes = await Promise.all(
    [...new Set([entry, ...fetched])].filter((url) => url.startsWith(folder)).map(gzippedSize),
  );
  return {
    version: ort.env.versions.weft ?? ort.env.versions.web,
    threads: ort.env.wasm.numThreads,
    bytes: sizes.reduce((sum, size) => sum + size),
    firstMs: importMs + loadMs + runMs,
    warm,
    outputs: Object.entries(results).map(([name, { data }]) => ({ name, data })),
  };
}

onmessage = ({ data }) =>
  compete(data).then(
    (result) => tell({ result }),
    (error) => tell({ error: error instanceof Error ? error.message : String(error) }),
  );
