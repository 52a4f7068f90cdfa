// Calls into the wasm that may have to wait, for a device or for their next slice of the thread.
import type * as Glue from '../../generated/core.js';
import { InternalError, thenCleanUp } from '../support/errors.js';
import { nextTask } from '../support/waiting.js';
import type { Core } from './core.js';

interface Caller {
  call<T>(work: () => T): T;
}

/** One session's calls into the wasm. After a trap in one of them, the session makes no more. */
export class Guard implements Caller {
  private failure?: InternalError;

  constructor(private readonly core: Core) {}

  /** For calls that free or stop something: after a trap there is nothing left for them to do. */
  unlessFailed(work: () => void): void {
    if (!this.failure) this.call(work);
  }

  call<T>(work: () => T): T {
    const cause = this.failure;
    if (cause) throw new Error(`The session was lost to an earlier error (${cause.trap}): create it again.`, { cause });
    try {
      return this.core.call(work);
    } catch (error) {
      if (error instanceof InternalError) this.failure = error;
      throw error;
    }
  }
}

async function poll<T>(caller: Caller, task: Glue.Task): Promise<T> {
  for (;;) {
    await new Promise<void>((resolve) => caller.call(() => task.wait(resolve)) || resolve(nextTask()));
    const result = caller.call(() => task.poll());
    if (result !== undefined) return result;
  }
}

/** Takes what a call gave: its result, or a task, which is then polled to its end. */
export async function finish<T>(caller: Caller, started: T | Glue.Task): Promise<T> {
  const task = started as Glue.Task;
  if (typeof task?.poll !== 'function') return started as T;
  return thenCleanUp(poll<T>(caller, task), () => caller.call(() => task.free()));
}
