// node|bun faults.js SCENARIO PACKAGE MODELS: breaks the package's workers in one way, and prints what came of it.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import workerThreads from 'node:worker_threads';

import { countThreads, square } from './page.js';

const [scenario, folder, models] = process.argv.slice(2);
const [workers, warnings] = [[], []];
let alter = (message) => message;

workerThreads.Worker = class extends workerThreads.Worker {
  constructor(...args) {
    super(...args);
    this.ended = new Promise((resolve) => this.on('exit', resolve));
    workers.push(this);
  }
  postMessage(message, transfer) {
    super.postMessage(alter(message), transfer);
  }
};
console.warn = (line) => warnings.push(line);
// Helpers do not keep a process alive.
setInterval(() => {}, 1000);

globalThis.ort = await import(pathToFileURL(join(folder, 'index.js')));
Object.assign(ort.env.wasm, { simd: 'fixed', numThreads: 2 });

const SQUARE = join(models, 'square.onnx');
const open = (name) => ort.InferenceSession.create(join(models, `${name}.onnx`));
const double = async (session) => (await session.run({ x: new ort.Tensor('float32', [3], [1, 1]) })).y.data[0];
const failure = (work) => work.then(() => undefined, String);
const binary = () => readFileSync(join(folder, 'weft-simd-threads.wasm'));

/** With `unreachable` in place of each `f32x4.mul` and `f32x4.relaxed_madd`. */
function trappingBinary() {
  const bytes = binary();
  for (const opcode of [Buffer.of(0xfd, 0xe6, 1), Buffer.of(0xfd, 0x85, 2)]) {
    for (let at = bytes.indexOf(opcode); at >= 0; at = bytes.indexOf(opcode, at)) bytes.fill(0, at, at + 3);
  }
  return bytes;
}

function giveHelpers(bytes) {
  const module = new WebAssembly.Module(bytes);
  alter = (message) => (message.module ? { ...message, module } : message);
}

/** Repeats `attempt` until it fails, since a helper is not sure to get a task. Then tries other sessions. */
async function untilFailure(attempt) {
  const bystander = await open('double');
  let error;
  for (let tries = 0; tries < 30 && !error; tries++) error = await failure(attempt());
  await Promise.all(workers.map(({ ended }) => ended));
  alter = (message) => message;
  ort.env.wasm.numThreads = 2;
  return { error, bystander: await double(bystander), successor: await double(await open('double')) };
}

const SCENARIOS = {
  async helperTraps() {
    giveHelpers(trappingBinary());
    const outcome = await untilFailure(async () => square(await open('square'), 500));
    return { ...outcome, threads: await countThreads(SQUARE, 300) };
  },

  callerTraps() {
    giveHelpers(binary());
    ort.env.wasm.wasmBinary = trappingBinary();
    return untilFailure(async () => square(await open('square'), 500));
  },

  // The pool reads the clock once a step is on offer, which is a chance to kill a helper that has a task.
  async helperIsKilled() {
    const { now } = Date;
    const outcome = await untilFailure(async () => {
      ort.env.wasm.numThreads++;
      const session = await open('square');
      await countThreads(SQUARE, 100);
      let time = 0;
      Date.now = () => {
        if (time === 0) {
          Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20);
          for (const worker of workers) worker.terminate();
        }
        return (time += 100);
      };
      await square(session, 1200).finally(() => (Date.now = now));
    });
    return { ...outcome, threads: await countThreads(SQUARE, 300) };
  },

  async idleHelperIsKilled() {
    const threads = await countThreads(SQUARE, 300);
    await workers[0].terminate();
    await square(await open('square'), 300);
    return { threads, warnings };
  },

  async proxyIsKilled() {
    // As in Bun and Deno, where the package then uses Node's kind of worker for `proxy`.
    globalThis.Worker = workerThreads.Worker;
    Object.assign(ort.env.wasm, { proxy: true, numThreads: 1 });
    const session = await open('double');
    workers[0].terminate();
    return { error: await failure(double(session)), successor: await double(await open('double')) };
  },

  // As in Safari 26.2, the growth that a helper makes goes unseen by its parent's instance.
  async growthIsUnseen() {
    alter = () => new WebAssembly.Memory({ initial: 1, maximum: 2, shared: true });
    const session = await open('square');
    await workers[0].ended;
    await square(session, 300);
    return { workers: workers.length, warnings };
  },

  // Nothing is broken here: this is for an engine that has the fault itself.
  async memoryGrows() {
    for (const size of [200, 900]) await square(await open('square'), size);
    await workers[0].ended;
    return { warnings };
  },

  async sharedMemoryIsMissing() {
    delete globalThis.SharedArrayBuffer;
    return { threads: await countThreads(SQUARE, 300), inForce: ort.env.wasm.numThreads, workers: workers.length };
  },
};

process.stdout.write(JSON.stringify(await SCENARIOS[scenario]()), () => process.exit());
