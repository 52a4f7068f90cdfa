// The public face of sessions. Names and signatures are those of onnxruntime-web, so that its users' code compiles.
import { Session } from '../session/session.js';
import type { LoraAdapter } from './lora.js';
import type { Platform } from './platform.js';
import type { OnnxValue, OnnxValueDataLocation, Tensor } from './tensor.js';

export type FileUrlOrPath = string;
export type FileBlob = Blob;
export type FileData = Uint8Array | ArrayBufferLike;
export type FileType = FileUrlOrPath | FileBlob | FileData;

export interface ExternalDataFileDescription {
  /** The location that the model gives for the file. */
  path: string;
  data: FileType | URL;
}

export type ExternalDataFileType = ExternalDataFileDescription | FileUrlOrPath;

export interface OnnxModelOptions {
  /** The files that hold the model's weights. One that is not listed is looked for beside the model. */
  externalData?: readonly ExternalDataFileType[];
}

type Severity = 0 | 1 | 2 | 3 | 4;
type CacheMode = 'disabled' | 'lazyRelease' | 'simple' | 'bucket';

export declare namespace InferenceSession {
  type OnnxValueMapType = { readonly [name: string]: OnnxValue };
  type NullableOnnxValueMapType = { readonly [name: string]: OnnxValue | null };
  type FeedsType = OnnxValueMapType;
  /** Output names, or an object that maps each to a preallocated tensor or to `null`. */
  type FetchesType = readonly string[] | NullableOnnxValueMapType;
  type ReturnType = OnnxValueMapType;

  /** Bytes read so far, over the model and its external data. `total` is missing while a server withholds it. */
  interface Progress {
    loaded: number;
    total?: number;
  }

  /** `init` has the signal, and the headers of a request that resumes. Both must be passed on. */
  type Fetch = (url: string, init: { signal?: AbortSignal; headers?: Record<string, string> }) => Promise<Response>;

  interface SessionOptions extends OnnxModelOptions {
    /** In order of preference. One that is unknown or unavailable is dropped with a warning. */
    executionProviders?: readonly ExecutionProviderConfig[];
    /** Default: `all`. */
    graphOptimizationLevel?: 'disabled' | 'basic' | 'extended' | 'layout' | 'all';
    /** Fixes the model's named dimensions. */
    freeDimensionOverrides?: { readonly [dimensionName: string]: number };
    preferredOutputLocation?: OnnxValueDataLocation | { readonly [outputName: string]: OnnxValueDataLocation };
    enableGraphCapture?: boolean;
    /** Starts profiling at once. */
    enableProfiling?: boolean;
    /** From 0 (verbose) to 4 (fatal). Default: the level of `env`. */
    logSeverityLevel?: Severity;
    /** From 0 to 4. Above 0, verbose output has a line for each node. */
    logVerbosityLevel?: number;
    /** Begins each of the session's log lines. */
    logId?: string;
    onProgress?: (progress: Progress) => void;
    /** Keeps the model and its external data in Cache Storage, under this name or Weft's own. */
    cache?: boolean | string;
    /** Makes every request for the model and its external data. */
    fetch?: Fetch;
    /** Cancels loading. */
    signal?: AbortSignal;

    // The rest is accepted so that code written for onnxruntime-web runs, and changes nothing.
    executionMode?: 'sequential' | 'parallel';
    extra?: Record<string, unknown>;
    enableCpuMemArena?: boolean;
    enableMemPattern?: boolean;
    optimizedModelFilePath?: string;
    profileFilePrefix?: string;
    intraOpNumThreads?: number;
    interOpNumThreads?: number;
    epContextDataRead?: { callback: (name: string) => Uint8Array; maxDataSize: number };
  }

  interface RunOptions {
    /** Cancels this run, which rejects with the signal's reason. */
    signal?: AbortSignal;
    /** Cancels every unfinished run of the session, this one included. */
    terminate?: boolean;
    /** Names the run in log lines and in the profile. */
    tag?: string;
    logSeverityLevel?: Severity;
    logVerbosityLevel?: number;
    extra?: Record<string, unknown>;
    /** Must be empty: Weft does not apply adapters at run time. */
    activeLoraAdapters?: readonly LoraAdapter[];
  }

  interface ExecutionProviderOption<Name extends string = string> {
    readonly name: Name;
  }

  type WebAssemblyExecutionProviderOption = ExecutionProviderOption<'wasm'>;

  interface CpuExecutionProviderOption extends ExecutionProviderOption<'cpu'> {
    useArena?: boolean;
  }

