// A model in this thread's wasm. The page uses it directly, and so does the proxy's worker.
import type * as Glue from '../generated/core.js';
import { type Core, type HostTensor, InternalError } from './core.js';
import type { InferenceSession } from './types/session.js';
import { nextTask } from './waiting.js';

export interface Description {
  inputs: InferenceSession.ValueMetadata[];
  outputs: InferenceSession.ValueMetadata[];
  nodes: { node: string; opType: string }[];
}

/** The options that the engine itself reads. */
export type EngineOptions = Pick<InferenceSession.SessionOptions, 'graphOptimizationLevel' | 'freeDimensionOverrides'>;

export type FileLoader = (locations: string[]) => Promise<Map<string, Uint8Array>>;

/** What an output must look like. It is written into `data` if there is any. */
export type Target = Omit<HostTensor, 'data'> & Partial<HostTensor>;

export interface Job {
  /** One for each input, in order. */
  feeds: HostTensor[];
  /** Indices of outputs. */
  fetches: Uint32Array;
  /** One for each fetch. */
  targets: (Target | null)[] | undefined;
  /** Milliseconds of work between turns of the event loop. */
  slice: number;
  isProfiled: boolean;
}

/** One step of a run, with times in milliseconds. */
export interface Step {
  name: string;
  opType: string;
  kernel: string;
  flops: number;
  start: number;
  end: number;
}

export interface Outcome {
  outputs: HostTensor[];
  steps?: Step[];
}

/** The signal is behind a getter because most runs end without needing one. */
export interface Cancellable {
  readonly signal: AbortSignal;
}

export interface Engine {
  readonly description: Description;
  /** One at a time. */
  run(job: Job, cancellable: Cancellable): Outcome | Promise<Outcome>;
  release(): void | Promise<void>;
}

export class LocalEngine implements Engine {
  readonly description: Description;
  private failure?: InternalError;

  private constructor(
    private readonly core: Core,
    private readonly session: Glue.InferenceSession,
  ) {
    this.description = this.call(() => session.describe());
  }

  static async open(core: Core, bytes: Uint8Array, options: EngineOptions, load: FileLoader): Promise<LocalEngine> {
    const model = core.call(({ Model }) => new Model(bytes));
    try {
      const locations = core.call(() => model.externalFiles());
      if (locations.length > 0) {
        for (const [location, file] of await load(locations)) core.call(() => model.addFile(location, file));
      }
    } catch (error) {
      if (!(error instanceof InternalError)) model.free();
      throw error;
    }
    const session = core.call(({ InferenceSession }) => InferenceSession.create(model, options));
    return new LocalEngine(core, session);
  }

  /** A run that ends within its first slice makes no promise. */
  run(job: Job, cancellable: Cancellable): Outcome | Promise<Outcome> {
    const outputs = this.call(() => this.session.run(job.feeds, job.fetches, job.targets, job.slice, job.isProfiled));
    return outputs ? this.finish(job, outputs) : this.continue(job, cancellable.signal);
  }

  release(): void {
    if (!this.failure) this.call(() => this.session.free());
  }

  private async continue(job: Job, signal: AbortSignal): Promise<Outcome> {
    for (;;) {
      await nextTask();
      if (signal.aborted) this.call(() => this.session.cancel());
      signal.throwIfAborted();
      const outputs = this.call(() => this.session.resume());
      if (outputs) return this.finish(job, outputs);
    }
  }

  private finish({ isProfiled }: Job, outputs: HostTensor[]): Outcome {
    return { outputs, steps: isProfiled ? this.call(() => this.session.takeSteps()) : undefined };
  }

  private call<T>(work: () => T): T {
    if (this.failure)
      throw new Error('The session was lost to an earlier error: create it again.', { cause: this.failure });
    try {
      return this.core.call(work);
    } catch (error) {
      if (error instanceof InternalError) this.failure = error;
      throw error;
    }
  }
}
