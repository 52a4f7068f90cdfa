// A model in this thread's wasm. The page uses it directly, and so does the proxy's worker.
import type * as Glue from '../../generated/core.js';
import type { Core, HostTensor } from './core.js';
import { failAfter, InternalError } from '../support/errors.js';
import { type Held, type Stored, WorkingSet } from './resident.js';
import type { DeviceLocation } from '../tensor/tensor.js';
import type { InferenceSession } from '../types/session.js';
import { nextTask } from '../support/waiting.js';

export interface Description {
  inputs: InferenceSession.ValueMetadata[];
  outputs: InferenceSession.ValueMetadata[];
  /** A node has a provider only if that is a device. */
  nodes: { node: string; opType: string; provider?: string; reason?: string }[];
}

/** The options that the engine itself reads. */
export type EngineOptions = Pick<InferenceSession.SessionOptions, 'graphOptimizationLevel' | 'freeDimensionOverrides'>;

export type FileLoader = (locations: string[]) => Promise<Map<string, Uint8Array>>;

/** What an output must look like. It is written into `data` or `resource` if there is one. */
export type Target = Partial<HostTensor & OnDevice>;

/** A tensor that a device engine reads or writes where it lies. */
export interface OnDevice extends Omit<HostTensor, 'data'> {
  location: DeviceLocation;
  resource: unknown;
  download?: () => Promise<HostTensor['data']>;
  dispose?: () => void;
}

export interface Job {
  /** One for each input, in order. */
  feeds: (HostTensor | OnDevice | Held)[];
  /** Indices of outputs. */
  fetches: Uint32Array;
  /** One for each fetch. */
  targets: (Target | null)[] | undefined;
  /** Milliseconds of work between turns of the event loop. */
  slice: number;
  isProfiled: boolean;
  /** Whether large results are to stay in wasm memory. Only for an engine that `canKeep` them. */
  keeps?: boolean;
}

/** One step of a run, with times in milliseconds. */
export interface Step {
  name: string;
  opType: string;
  kernel: string;
  flops: number;
  threads: number;
  start: number;
  end: number;
}

export interface Outcome {
  outputs: ((HostTensor & Partial<OnDevice>) | Held)[];
  steps?: Step[];
}

/** The signal is behind a getter because most runs end without needing one. */
export interface Cancellable {
  readonly signal: AbortSignal;
}

export interface Engine {
  readonly description: Description;
  /** Where its feeds and outputs may lie, besides plain memory. */
  readonly locations?: readonly DeviceLocation[];
  /** Whether it takes `Held` feeds, and can give such results. */
  readonly canKeep?: boolean;
  /** One at a time. */
  run(job: Job, cancellable: Cancellable): Outcome | Promise<Outcome>;
  findDifference?(
    job: Pick<Job, 'feeds' | 'slice'>,
    tolerance: Required<InferenceSession.Tolerance>,
    cancellable: Cancellable,
  ): Promise<InferenceSession.Difference | null>;
  release(): void | Promise<void>;
}

/** One session's calls into the wasm. After a trap in one of them, the session makes no more. */
export class Guard {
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

/** A parsed model with its external data. */
export async function parseModel(core: Core, bytes: Uint8Array, load: FileLoader) {
  const model = core.call(({ Model }) => new Model(bytes));
  try {
    const locations = core.call(() => model.externalFiles());
    const files = locations.length > 0 ? [...(await load(locations))] : [];
    for (const [location, file] of files) core.call(() => model.addFile(location, file));
    return { model, files };
  } catch (error) {
    failAfter(() => model.free(), error);
  }
}

export class LocalEngine implements Engine {
  readonly canKeep = true;
  readonly description: Description;

  private constructor(
    private readonly guard: Guard,
    private readonly session: Glue.InferenceSession,
    private readonly workingSet: WorkingSet,
  ) {
    this.description = this.call(() => session.describe());
  }

  static async open(core: Core, bytes: Uint8Array, options: EngineOptions, load: FileLoader): Promise<LocalEngine> {
    return LocalEngine.from(core, (await parseModel(core, bytes, load)).model, options);
  }

  static from(core: Core, model: Glue.Model, options: EngineOptions): LocalEngine {
    const session = core.call(({ InferenceSession }) => InferenceSession.create(model, options));
    return new LocalEngine(new Guard(core), session, new WorkingSet(core.residents));
  }

  /** A run that ends within its first slice makes no promise. */
  run(job: Job, cancellable: Cancellable): Outcome | Promise<Outcome> {
    const { fetches, targets, slice, isProfiled, keeps = false } = job;
    const feeds = this.workingSet.admit(job.feeds);
    const outputs = this.call(() => this.session.run(feeds, fetches, targets, slice, isProfiled, keeps));
    return outputs ? this.finish(job, outputs) : this.continue(job, cancellable.signal);
  }

  release(): void {
    this.guard.unlessFailed(() => this.session.free());
    this.workingSet.clear();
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

  private finish({ isProfiled }: Job, results: (HostTensor | Stored)[]): Outcome {
    const outputs = results.map((result) => ('storage' in result ? this.workingSet.adopt(result) : result));
    return { outputs, steps: isProfiled ? this.call(() => this.session.takeSteps()) : undefined };
  }

  private call<T>(work: () => T): T {
    return this.guard.call(work);
  }
}