  interface WebGpuExecutionProviderOption extends ExecutionProviderOption<'webgpu'> {
    device?: Platform<'GPUDevice'>;
    preferredLayout?: 'NCHW' | 'NHWC';
    forceCpuNodeNames?: readonly string[];
    /** Weft only. Whether to time other kernel tiles on the GPU after the first result, and keep the best. Default true. */
    autotune?: boolean;
    validationMode?: 'disabled' | 'wgpuOnly' | 'basic' | 'full';
    enableRobustness?: boolean;
    enableMatmulFp32Accumulation?: boolean;
    defaultBufferCacheMode?: CacheMode;
    storageBufferCacheMode?: CacheMode;
    uniformBufferCacheMode?: CacheMode;
    queryResolveBufferCacheMode?: CacheMode;
  }

  interface WebNNContextOptions {
    deviceType?: 'cpu' | 'gpu' | 'npu';
    powerPreference?: 'default' | 'low-power' | 'high-performance';
    numThreads?: number;
  }

  type WebNNExecutionProviderName = ExecutionProviderOption<'webnn'>;

  interface WebNNOptionsWithoutMLContext extends WebNNExecutionProviderName, WebNNContextOptions {
    context?: never;
  }

  interface WebNNOptionsWithMLContext extends WebNNExecutionProviderName, WebNNContextOptions {
    context: Platform<'MLContext'>;
    deviceType: 'cpu' | 'gpu' | 'npu';
  }

  interface WebNNOptionsWebGpu extends WebNNExecutionProviderName {
    context: Platform<'MLContext'>;
    gpuDevice: Platform<'GPUDevice'>;
  }

  type WebNNExecutionProviderOption = WebNNOptionsWithoutMLContext | WebNNOptionsWithMLContext | WebNNOptionsWebGpu;

  /** A provider of ONNX Runtime's other builds. Weft drops it, whatever its settings. */
  type ForeignProviderOption<Name extends string> = ExecutionProviderOption<Name> & {
    [setting: string]: string | number | boolean | undefined;
  };
  type CoreMLExecutionProviderOption = ForeignProviderOption<'coreml'>;
  type CudaExecutionProviderOption = ForeignProviderOption<'cuda'>;
  type DmlExecutionProviderOption = ForeignProviderOption<'dml'>;
  type NnapiExecutionProviderOption = ForeignProviderOption<'nnapi'>;
  type QnnExecutionProviderOption = ForeignProviderOption<'qnn'>;
  type TensorRtExecutionProviderOption = ForeignProviderOption<'tensorrt'>;
  type WebGLExecutionProviderOption = ForeignProviderOption<'webgl'>;
  type XnnpackExecutionProviderOption = ForeignProviderOption<'xnnpack'>;

  interface ExecutionProviderOptionMap {
    auto: ExecutionProviderOption<'auto'>;
    wasm: WebAssemblyExecutionProviderOption;
    cpu: CpuExecutionProviderOption;
    webgpu: WebGpuExecutionProviderOption;
    webnn: WebNNExecutionProviderOption;
    coreml: CoreMLExecutionProviderOption;
    cuda: CudaExecutionProviderOption;
    dml: DmlExecutionProviderOption;
    nnapi: NnapiExecutionProviderOption;
    qnn: QnnExecutionProviderOption;
    tensorrt: TensorRtExecutionProviderOption;
    webgl: WebGLExecutionProviderOption;
    xnnpack: XnnpackExecutionProviderOption;
  }

  type ExecutionProviderName = keyof ExecutionProviderOptionMap;
  type ExecutionProviderConfig = ExecutionProviderOptionMap[ExecutionProviderName] | ExecutionProviderOption | string;

  interface ValueMetadataBase {
    readonly name: string;
  }

  interface NonTensorValueMetadata extends ValueMetadataBase {
    readonly isTensor: false;
  }

  interface TensorValueMetadata extends ValueMetadataBase {
    readonly isTensor: true;
    readonly type: Tensor.Type;
    /** A string is a dimension's name, and is empty for a free dimension that has none. */
    readonly shape: ReadonlyArray<number | string>;
  }

  type ValueMetadata = TensorValueMetadata | NonTensorValueMetadata;

  /** Where one node of the model runs. */
  interface NodePlacement {
    readonly node: string;
    readonly opType: string;
    readonly provider: string;
    /** Why the providers that were preferred did not take the node, or why `auto` chose as it did. */
    readonly reason?: string;
  }

