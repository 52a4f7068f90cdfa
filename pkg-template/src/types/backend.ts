// What `registerBackend` takes: another engine behind the same sessions and tensors.
import type { InferenceSession } from './session.js';
import type { OnnxValue } from './tensor.js';

export declare namespace SessionHandler {
  type FeedsType = { [name: string]: OnnxValue };
  type FetchesType = { [name: string]: OnnxValue | null };
  type ReturnType = { [name: string]: OnnxValue };
}

/** One loaded model. Its runs come one at a time, with their names already checked. */
export interface InferenceSessionHandler {
  readonly inputNames: readonly string[];
  readonly outputNames: readonly string[];
  readonly inputMetadata: readonly InferenceSession.ValueMetadata[];
  readonly outputMetadata: readonly InferenceSession.ValueMetadata[];
  /** The nodes that do work at run time, for `session.placement`. */
  readonly nodes?: readonly { readonly node: string; readonly opType: string }[];

  run(
    feeds: SessionHandler.FeedsType,
    fetches: SessionHandler.FetchesType,
    options: InferenceSession.RunOptions,
    activeLoraAdapters?: readonly LoraAdapterHandler[],
  ): Promise<SessionHandler.ReturnType>;
  startProfiling(): void;
  /** May return an array of trace events. */
  endProfiling(): void;
  dispose(): Promise<void>;
}

export interface LoraAdapterHandler {
  dispose(): Promise<void>;
}

export interface Backend {
  /** Called before the first model, and again after a failure. Rejecting makes the provider unavailable. */
  init(backendName: string): Promise<void>;
  /** Rejecting passes the model to the next provider. */
  createInferenceSessionHandler(
    uriOrBuffer: string | Uint8Array,
    options?: InferenceSession.SessionOptions,
  ): Promise<InferenceSessionHandler>;
  /** Never called. */
  createLoraAdapterHandler?(uriOrBuffer: string | Uint8Array): Promise<LoraAdapterHandler>;
}
