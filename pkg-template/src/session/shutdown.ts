// Giving all memory back. A wasm memory never shrinks, so that means dropping its instance and all that refers to it.
import { Residents } from '../engine/resident.js';
import { dropOwnGpu } from '../providers/gpu-flags.js';
import { stopCore } from '../startup/start.js';
import { EngineWorker } from '../workers/proxy.js';

/** @internal A session, or one that is being made. */
export interface Stoppable {
  stop(reason: Error): void | Promise<void>;
}

/** Weak, so that a session which is dropped is still collected. */
const live = new Set<{ deref(): Stoppable | undefined }>();

/** @internal Gives a function that takes it off the list. */
export function stopAtShutdown(target: Stoppable): () => void {
  for (const other of live) if (!other.deref()) live.delete(other);
  const entry = globalThis.WeakRef ? new WeakRef(target) : { deref: () => target };
  live.add(entry);
  return Set.prototype.delete.bind(live, entry);
}

/**
 * Cancels every run and load, releases every session, ends the workers and lets go of the wasm's memory. Results on the
 * CPU stay readable. The next `create` starts afresh.
 */
export async function shutdown(): Promise<void> {
  const reason = new Error('Weft was shut down.');
  await Promise.allSettled([...live].map((entry) => entry.deref()?.stop(reason)));
  Residents.evictAll();
  dropOwnGpu();
  await Promise.all([EngineWorker.end(reason), stopCore()]);
}
