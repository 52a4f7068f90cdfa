// Starting the package's own worker scripts. Each is self-contained, and outside `new Worker(…)` every bundler copies
// it as it is.
import { isNode } from './files.js';

/** A worker's script must share the page's origin, so one from a CDN is imported by a stub that does. */
export function spawn(script: URL): Worker {
  if (typeof Worker !== 'function') throw new Error('workers cannot be started here');
  if (script.origin === globalThis.origin) return new Worker(script, { type: 'module', name: 'weft' });
  const stub = new Blob([`import ${JSON.stringify(script.href)};`], { type: 'text/javascript' });
  return new Worker(URL.createObjectURL(stub), { type: 'module', name: 'weft' });
}

export function failureOf(event: ErrorEvent): Error {
  event.preventDefault();
  return new Error(`the worker failed: ${event.message ?? 'its script was blocked or not found'}`);
}

/** A service worker may be isolated, but cannot start workers. */
export const canHaveThreads = (): boolean =>
  isNode() || (globalThis.crossOriginIsolated === true && typeof Worker === 'function');

/** Held, so that no collector ends one in the middle of its work. */
const enlisted: Worker[] = [];

/** Starts a worker that lives as long as this thread, sends it one message, and waits for its first. */
export function enlist(script: URL, message: unknown): Promise<unknown> {
  return new Promise((resolve, reject) => {
    if (isNode()) {
      // The parent's flags, such as `--input-type`, need not suit a script file.
      const worker = new (process.getBuiltinModule('node:worker_threads').Worker)(script, { execArgv: [] });
      worker.once('message', resolve).on('error', reject).postMessage(message);
      worker.unref();
    } else {
      const worker = spawn(script);
      enlisted.push(worker);
      worker.onmessage = resolve;
      worker.onerror = (event) => reject(failureOf(event));
      worker.postMessage(message);
    }
  });
}
