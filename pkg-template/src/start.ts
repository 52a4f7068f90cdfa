// Finding, compiling and starting the wasm, once for the page. A start that fails is forgotten, so it can be retried.
import { checkChoice, isObject, messageOf, show, wrong } from './checks.js';
import { Core } from './core.js';
import { env } from './env.js';
import { type Address, compileBytes, compileFile, isAddress, isInMemory, isNode, viewOf } from './files.js';
import { pageLog } from './log.js';
import { compileOwn, locate } from './package-files.js';
import type { ThreadRequest } from './threads.js';
import { untilAborted } from './waiting.js';
import { canHaveThreads } from './workers.js';

/** Whether a function that applies one instruction to two vectors is valid here. */
function supports(...opcode: number[]): boolean {
  const header = [0, 0x61, 0x73, 0x6d, 1, 0, 0, 0];
  const signature = [1, 7, 1, 0x60, 2, 0x7b, 0x7b, 1, 0x7b, 3, 2, 1, 0];
  const body = [0, 0x20, 0, 0x20, 1, 0xfd, ...opcode, 0x0b];
  return WebAssembly.validate(new Uint8Array([...header, ...signature, 10, body.length + 2, 1, body.length, ...body]));
}

const SWIZZLE = [0x0e];
const RELAXED_SWIZZLE = [0x80, 0x02];

/** The URLs are written out in full, because that is the form that bundlers recognise. */
const BUILDS = {
  relaxed: () => new URL('./weft-relaxed.wasm', import.meta.url),
  simd: () => new URL('./weft-simd.wasm', import.meta.url),
  'relaxed-threads': () => new URL('./weft-relaxed-threads.wasm', import.meta.url),
  'simd-threads': () => new URL('./weft-simd-threads.wasm', import.meta.url),
};

function chooseInstructions(): 'relaxed' | 'simd' {
  const wanted = checkChoice('env.wasm.simd', env.wasm.simd ?? true, [true, false, 'fixed', 'relaxed']);
  if ((wanted === true || wanted === 'relaxed') && supports(...RELAXED_SWIZZLE)) return 'relaxed';
  if (wanted === 'relaxed') throw new Error('env.wasm.simd is "relaxed", but this platform has no relaxed SIMD.');
  if (!supports(...SWIZZLE)) throw new Error('Weft needs WebAssembly SIMD, which this platform lacks.');
  return 'simd';
}

/** Settings made for onnxruntime-web stay in apps that move to Weft. Its files are not worth downloading to find out. */
const INCUMBENT = /onnxruntime-web(@[^/]*)?\/|ort-wasm[^/]*$/;

/** The file that `env.wasm.wasmPaths` leads to, and whether it was named outright. */
function configuredFile(name: string): { address: Address; isNamed: boolean } | undefined {
  const paths: unknown = env.wasm.wasmPaths ?? {};
  if (typeof paths === 'string') return paths ? { address: paths + name, isNamed: false } : undefined;
  if (!isObject(paths)) throw wrong('env.wasm.wasmPaths', paths, 'a URL prefix, or an object with wasm');
  if (paths.wasm == null) return undefined;
  if (!isAddress(paths.wasm)) throw wrong('env.wasm.wasmPaths.wasm', paths.wasm, 'a URL');
  return { address: paths.wasm, isNamed: true };
}

async function instantiate(module: WebAssembly.Module): Promise<Core> {
  const isOurs = WebAssembly.Module.exports(module).some(({ name }) => name === 'checkSessionOptions');
  if (!isOurs) throw new Error("it is not Weft's binary");
  return Core.instantiate(module);
}

async function load(signal: AbortSignal): Promise<Core> {
  const instructions = chooseInstructions();
  const build = canHaveThreads() && env.wasm.numThreads !== 1 ? (`${instructions}-threads` as const) : instructions;
  const name = `weft-${build}.wasm`;
  const passOver = (setting: string) => (error: unknown) => {
    signal.throwIfAborted();
    pageLog.warn(`Passing over env.wasm.${setting} for the package's own ${name}: ${messageOf(error)}`);
    return undefined;
  };

  const binary: unknown = env.wasm.wasmBinary;
  if (binary != null) {
    if (!isInMemory(binary)) throw wrong('env.wasm.wasmBinary', binary, 'an ArrayBuffer or a Uint8Array');
    const core = await compileBytes(viewOf(binary)).then(instantiate).catch(passOver('wasmBinary'));
    if (core) return core;
  }

  const file = configuredFile(name);
  if (file && INCUMBENT.test(String(file.address))) {
    pageLog.info(`Passing over env.wasm.wasmPaths, which leads to onnxruntime-web's files.`);
  } else if (file) {
    pageLog.verbose(`Loading ${show(String(file.address))}`);
    const compiling = compileFile(file.address, signal);
    // A folder may hold only another runtime's files, but a file that was named has to exist.
    if (file.isNamed) await compiling;
    const core = await compiling.then(instantiate).catch(passOver('wasmPaths'));
    if (core) return core;
  }

  pageLog.verbose(`Loading ${name}`);
  const module = await compileOwn(BUILDS[build](), signal);
  return instantiate(module).catch(async (error: unknown) => {
    // Shared memory is reserved whole, which a phone may refuse.
    if (build === instructions || !(error instanceof RangeError)) throw error;
    pageLog.warn(`Going on without threads: ${messageOf(error)}`);
    return instantiate(await compileOwn(BUILDS[instructions](), signal));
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

/** The instance that new work on this thread should use. */
export function startCore(): Promise<Core> {
  const attempt = starting?.then((core) => core.healthy()) ?? withinInitTimeout(load);
  starting = attempt;
  attempt.catch(() => {
    if (starting === attempt) starting = undefined;
  });
  return attempt;
}

/** Has the core check `env`, and writes back the thread count that is in force. */
export function applyEnv(core: Core): void {
  const cores = isNode() ? process.getBuiltinModule('node:os').availableParallelism() : navigator.hardwareConcurrency;
  env.wasm.numThreads = core.call(({ checkEnv }) => checkEnv(env, cores, core.isThreaded && canHaveThreads()));
}

/** What `applyEnv` settled on. */
export const threadRequest = (): ThreadRequest => ({
  count: env.wasm.numThreads ?? 1,
  script: locate(new URL('./helper.js', import.meta.url)).href,
});
