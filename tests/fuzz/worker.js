// Tries a range of numbered inputs. It is a worker so that a hang can be ended from outside.
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { parentPort, workerData } from 'node:worker_threads';

const { module, folder, from, to, progress, model, reached } = workerData;

/** Large seeds cost time and reach nothing that small ones do not. */
const LARGEST_SEED = 24_000;

/** The conformance cases that store their feeds, grouped by the operator that their names start with. */
function readSeeds() {
  const bytes = readFileSync(join(folder, 'cases.bin'));
  const groups = new Map();
  for (const { name, feeds, model } of JSON.parse(readFileSync(join(folder, 'cases.json'), 'utf8'))) {
    if (feeds.length > 0 || model.bytes > LARGEST_SEED) continue;
    const operator = /^(?:\w+\/)?([^_-]+)/.exec(name)[1].toLowerCase();
    if (!groups.has(operator)) groups.set(operator, []);
    groups.get(operator).push(bytes.subarray(model.offset, model.offset + model.bytes));
  }
  return [...groups.values()];
}

const groups = readSeeds();

/** Every operator is as likely as any other, however many cases it has. The donor is often of the same operator. */
function seedsFor(number) {
  const dice = createHash('md5').update(String(number)).digest();
  const pick = (list, die) => list[dice.readUInt16LE(2 * die) % list.length];
  const group = pick(groups, 0);
  return [pick(group, 1), pick(pick([group, pick(groups, 2)], 3), 4)];
}

let instance, seeds, panic;
const memory = (start, size) => new Uint8Array(instance.exports.memory.buffer, start, size);
const host = {
  seed_size: (which) => seeds[which].length,
  copy_seed: (which, into) => memory(into, seeds[which].length).set(seeds[which]),
  note_model(start, size) {
    model.set(memory(start, size));
    progress[1] = size;
  },
  note_panic: (start, size) => void (panic = new TextDecoder().decode(memory(start, size))),
};

Error.stackTraceLimit = 60;
for (let number = from; number < to; number++) {
  instance ??= new WebAssembly.Instance(module, { host });
  Atomics.store(progress, 0, number);
  [seeds, panic] = [seedsFor(number), undefined];
  try {
    Atomics.add(reached, instance.exports.fuzz(number), 1);
  } catch (error) {
    const frames = error.stack.split('\n').filter((frame) => /weft_(?!fuzz\.wasm)/.test(frame));
    const cause = panic ?? [error.message, ...frames.slice(0, 3)].join('\n');
    parentPort.postMessage({ number, cause, model: Buffer.from(model.subarray(0, progress[1])) });
    instance = undefined;
  }
}
