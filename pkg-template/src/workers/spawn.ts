// Starting the package's own worker scripts. Each is self-contained, and outside `new Worker(…)` every bundler copies
// it as it is.
import { isNode } from '../loading/files.js';

/** What a browser's worker and Node's have in common. */
export interface Thread {
  postMessage(message: unknown, transfer: ArrayBuffer[]): void;
  onmessage: ((event: MessageEvent) => void) | null;
  terminate(): void;
  /** Outside a browser: whether the process must stay for this thread. */
  holdProcess?(isHeld: boolean): void;
}

/** Bun and Deno have the web's workers too, but only Node's kind lets a process end in all three. */
function spawnInNode(script: URL, onFailure: (error: Error) => void): Thread {
  // The parent's flags, such as `--input-type`, need not suit a script file.
  const worker = new (globalThis.process.getBuiltinModule('node:worker_threads').Worker)(script, { execArgv: [] });
  const onExit = (code: number) => onFailure(new Error(`the worker ended with code ${code}`));
  const thread: Thread = {
    postMessage: (message, transfer) => worker.postMessage(message, transfer),
    onmessage: null,
    terminate: () => void worker.off('exit', onExit).terminate(),
    holdProcess: (isHeld) => (isHeld ? worker.ref() : worker.unref()),
  };
  worker.on('message', (data) => thread.onmessage?.({ data } as MessageEvent));
  worker.on('error', onFailure).on('exit', onExit);
  return thread;
}

/** A worker's script must share the page's origin, so one from a CDN is imported by a stub that does. */
function sameOrigin(script: URL): URL | string {
  if (script.origin === globalThis.origin) return script;
  return URL.createObjectURL(new Blob([`import ${JSON.stringify(script.href)};`], { type: 'text/javascript' }));
}

export function spawn(script: string, onFailure: (error: Error) => void): Thread {
  if (isNode()) return spawnInNode(new URL(script), onFailure);
  const worker = new Worker(sameOrigin(new URL(script)), { type: 'module', name: 'weft' });
  worker.onerror = (event) => {
    event.preventDefault();
    onFailure(new Error(`the worker failed: ${event.message ?? 'its script was blocked or not found'}`));
  };
  return worker;
}

/** An isolated page may still lack shared memory, as in WebKitGTK. A service worker cannot start workers. */
export const canHaveThreads = (): boolean =>
  typeof SharedArrayBuffer === 'function' &&
  (isNode() || (globalThis.crossOriginIsolated === true && typeof Worker === 'function'));