  interface ModelNode {
    readonly node: string;
    readonly opType: string;
    /** Missing for a node that was folded, dropped, or fused into another. */
    readonly provider?: string;
  }

  /** What a model's file says of it. A text that it leaves out is empty. */
  interface ModelMetadata {
    readonly producerName: string;
    readonly producerVersion: string;
    readonly graphName: string;
    readonly domain: string;
    readonly description: string;
    readonly version: number;
    /** ONNX's `metadata_props`, such as the `names` of a YOLO model's classes. */
    readonly customMetadata: Readonly<Record<string, string>>;
  }

  /** In bytes. */
  interface MemoryUsage {
    /** The memory of the wasm that runs the session, which its thread's sessions share, and which never shrinks. */
    readonly wasm: number;
    /** The session's buffers on its devices. */
    readonly device: number;
  }

  /** An element differs when it is off by more than `absolute + relative * m`, `m` being its tensor's largest. */
  interface Tolerance {
    /** Default: 1e-5. */
    absolute?: number;
    /** Default: 1e-3. */
    relative?: number;
  }

  /** A node whose result on a device is not the CPU's. */
  interface Difference {
    readonly node: string;
    readonly opType: string;
    readonly provider: string;
    readonly dims: readonly number[];
    /** The dims on the CPU. Where they differ, no element is compared. */
    readonly expectedDims: readonly number[];
    /** How many elements differ. */
    readonly count: number;
    /** The element that differs most: its flat index, its value on the CPU and on the device, and the distance. */
    readonly index: number;
    readonly expected: number;
    readonly actual: number;
    readonly error: number;
  }

  /** A complete event of Chrome's trace format. Times are in microseconds, on the clock of `performance.now()`. */
  interface TraceEvent {
    name: string;
    cat: 'Node' | 'Session';
    ph: 'X';
    ts: number;
    dur: number;
    pid: number;
    tid: number;
    args: { opType?: string; kernel?: string; flops?: number; threads?: number; tag?: string };
  }
}

/** Weft's additions are optional here, so that a stand-in written for onnxruntime-web is a session too. */
export interface InferenceSession {
  readonly inputNames: readonly string[];
  readonly outputNames: readonly string[];
  readonly inputMetadata: readonly InferenceSession.ValueMetadata[];
  readonly outputMetadata: readonly InferenceSession.ValueMetadata[];
  readonly placement?: WeftSession['placement'];

  /** Computes every output. Runs that overlap are queued, each with the data that its feeds held at the call. */
  run(feeds: InferenceSession.FeedsType, options?: InferenceSession.RunOptions): Promise<InferenceSession.ReturnType>;
  /** Computes the outputs in `fetches`, and skips the work that they do not need. */
  run(
    feeds: InferenceSession.FeedsType,
    fetches: InferenceSession.FetchesType,
    options?: InferenceSession.RunOptions,
  ): Promise<InferenceSession.ReturnType>;

  findDifference?: WeftSession['findDifference'];

  /** Waits for unfinished runs, then frees the model. */
  release(): Promise<void>;

  startProfiling(): void;
  endProfiling(): void;
}

/** What `create` gives: a session that has every one of Weft's additions. */
export interface WeftSession extends InferenceSession {
  /** An entry for each node that does work at run time. */
  readonly placement: readonly InferenceSession.NodePlacement[];
  /** Every node of the model, of its subgraphs and of its functions. */
  readonly nodes: readonly InferenceSession.ModelNode[];
  readonly modelMetadata: InferenceSession.ModelMetadata;

  memoryUsage(): Promise<InferenceSession.MemoryUsage>;

  /** Runs the model on its devices and on the CPU, and gives the first node whose results differ, or null. */
  findDifference(
    feeds: InferenceSession.FeedsType,
    tolerance?: InferenceSession.Tolerance,
  ): Promise<InferenceSession.Difference | null>;

  /** Stops profiling, and gives the events of the runs that finished meanwhile. */
  endProfiling(): InferenceSession.TraceEvent[];
}

export interface InferenceSessionFactory {
  /** Loads an ONNX or `.ort` model. A string is a URL or, under Node, a file path. */
  create(
    model: string | URL | Blob | Response | Uint8Array | ArrayBufferLike,
    options?: InferenceSession.SessionOptions,
  ): Promise<WeftSession>;
  create(
    buffer: ArrayBufferLike,
    byteOffset: number,
    byteLength?: number,
    options?: InferenceSession.SessionOptions,
  ): Promise<WeftSession>;
}

export const InferenceSession: InferenceSessionFactory = Session;
