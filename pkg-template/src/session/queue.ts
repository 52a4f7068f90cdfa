// A session does one run at a time. A run that finds the session idle starts at once, and may finish at once.
import type { Run } from './run.js';
import type { Tensor } from '../types/tensor.js';
import { untilAborted } from '../support/waiting.js';

export class RunQueue {
  private readonly unfinished = new Set<Run>();
  /** Resolves when the last run has stopped working, which for a cancelled run is after it has rejected. */
  idle: Promise<void> = Promise.resolve();

  constructor(private readonly execute: (run: Run) => Tensor[] | Promise<Tensor[]>) {}

  submit(run: Run, execute = this.execute): Tensor[] | Promise<Tensor[]> {
    if (this.unfinished.size > 0) {
      run.keepFeeds();
      return this.track(
        run,
        this.idle.then(() => (run.signal.throwIfAborted(), execute(run))),
      );
    }
    const outputs = execute(run);
    // A caller who aborts right after the call expects a rejection, however quick the model.
    return Array.isArray(outputs) && !run.options?.signal ? outputs : this.track(run, Promise.resolve(outputs));
  }

  cancelAll(reason: Error): void {
    for (const run of this.unfinished) run.cancel(reason);
  }

  private track(run: Run, work: Promise<Tensor[]>): Promise<Tensor[]> {
    const signal = run.options?.signal;
    const cancel = () => run.cancel(signal?.reason);
    signal?.addEventListener('abort', cancel);
    this.unfinished.add(run);
    const forget = () => {
      this.unfinished.delete(run);
      signal?.removeEventListener('abort', cancel);
    };
    this.idle = work.then(forget, forget);
    return untilAborted(work, run.signal);
  }
}
