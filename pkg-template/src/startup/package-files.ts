// The package's wasm files and worker scripts: under `env.wasm.wasmPaths`, or else beside the package's own script.
import { ADVICE, bundled, compileFirst, firstOf, placesOf } from './bundlers.js';
import { isObject, show, wrong } from '../support/checks.js';
import { hasThreads, markOf } from '../engine/parts.js';
import { env } from './env.js';
import { type Address, compileFile, isAddress, readFile, toUrl } from '../loading/files.js';

/**
 * The URLs are written out in full, because that is the form that bundlers recognise. The tracer that picks files for
 * serverless hosts overlooks one that is an arrow function's body. The complete builds are not here, so that no bundler
 * copies them.
 */
const FILES = {
  'weft-relaxed.base.wasm'() {
    return new URL('./weft-relaxed.base.wasm', import.meta.url);
  },
  'weft-simd.base.wasm'() {
    return new URL('./weft-simd.base.wasm', import.meta.url);
  },
  'weft-relaxed-threads.base.wasm'() {
    return new URL('./weft-relaxed-threads.base.wasm', import.meta.url);
  },
  'weft-simd-threads.base.wasm'() {
    return new URL('./weft-simd-threads.base.wasm', import.meta.url);
  },
  'weft-operators.part.wasm'() {
    return new URL('./weft-operators.part.wasm', import.meta.url);
  },
  'weft-webgpu.part.wasm'() {
    return new URL('./weft-webgpu.part.wasm', import.meta.url);
  },
  'weft-webnn.part.wasm'() {
    return new URL('./weft-webnn.part.wasm', import.meta.url);
  },
  'weft-operators-threads.part.wasm'() {
    return new URL('./weft-operators-threads.part.wasm', import.meta.url);
  },
  'weft-webgpu-threads.part.wasm'() {
    return new URL('./weft-webgpu-threads.part.wasm', import.meta.url);
  },
  'weft-webnn-threads.part.wasm'() {
    return new URL('./weft-webnn-threads.part.wasm', import.meta.url);
  },
  'worker.js'() {
    return new URL('./worker.js', import.meta.url);
  },
  'helper.js'() {
    return new URL('./helper.js', import.meta.url);
  },
};

export type PackageFile = keyof typeof FILES;

/** An app may have copied only the complete builds, and each of those does for its base. */
const orComplete = (places: string[]): string[] => [
  ...new Set([...places, ...places.map((place) => place.replace(/\.base\.wasm$/, '.wasm'))]),
];

export const compileOwn = (name: PackageFile, signal: AbortSignal): Promise<WebAssembly.Module> =>
  compileFirst(name, orComplete(placesOf(name, FILES[name])), signal);

/**
 * Settings made for onnxruntime-web stay in apps that move to Weft, and transformers.js 2 and 3 point at their own
 * copies of its files. Those are not worth downloading to find out.
 */
const INCUMBENT =
  /(\bonnxruntime-web|@(xenova|huggingface)[/\\]transformers)(@[^/]*)?[/\\]dist[/\\][^/\\]*$|\bort-wasm[^/\\]*$/;

export interface ConfiguredFile {
  address: Address;
  /** Whether the setting names this very file, and not a folder. */
  isNamed: boolean;
  isIncumbent: boolean;
}

/** The file that `env.wasm.wasmPaths` leads to. Scripts and parts are looked for beside a wasm that it names. */
export function configuredFile(name: PackageFile): ConfiguredFile | undefined {
  const paths: unknown = env.wasm.wasmPaths ?? {};
  if (typeof paths === 'string') {
    return paths ? { address: paths + name, isNamed: false, isIncumbent: INCUMBENT.test(paths + name) } : undefined;
  }
  if (!isObject(paths)) throw wrong('env.wasm.wasmPaths', paths, 'a URL prefix, or an object with wasm');
  if (paths.wasm == null) return undefined;
  if (!isAddress(paths.wasm)) throw wrong('env.wasm.wasmPaths.wasm', paths.wasm, 'a URL');
  const [wasm, isNamed] = [String(paths.wasm), name.endsWith('.base.wasm')];
  if (!isNamed && /^(blob|data):/.test(wasm)) return undefined;
  const address = isNamed ? paths.wasm : wasm.replace(/[^/\\?]*(\?.*)?$/s, name);
  return { address, isNamed, isIncumbent: INCUMBENT.test(wasm) };
}

export function compileConfigured(
  { address, isNamed }: ConfiguredFile,
  signal: AbortSignal,
): Promise<WebAssembly.Module> {
  if (isNamed) return compileFile(address, signal);
  return firstOf(orComplete([String(address)]), (place) => compileFile(place, signal), signal);
}

/** A part of `base`: under `env.wasm.wasmPaths` if it is there, or else the package's own. */
export function findPart(base: WebAssembly.Module, part: string, signal: AbortSignal): Promise<WebAssembly.Module> {
  const name = `weft-${part}${hasThreads(base) ? '-threads' : ''}.part.wasm` as PackageFile;
  const configured = configuredFile(name);
  const places = placesOf(name, FILES[name]);
  if (configured && !configured.isIncumbent) places.unshift(String(configured.address));
  return compileFirst(name, places, signal, (module, place) => {
    if (markOf(module) !== markOf(base)) throw new Error(`${show(place)} is from another build of Weft`);
  });
}

/** An app may have a `worker.js` of its own, or a copy from another version, and neither would ever answer. */
async function isOurScript(address: Address, name: string, signal: AbortSignal): Promise<boolean> {
  const text = await readFile(address, { signal }).then(
    (bytes) => new TextDecoder().decode(bytes),
    () => (signal.throwIfAborted(), ''),
  );
  return text.includes(`weft-onnx ${env.versions.weft} ${name}`);
}

const scripts = new Map<string, string>();

/** The URL of a worker's script: under `env.wasm.wasmPaths` if it is there, or else the package's own. */
export async function findScript(name: 'worker.js' | 'helper.js', signal: AbortSignal): Promise<string> {
  if (scripts.has(name)) return scripts.get(name)!;
  const [configured, own] = [configuredFile(name), placesOf(name, FILES[name])];
  // A place that the bundler gave needs no second look.
  const certain = own.length === 1 && bundled(FILES[name]) !== undefined ? own.pop() : undefined;
  for (const place of configured && !configured.isIncumbent ? [configured.address, ...own] : own) {
    if (await isOurScript(place, name, signal)) return scripts.set(name, toUrl(place).href).get(name)!;
  }
  if (certain === undefined) throw new Error(`${name} was not found. ${ADVICE}`);
  return scripts.set(name, certain).get(name)!;
}
