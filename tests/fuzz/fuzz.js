// Drives crates/fuzz. `node tests/fuzz/fuzz.js COUNT [FIRST]` tries COUNT inputs; an input's number always gives the
// same model. The model of each find is saved under target/fuzz-finds/.
import { once } from 'node:events';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { Worker } from 'node:worker_threads';

import { cargoEnvironment, VARIANTS } from '../../scripts/build/wasm.js';
import { inRoot } from '../../scripts/lib/paths.js';
import { main, run, say } from '../../scripts/lib/process.js';
import { generated } from '../../scripts/setup/python.js';
import { setUpRust, WASM_TARGET } from '../../scripts/setup/rust.js';

/** Allocations are capped, so a sound input takes milliseconds. */
const HANG_SECONDS = Number(process.env.WEFT_FUZZ_PATIENCE ?? 60);
const LARGEST_MODEL = 4 << 20;
const STAGES = ['refused by the reader', 'refused at load', 'refused when run', 'ran'];

async function build() {
  await setUpRust();
  // Node 20 has no relaxed SIMD.
  const env = cargoEnvironment(VARIANTS.simd);
  await run('cargo', ['build', '--package', 'weft-fuzz', '--target', WASM_TARGET, '--profile', 'fuzz'], { env });
  return WebAssembly.compile(readFileSync(`${env.CARGO_TARGET_DIR}/${WASM_TARGET}/fuzz/weft_fuzz.wasm`));
}

const shared = (Kind, length) => new Kind(new SharedArrayBuffer(length * Kind.BYTES_PER_ELEMENT));

/** Runs one worker to the end of its range or to a hang, and gives the number to go on from. */
async function watch(task, report) {
  // The number being tried, and the size of its model.
  const progress = shared(Uint32Array, 2);
  const model = shared(Uint8Array, LARGEST_MODEL);
  const worker = new Worker(new URL('./worker.js', import.meta.url), { workerData: { ...task, progress, model } });
  worker.on('message', report);
  let [next, last, stalled] = [task.to, -1, 0];
  const watchdog = setInterval(() => {
    const number = Atomics.load(progress, 0);
    [last, stalled] = [number, number === last ? stalled + 1 : 0];
    if (stalled !== HANG_SECONDS || progress[1] === 0) return;
    report({ number, cause: `no end after ${HANG_SECONDS} s`, model: model.slice(0, progress[1]) });
    next = number + 1;
    void worker.terminate();
  }, 1000);
  await once(worker, 'exit').finally(() => clearInterval(watchdog));
  return next;
}

/** Gives the finds, and how many inputs got to each stage. */
export async function fuzz(count, first = 0) {
  const generating = generated('conformance', inRoot('tests', 'conformance', 'generate.py'));
  const [module, folder] = await Promise.all([build(), generating]);
  const [finds, reached] = [[], shared(Uint32Array, STAGES.length)];
  const report = ({ number, cause, model }) => {
    mkdirSync(inRoot('target', 'fuzz-finds'), { recursive: true });
    writeFileSync(inRoot('target', 'fuzz-finds', `${number}.onnx`), model);
    finds.push(`input ${number}: ${cause}`);
    say(finds.at(-1));
  };
  const cores = availableParallelism();
  const bound = (core) => first + Math.floor((count * core) / cores);
  const share = async (_, core) => {
    const to = bound(core + 1);
    for (let from = bound(core); from < to;) from = await watch({ module, folder, from, to, reached }, report);
  };
  await Promise.all(Array.from({ length: cores }, share));
  return { finds, stages: Object.fromEntries(STAGES.map((stage, index) => [stage, reached[index]])) };
}

if (process.argv[1] === import.meta.filename) {
  await main(async () => {
    const { finds, stages } = await fuzz(Number(process.argv[2] ?? 1e6), Number(process.argv[3] ?? 0));
    say(JSON.stringify(stages));
    if (finds.length > 0) throw new Error(`${finds.length} inputs trapped or hung.`);
  });
}
