// The measurements, as they run in the page. Each is the same code for Weft and for the peer.
import { compare, fetchBytes, fetchRun } from '../tests/models/page.js';

/**
 * @typedef {{ url: string, runs: string[], tolerance: number }} Model
 * @typedef {{ cat: string, dur: number, args: { opType: string, kernel: string, flops: number } }} ProfileEvent
 */

/** @type {Set<WebAssembly.Memory>} */
const memories = new Set();

/** @type {() => Promise<unknown>} What `repeat` times. */
let subject;

/** @type {import('onnxruntime-web').InferenceSession} */
let session;

/** Notes every memory that the page makes or an instance exports, so that neither runtime reports its own. */
function watchMemories() {
  const exportsOf = Object.getOwnPropertyDescriptor(WebAssembly.Instance.prototype, 'exports')?.get;
  Object.defineProperty(WebAssembly.Instance.prototype, 'exports', {
    get() {
      const exports = exportsOf?.call(this);
      for (const item of Object.values(exports)) if (item instanceof WebAssembly.Memory) memories.add(item);
      return exports;
    },
  });
  WebAssembly.Memory = new Proxy(WebAssembly.Memory, {
    construct(Memory, [descriptor]) {
      const memory = new Memory(descriptor);
      memories.add(memory);
      return memory;
    },
  });
}

/** A wasm memory never shrinks, so its size is its peak. */
const peakBytes = () => [...memories].reduce((sum, memory) => sum + memory.buffer.byteLength, 0);

/**
 * @template T
 * @param {() => Promise<T>} work
 */
async function timed(work) {
  const start = performance.now();
  const result = await work();
  return { result, ms: performance.now() - start };
}

/**
 * Imports a runtime, and gives the milliseconds that took.
 * @param {string} entry
 * @param {number} threads
 */
export async function load(entry, threads) {
  watchMemories();
  const { result, ms } = await timed(() => import(entry));
  globalThis.ort = result;
  ort.env.wasm.numThreads = threads;
  ort.env.logLevel = 'error';
  return ms;
}

/**
 * Times `create` and the first run with the file already downloaded, checks the result, and makes the run the subject.
 * @param {Model} model
 */
export async function firstResult({ url, runs, tolerance }) {
  const bytes = await fetchBytes(url);
  const { feeds, expected } = await fetchRun(runs[0]);
  const { result, ms } = await timed(async () => {
    session = await ort.InferenceSession.create(bytes);
    return session.run(feeds);
  });
  compare(result, expected, tolerance);
  subject = () => session.run(feeds);
  return ms;
}

/**
 * The subject's mean time over at least `budgetMs`.
 * @param {number} budgetMs
 */
export async function repeat(budgetMs) {
  const start = performance.now();
  let count = 0;
  for (; performance.now() - start < budgetMs; count++) await subject();
  return (performance.now() - start) / count;
}

/**
 * Weft only: the milliseconds, floating-point operations and calls of one run, by operator and kernel.
 * @param {number} budgetMs
 */
export async function profile(budgetMs) {
  session.startProfiling();
  await repeat(budgetMs);
  const events = /** @type {ProfileEvent[]} */ (/** @type {unknown} */ (session.endProfiling()));
  const runCount = events.filter(({ cat }) => cat === 'Session').length;
  /** @type {Record<string, { name: string, ms: number, flops: number, calls: number }>} */
  const totals = {};
  for (const { dur, args } of events.filter(({ cat }) => cat === 'Node')) {
    const name = `${args.opType} (${args.kernel})`;
    const total = (totals[name] ??= { name, ms: 0, flops: 0, calls: 0 });
    total.ms += dur / 1000 / runCount;
    total.flops += args.flops / runCount;
    total.calls += 1 / runCount;
  }
  return Object.values(totals).sort((a, b) => b.ms - a.ms);
}

/**
 * Peak memory after each round of create, run and release.
 * @param {Model} model
 * @param {number} rounds
 */
export async function memoryByRound({ url, runs }, rounds) {
  const bytes = await fetchBytes(url);
  const { feeds } = await fetchRun(runs[0]);
  const peaks = [];
  for (let round = 0; round < rounds; round++) {
    const session = await ort.InferenceSession.create(bytes);
    await session.run(feeds);
    await session.release();
    peaks.push(peakBytes());
  }
  return peaks;
}

/**
 * Makes the subject a run on inputs of these shapes, and gives the peak memory after one.
 * @param {string} url
 * @param {Record<string, number[]>} shapes
 */
