// The package's own wasm and worker, which lie beside its script unless a tool has moved the script alone.
import { messageOf } from './checks.js';
import { compileFile } from './files.js';

/** Before version 8, Vite's dev server serves a dependency's script from here and leaves its other files behind. */
const VITE_CACHE = /\/\.vite\/deps\/(?=[^/]*$)/;
/** The package's own name, and the one that it has when installed as an alias. */
const INSTALLED_AS = ['weft-onnx', 'onnxruntime-web'];

let installedAs = INSTALLED_AS[0];

/** Where a file of the package is, given its URL relative to this script. */
export const locate = (url: URL, name = installedAs): URL => new URL(url.href.replace(VITE_CACHE, `/${name}/`));

export async function compileOwn(url: URL, signal: AbortSignal): Promise<WebAssembly.Module> {
  let cause: unknown;
  for (const name of VITE_CACHE.test(url.href) ? INSTALLED_AS : [installedAs]) {
    try {
      const module = await compileFile(locate(url, name), signal);
      installedAs = name;
      return module;
    } catch (error) {
      signal.throwIfAborted();
      cause ??= error;
    }
  }
  const advice =
    "If a bundler left the package's .wasm files behind, serve them and set env.wasm.wasmPaths to their folder.";
  throw new Error(`${messageOf(cause)}. ${advice}`, { cause });
}
