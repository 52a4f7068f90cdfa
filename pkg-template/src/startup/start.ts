// Finding, compiling and starting the wasm, once for the page. A start that fails is forgotten, so it can be retried.
import { checkAttached, checkChoice, messageOf, show, wrong } from '../support/checks.js';
import { Core } from '../engine/core.js';
import { oncePerPart } from '../engine/parts.js';
import { env } from './env.js';
import { compileBytes, isInMemory, isNode, viewOf } from '../loading/files.js';
import { pageLog } from '../support/log.js';
import { compileConfigured, compileOwn, configuredFile, findPart, findScript } from './package-files.js';
import { untilAborted } from '../support/waiting.js';
import { canHaveThreads } from '../workers/spawn.js';

/** Whether a function that applies one instruction to two vectors is valid here. */
function supports(...opcode: number[]): boolean {
  const header = [0, 0x61, 0x73, 0x6d, 1, 0, 0, 0];
  const signature = [1, 7, 1, 0x60, 2, 0x7b, 0x7b, 1, 0x7b, 3, 2, 1, 0];
  const body = [0, 0x20, 0, 0x20, 1, 0xfd, ...opcode, 0x0b];
  return WebAssembly.validate(new Uint8Array([...header, ...signature, 10, body.length + 2, 1, body.length, ...body]));
}

const SWIZZLE = [0x0e];
const RELAXED_SWIZZLE = [0x80, 0x02];

function chooseInstructions(): 'relaxed' | 'simd' {
  const wanted = checkChoice('env.wasm.simd', env.wasm.simd ?? true, [true, false, 'fixed', 'relaxed']);
  if ((wanted === true || wanted === 'relaxed') && supports(...RELAXED_SWIZZLE)) return 'relaxed';
  if (wanted === 'relaxed') throw new Error('env.wasm.simd is "relaxed", but this platform has no relaxed SIMD.');
  if (!supports(...SWIZZLE)) throw new Error('Weft needs WebAssembly SIMD, which this platform lacks.');
  return 'simd';
}

async function instantiate(module: WebAssembly.Module): Promise<Core> {
  const isOurs = WebAssembly.Module.exports(module).some(({ name }) => name === 'checkSessionOptions');
  if (!isOurs) throw new Error("it is not Weft's binary");
  return Core.instantiate(
    module,
    oncePerPart((part) => withinInitTimeout((signal) => findPart(module, part, signal))),
  );
}

async function load(signal: AbortSignal): Promise<Core> {
  const instructions = chooseInstructions();
  const build = canHaveThreads() && env.wasm.numThreads !== 1 ? (`${instructions}-threads` as const) : instructions;
  const name = `weft-${build}.base.wasm` as const;
  const passOver = (setting: string) => (error: unknown) => {
    signal.throwIfAborted();
    pageLog.warn(`Passing over env.wasm.${setting} for the package's own ${name}: ${messageOf(error)}`);
    return undefined;
  };

  const binary: unknown = env.wasm.wasmBinary;
  if (binary != null) {
    if (!isInMemory(binary)) throw wrong('env.wasm.wasmBinary', binary, 'an ArrayBuffer or a Uint8Array');
    checkAttached('env.wasm.wasmBinary', binary);
    const core = await compileBytes(viewOf(binary)).then(instantiate).catch(passOver('wasmBinary'));
    if (core) return core;
  }

  const file = configuredFile(name);
  if (file?.isIncumbent) {
    pageLog.info(`Passing over env.wasm.wasmPaths, which leads to onnxruntime-web's files.`);
  } else if (file) {
    pageLog.verbose(`Loading ${show(String(file.address))}`);
    const compiling = compileConfigured(file, signal);
    // A folder may hold only another runtime's files, but a file that was named has to exist.
    if (file.isNamed) await compiling;
    const core = await compiling.then(instantiate).catch(passOver('wasmPaths'));
    if (core) return core;
  }

  pageLog.verbose(`Loading ${name}`);
  const module = await compileOwn(name, signal);
  return instantiate(module).catch(async (error: unknown) => {
    // Shared memory is reserved whole, which a phone may refuse.
    if (build === instructions || !(error instanceof RangeError)) throw error;
    pageLog.warn(`Going on without threads: ${messageOf(error)}`);
    return instantiate(await compileOwn(`weft-${instructions}.base.wasm`, signal));
  });
}

const LONGEST_TIMER = 2 ** 31 - 1;

/** Runs one stage of starting under `env.wasm.initTimeout`. */
export async function withinInitTimeout<T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const limit = env.wasm.initTimeout ?? 0;
  if (typeof limit !== 'number' || !(limit >= 0)) {
    throw wrong('env.wasm.initTimeout', limit, 'a number of milliseconds, or 0 for no limit');
  }
  const controller = new AbortController();
  const expire = () => controller.abort(new Error(`Starting took longer than env.wasm.initTimeout, ${limit} ms.`));
  const timer = limit > 0 ? setTimeout(expire, Math.min(limit, LONGEST_TIMER)) : undefined;
  try {
    return await untilAborted(work(controller.signal), controller.signal);
  } finally {
    clearTimeout(timer);
  }
}

let starting: Promise<Core> | undefined;
/** What the last instance was made from, once that has been stopped. */
let compiled: Pick<Core, 'module' | 'compilePart'> | undefined;

const start = (): Promise<Core> =>
  compiled ? Core.instantiate(compiled.module, compiled.compilePart) : withinInitTimeout(load);

/** The instance that new work on this thread should use. */
export function startCore(): Promise<Core> {
  const attempt = starting?.then((core) => core.healthy()) ?? start();
  starting = attempt;
  attempt.catch(() => {
    if (starting === attempt) starting = undefined;
  });
  return attempt;
}

/** Stops and forgets the instance, so that its memory can be collected. The next is made with no download. */
export async function stopCore(): Promise<void> {
  const stopping = starting;
  starting = undefined;
  const core = await stopping?.catch(() => undefined);
  if (!core) return;
  compiled = { module: core.module, compilePart: core.compilePart };
  core.stop();
}

/** Has the core check `env`, and writes back the thread count that is in force. */
export function applyEnv(core: Core): void {
  const cores = isNode()
    ? globalThis.process.getBuiltinModule('node:os').availableParallelism()
    : navigator.hardwareConcurrency;
  env.wasm.numThreads = core.call(({ checkEnv }) => checkEnv(env, cores, core.isThreaded && canHaveThreads()));
}

/** Starts as many helpers as `applyEnv` settled on. Gives the reason if one does not start. */
export async function startHelpers(host: Pick<Core, 'useThreads'>): Promise<string | undefined> {
  const count = env.wasm.numThreads ?? 1;
  let script = '';
  try {
    if (count > 1) script = await withinInitTimeout((signal) => findScript('helper.js', signal));
  } catch (error) {
    return messageOf(error);
  }
  return host.useThreads({ count, script });
}
