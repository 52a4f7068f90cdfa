// What passes between a session and its engine, which is on this thread or in the proxy's worker.
import type { FileBytes } from '../loading/chunks.js';
import type { DeviceLocation } from '../tensor/tensor.js';
import type { InferenceSession } from '../types/session.js';
import type { HostTensor } from './core.js';
import type { DeviceResult } from './device-result.js';
import type { Held } from './resident.js';

export interface Description {
  inputs: InferenceSession.ValueMetadata[];
  outputs: InferenceSession.ValueMetadata[];
  /** One that does no work at run time has no provider. */
  nodes: { node: string; opType: string; provider?: string; reason?: string }[];
}

/** The options that the engine itself reads. */
export type EngineOptions = Pick<InferenceSession.SessionOptions, 'graphOptimizationLevel' | 'freeDimensionOverrides'>;

/** An entry of `executionProviders`. */
export interface DeviceConfig {
  name: string;
  forceCpuNodeNames?: readonly string[];
}

/** Each call gives whole files, though loading uses them up. */
export interface ModelFiles {
  main(): Promise<FileBytes>;
  external(locations: string[]): Promise<Map<string, FileBytes>>;
}

/** A caller's tensor that the engine reads or writes where it lies. The members are those of the core's factories. */
export interface Bound extends Omit<HostTensor, 'data'> {
  location: DeviceLocation;
  resource: unknown;
  dataType: HostTensor['type'];
}

/** A feed or a result that the engine left on a device. */
export interface Kept extends Omit<HostTensor, 'data'> {
  result: DeviceResult;
}

/** What an output must look like. It is written into `data` or `resource` if there is one. */
export type Target = Partial<HostTensor & Bound>;

export interface Job {
  /** One for each input, in order. */
  feeds: (HostTensor | Bound | Held | Kept)[];
  /** Indices of outputs. */
  fetches: Uint32Array;
  /** One for each fetch. */
  targets: (Target | null)[] | undefined;
  /** Milliseconds of work between turns of the event loop. */
  slice: number;
  isProfiled: boolean;
  /** Whether large results are to stay in wasm memory. Only for an engine on the caller's thread. */
  keeps?: boolean;
}

export type Comparison = Pick<Job, 'feeds' | 'slice'> & Required<InferenceSession.Tolerance>;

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
  outputs: (HostTensor | Held | Kept)[];
  steps?: Step[];
  /** If nodes have moved between providers. */
  description?: Description;
}

/** The signal is behind a getter because most runs end without needing one. */
export interface Cancellable {
  readonly signal: AbortSignal;
}

/** What is known of a model once it is loaded. */
export interface Loaded {
  description: Description;
  metadata: InferenceSession.ModelMetadata;
  /** The memories of its devices. */
  locations: readonly DeviceLocation[];
}

export interface Engine {
  readonly loaded: Loaded;
  /** Whether it is on the caller's thread, and so takes and gives tensors that are not in plain memory. */
  readonly isLocal: boolean;
  /** One at a time. */
  run(job: Job, cancellable: Cancellable): Outcome | Promise<Outcome>;
  findDifference(job: Comparison, cancellable: Cancellable): Promise<InferenceSession.Difference | null>;
  memoryUsage(): Promise<InferenceSession.MemoryUsage>;
  release(): void | Promise<void>;
}
