// Where a file that lies beside the package's script ends up once a bundler has been at work.
import { messageOf } from '../support/checks.js';
import { compileFile, isNode, toUrl } from '../loading/files.js';

export const ADVICE =
  "If a bundler left the package's .wasm files, worker.js and helper.js behind, " +
  'serve them and set env.wasm.wasmPaths to their folder.';

/** Before version 8, Vite's dev server serves a dependency's script from here and leaves its other files behind. */
const VITE_CACHE = /\/\.vite\/deps\/(?=[^/]*$)/;
/** The package's own name, and the one that it has when installed as an alias. */
const INSTALLED_AS = ['weft-onnx', 'onnxruntime-web'];

/** The one of those under which the wasm was found. */
let installedAs: string | undefined;

/** What the bundler made of a file's URL. Next.js makes it relative, and a format without `import.meta` has none. */
export function bundled(url: () => URL): string | undefined {
  try {
    return url().href;
  } catch {
    return undefined;
  }
}

/** A stack trace names the script in a page, in a worker and in an extension's content script alike. */
function runningScript(): string | undefined {
  if (isNode()) return typeof __filename === 'string' ? toUrl(__filename).href : undefined;
  return /([a-z][\w+.-]*:\/\/\S+?):\d+:\d+/.exec(Error().stack ?? '')?.[1];
}

/** On a server, Next.js with webpack gives the path that a browser would ask for. The file is among the chunks. */
function amongServerChunks(path: string): string[] {
  const [folder] = /^.*\/(?:\.next\/(?:dev\/)?)?server\//.exec(runningScript() ?? '') ?? [];
  const asset = path.replace(/^.*\/_next\/|\?.*/g, '');
  return folder ? [`${folder}chunks/${asset}`, folder + asset] : [];
}

/** Where a file may be, the likeliest first. `url` is `new URL(…, import.meta.url)` written out for it. */
export function placesOf(name: string, url: () => URL): string[] {
  const href = bundled(url);
  if (href === undefined) {
    const script = runningScript();
    return script ? [new URL(name, script).href] : [];
  }
  if (isNode() && href.includes('/_next/') && !href.startsWith('file:')) return amongServerChunks(href);
  if (!VITE_CACHE.test(href)) return [toUrl(href).href];
  return (installedAs ? [installedAs] : INSTALLED_AS).map((as) => href.replace(VITE_CACHE, `/${as}/`));
}

/** What `read` gives for the first place where it works. Otherwise its first failure. */
export async function firstOf<T>(
  places: string[],
  read: (place: string) => Promise<T>,
  signal?: AbortSignal,
): Promise<T> {
  let failure: unknown;
  for (const place of places) {
    try {
      return await read(place);
    } catch (error) {
      signal?.throwIfAborted();
      failure ??= error;
    }
  }
  throw failure;
}

/** `check` throws for a file that is not the one wanted. */
export function compileFirst(
  name: string,
  places: string[],
  signal?: AbortSignal,
  check?: (module: WebAssembly.Module, place: string) => void,
): Promise<WebAssembly.Module> {
  const compile = async (place: string) => {
    const module = await compileFile(place, signal);
    check?.(module, place);
    installedAs = INSTALLED_AS.find((as) => place.includes(`/${as}/${name}`)) ?? installedAs;
    return module;
  };
  return firstOf(places, compile, signal).catch((cause: unknown) => {
    signal?.throwIfAborted();
    throw new Error(`${cause ? messageOf(cause) : `Could not find ${name}`}. ${ADVICE}`, { cause });
  });
}
