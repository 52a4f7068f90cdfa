// Settings for the whole page. Callers write them before any wasm has loaded, so they are plain objects.
import { checkChoice } from '../support/checks.js';
import type { Platform } from '../types/platform.js';

declare const __VERSION__: string;

/** @internal In order of severity. */
export const LOG_LEVELS = ['verbose', 'info', 'warning', 'error', 'fatal'] as const;

type LogLevel = 'verbose' | 'info' | 'warning' | 'error' | 'fatal';

export declare namespace Env {
  type WasmPathPrefix = string;

  interface WasmFilePaths {
    wasm?: URL | string;
    /** Not read: Weft has no script to load beside its wasm. */
    mjs?: URL | string;
  }

  type WasmPrefixOrFilePaths = WasmPathPrefix | WasmFilePaths;

  interface WebAssemblyFlags {
    /** Runs models in a worker. Read by each `create`. */
    proxy?: boolean;
    /** The most threads that the engine may use; 0 is automatic. Each `create` writes back the count in force. */
    numThreads?: number;
    /** `fixed` and `false` pick the build without relaxed SIMD, and `relaxed` insists on the one with it. */
    simd?: boolean | 'fixed' | 'relaxed';
    /** Where to look first for the wasm and the workers' scripts. Files that are not Weft's are passed over. */
    wasmPaths?: WasmPrefixOrFilePaths;
    /** The wasm itself. A binary that is not Weft's is passed over. */
    wasmBinary?: ArrayBufferLike | Uint8Array;
    /** Milliseconds that starting may take, or 0 for no limit. */
    initTimeout?: number;
    /** Replaces `env.logLevel` as the default level of sessions. */
    loggingLevel?: LogLevel | 0 | 1 | 2 | 3 | 4;
    /** The older name of `env.trace`. */
    trace?: boolean;
  }

  /** Weft has no WebGL backend, and reads none of these. */
  interface WebGLFlags {
    readonly context: WebGLRenderingContext;
    contextId?: 'webgl' | 'webgl2';
    textureCacheMode?: 'initializerOnly' | 'full';
    matmulMaxBatchSize?: number;
    pack?: boolean;
    async?: boolean;
  }

  interface WebGpuProfilingDataV1TensorMetadata {
    dataType: string;
    dims: readonly number[];
  }

  interface WebGpuProfilingDataV1 {
    version: 1;
    kernelId: number;
    kernelName: string;
    kernelType: string;
    programName: string;
    inputsMetadata: readonly WebGpuProfilingDataV1TensorMetadata[];
    outputsMetadata: readonly WebGpuProfilingDataV1TensorMetadata[];
    startTime: number;
    endTime: number;
  }

  type WebGpuProfilingData = WebGpuProfilingDataV1;

  interface WebGpuFlags {
    get device(): Promise<Platform<'GPUDevice'>>;
    set device(value: Platform<'GPUDevice'>);
    adapter: Platform<'GPUAdapter'>;
    powerPreference?: 'low-power' | 'high-performance';
    forceFallbackAdapter?: boolean;
    profiling: { mode?: 'off' | 'default'; ondata?: (data: WebGpuProfilingData) => void };
    profilingMode?: 'off' | 'default';
    validateInputContent?: boolean;
  }
}

export interface Env {
  /** The least severe messages that reach the console. Default: `warning`. */
  logLevel?: LogLevel;
  /** Logs as if the level were `verbose`. */
  debug?: boolean;
  /** Makes the `TRACE` functions mark the browser's timeline. */
  trace?: boolean;
  readonly versions: {
    /** The version of onnxruntime's API that this package implements. */
    readonly common: string;
    /** The package's version. onnxruntime-web has none, so this tells which of the two is running. */
    readonly weft?: string;
    readonly web?: string;
    readonly node?: string;
    readonly 'react-native'?: string;
  };
  readonly wasm: Env.WebAssemblyFlags;
  readonly webgpu: Env.WebGpuFlags;
  readonly webgl: Env.WebGLFlags;
  [name: string]: unknown;
}

let logLevel: LogLevel = 'warning';

export const env: Env & { readonly versions: { readonly weft: string } } = {
  // `web` stays unset: transformers.js answers it by downloading that version of onnxruntime-web's binary.
  versions: Object.freeze({ common: '1.31.1', weft: __VERSION__ }),
  wasm: {},
  webgpu: { profiling: {} } as Env.WebGpuFlags,
  webgl: {} as Env.WebGLFlags,
  get logLevel(): LogLevel {
    return logLevel;
  },
  set logLevel(level: LogLevel | undefined) {
    if (level !== undefined) logLevel = checkChoice('env.logLevel', level, LOG_LEVELS);
  },
};
