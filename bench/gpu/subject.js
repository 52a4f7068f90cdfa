// One generated case at a time on whichever runtime this process loaded.
import { halfToNumber } from '../../tests/models/halves.js';
import { CASES } from './cases.js';
import { DECODER } from './networks.js';

/** @typedef {import('onnxruntime-web').Tensor} Tensor */

/** @type {import('onnxruntime-web').InferenceSession | undefined} */
let session;
/** @type {() => Promise<{ y: Tensor, ms: number }>} */
let runOnce;

/** @param {number[]} values */
const row = (values) => new ort.Tensor('int64', BigInt64Array.from(values, BigInt), [1, values.length]);

/**
 * Feeds each cache back unread, as transformers.js does. The tokens are fixed, so every runtime reads the same text.
 * @param {NonNullable<typeof session>} session
 * @param {Record<string, Tensor>} feeds
 * @param {number[]} lengths Of the steps. All but the first are timed, or else that one.
 */
async function generate(session, feeds, lengths) {
  const carried = session.outputNames.slice(1);
  let [seen, start, y] = [0, performance.now(), feeds.input_ids];
  for (const [step, length] of lengths.entries()) {
    if (step === 1) start = performance.now();
    const ids = Array.from({ length }, () => (++seen * 7919) % DECODER.words);
    const results = await session.run({ ...feeds, input_ids: row(ids), attention_mask: row(Array(seen).fill(1)) });
    if (step > 0) Object.values(feeds).forEach((tensor) => tensor.dispose());
    feeds = Object.fromEntries(carried.map((name) => [name.replace('present', 'past'), results[name]]));
    y = results.y;
  }
  const ms = (performance.now() - start) / Math.max(lengths.length - 1, 1);
  Object.values(feeds).forEach((tensor) => tensor.dispose());
  return { y, ms };
}

/**
 * Gives the first result, and the time from the model's bytes to that.
 * @param {string} name
 * @param {'webgpu' | 'wasm'} provider
 */
export async function open(name, provider) {
  await session?.release();
  session = undefined;
  const { make, prompt, tokens = 0 } = CASES[name];
  const { model, feeds: values } = make();
  const tensors = Object.entries(values).map(([name, { type, data, dims }]) => [
    name,
    Reflect.construct(ort.Tensor, [type, data, dims]),
  ]);
  const feeds = Object.fromEntries(tensors);
  const caches = Object.keys(feeds).filter((name) => name.startsWith('past') && provider === 'webgpu');
  const preferredOutputLocation = Object.fromEntries(
    caches.map((name) => [name.replace('past', 'present'), /** @type {const} */ ('gpu-buffer')]),
  );
  const begin = performance.now();
  const opened = (session = await ort.InferenceSession.create(model, {
    executionProviders: [provider],
    preferredOutputLocation,
    logSeverityLevel: 3,
  }));
  runOnce = async () => {
    if (prompt) return generate(opened, feeds, [prompt, ...Array(tokens).fill(1)]);
    const start = performance.now();
    return { y: (await opened.run(feeds)).y, ms: performance.now() - start };
  };
  await runOnce();
  const firstMs = performance.now() - begin;
  /** @type {{ opType: string, reason?: string }[]} */
  const placement = Reflect.get(opened, 'placement') ?? [];
  return {
    firstMs,
    declined: placement.filter(({ reason }) => reason).map(({ opType, reason }) => `${opType}: ${reason}`),
  };
}

export async function result() {
  const { y } = await runOnce();
  const { buffer, byteOffset } = /** @type {Float32Array} */ (y.data);
  return y.type === 'float16'
    ? Float32Array.from(new Uint16Array(buffer, byteOffset, y.size), halfToNumber)
    : new Float32Array(buffer, byteOffset, y.size);
}

/**
 * The mean time of the runs that fit in `budgetMs`.
 * @param {number} budgetMs
 */
export async function time(budgetMs) {
  let [total, count] = [0, 0];
  for (const begin = performance.now(); performance.now() - begin < budgetMs; count++) total += (await runOnce()).ms;
  return total / count;
}

/** Weft's time on the GPU in one run, in milliseconds and dispatches, by kernel. */
export async function profile() {
  session?.startProfiling();
  await runOnce();
  const events = /** @type {{ cat: string, dur: number, args: { kernel: string } }[]} */ (
    /** @type {unknown} */ (session?.endProfiling())
  );
  /** @type {Record<string, { ms: number, count: number }>} */
  const kernels = {};
  for (const { dur, args } of events.filter(({ cat }) => cat === 'Node')) {
    const kernel = (kernels[args.kernel] ??= { ms: 0, count: 0 });
    kernel.ms += dur / 1000;
    kernel.count++;
  }
  return kernels;
}