export async function prepareSized(url, shapes) {
  const session = await ort.InferenceSession.create(await fetchBytes(url));
  const feeds = session.inputMetadata.map((input) => {
    const dims = shapes[input.name];
    const values = Array.from({ length: dims.reduce((count, size) => count * size) }, (_, index) =>
      index % 7 ? 1 : 0,
    );
    return [input.name, new ort.Tensor(/** @type {'float32'} */ (input.isTensor && input.type), values, dims)];
  });
  subject = () => session.run(Object.fromEntries(feeds));
  await subject();
  return peakBytes();
}

/**
 * Makes the subject a model from primitives.py, on seeded inputs, and gives the norm of its first result.
 * @param {string} url
 */
export async function prepareOperator(url) {
  await session?.release();
  session = await ort.InferenceSession.create(await fetchBytes(url));
  let state = 1;
  const random = () => (state = (state * 48271) % 0x7fffffff) / 0x7fffffff;
  const feeds = session.inputMetadata.map((input) => {
    const { name, type, shape } = /** @type {{ name: string, type: 'float32', shape: number[] }} */ (
      /** @type {unknown} */ (input)
    );
    const bound = String(type) === 'bool' ? 2 : Number(name.slice(1)) || 100;
    const draw = type.startsWith('float') ? random : () => Math.floor(random() * bound);
    const values = Array.from({ length: shape.reduce((count, size) => count * size) }, draw);
    const data = String(type) === 'float16' ? Reflect.get(globalThis, 'Float16Array').from(values) : values;
    return [name, new ort.Tensor(type, data, shape)];
  });
  const run = async () => Object.values(await session.run(Object.fromEntries(feeds))).map(({ data }) => data);
  subject = run;
  const [first] = await run();
  return Math.sqrt(Array.from(/** @type {Float32Array} */ (first), Number).reduce((sum, x) => sum + x * x, 0));
}

/**
 * Makes `fromImage` the subject.
 * @param {number} width
 * @param {number} height
 */
export function prepareImage(width, height) {
  const pixels = new Uint8ClampedArray(width * height * 4).map((_, index) => (index * 37) % 251);
  const image = new ImageData(pixels, width, height);
  subject = () => ort.Tensor.fromImage(image);
}

/**
 * How long a warm run takes, and the longest that the page's timers were kept waiting during it.
 * @param {Model} model
 * @param {boolean} proxy
 */
export async function longestStall({ url, runs }, proxy) {
  ort.env.wasm.proxy = proxy;
  const session = await ort.InferenceSession.create(new URL(url, location.href).href);
  // The peer's proxy detaches the feeds, so each run has its own.
  await session.run((await fetchRun(runs[0])).feeds);
  const { feeds } = await fetchRun(runs[0]);

  let stallMs = 0;
  let lastTick = performance.now();
  const tick = () => {
    stallMs = Math.max(stallMs, performance.now() - lastTick);
    lastTick = performance.now();
  };
  const ticker = setInterval(tick, 0);
  const { ms: runMs } = await timed(() => session.run(feeds));
  tick();
  clearInterval(ticker);
  return { runMs, stallMs };
}

/**
 * The cost of a graph from deep_graph.py, once a small one has started the runtime.
 * @param {string} smallUrl
 * @param {string} url
 */
export async function loadGraph(smallUrl, url) {
  const feeds = { x: new ort.Tensor('float32', new Float32Array(8).fill(0.5), [1, 8]) };
  await (await ort.InferenceSession.create(smallUrl)).run(feeds);
  const bytes = await fetchBytes(url);
  const { result: session, ms: createMs } = await timed(() => ort.InferenceSession.create(bytes));
  const { ms: runMs } = await timed(() => session.run(feeds));
  return { createMs, runMs, bytes: peakBytes() };
}

/**
 * The best rate, in GFLOP/s, that a module from limit.js reaches.
 * @param {number[]} binary
 * @param {number} flopsPerTurn
 */
export async function spin(binary, flopsPerTurn) {
  const { instance } = await WebAssembly.instantiate(Uint8Array.from(binary));
  const loop = /** @type {(turns: number, factor: number) => number} */ (instance.exports.spin);
  const turns = 2_000_000;
  let best = 0;
  // Many short calls: the browser swaps in optimised code only between them.
  for (let call = 0; call < 30; call++) {
    const { ms } = await timed(async () => loop(turns, 1e-4));
    best = Math.max(best, (turns * flopsPerTurn) / ms / 1e6);
  }
  return best;
}
