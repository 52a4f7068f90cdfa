// A trap of the wasm as callers see it, and cleaning up after one without hiding it.
import { messageOf } from './checks.js';

export class InternalError extends Error {
  constructor(
    cause: unknown,
    readonly trap = messageOf(cause),
  ) {
    super(`Weft ran out of memory or hit a bug (${trap}). New sessions will start afresh.`, { cause });
  }
}

/** Cleans up after `error`, and throws it. What a trap interrupted cannot be freed, and that must not be the news. */
export function failAfter(cleanUp: () => void, error: unknown): never {
  try {
    cleanUp();
  } catch {
    // The first failure is the cause.
  }
  throw error;
}

/** Like `work.finally(cleanUp)`, but a failure of `work` is never replaced. */
export const thenCleanUp = <T>(work: Promise<T>, cleanUp: () => void): Promise<T> =>
  work.then(
    (result) => (cleanUp(), result),
    (error: unknown) => failAfter(cleanUp, error),
  );
