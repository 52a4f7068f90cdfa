// Written against the types of onnxruntime-web. It is compiled against those and against ours, and never run.
import * as ort from 'onnxruntime-web';
import { env, InferenceSession, registerBackend, Tensor } from 'onnxruntime-web';
import type { Backend, Env, InferenceSessionHandler, OnnxValue, SessionHandler, TypedTensor } from 'onnxruntime-web';
import * as all from 'onnxruntime-web/all';
import * as wasm from 'onnxruntime-web/wasm';
import * as webgpu from 'onnxruntime-web/webgpu';

export const classes: (typeof ort.Tensor)[] = [all.Tensor, wasm.Tensor, webgpu.Tensor];

export function configure(binary: ArrayBuffer): Env.WebAssemblyFlags {
  env.logLevel = 'warning';
  env.debug = false;
  env.wasm.numThreads = 2;
  env.wasm.simd = 'fixed';
  env.wasm.proxy = true;
  env.wasm.initTimeout = 5000;
  env.wasm.wasmBinary = binary;
  env.wasm.wasmPaths = { wasm: new URL('runtime.wasm', location.href), mjs: 'runtime.mjs' };
  env.webgpu.powerPreference = 'high-performance';
  env.webgpu.profiling = { mode: 'default', ondata: ({ kernelName, endTime }) => console.log(kernelName, endTime) };
  console.log(env.versions.common.length, env.versions.web?.length);
  // @ts-expect-error: not a log level
  env.logLevel = 'loud';
  return env.wasm;
}

export async function tensors(): Promise<Tensor[]> {
  const floats: TypedTensor<'float32'> = new Tensor(new Float32Array(6), [2, 3]);
  const longs: BigInt64Array = new Tensor('int64', [1, 2]).data;
  const words: string[] = new Tensor(['warp', 'weft']).data;
  const flags: Uint8Array = await new Tensor('bool', [true, false], [2]).getData(true);
  const dims: readonly number[] = floats.reshape([6]).dims;
  const place: Tensor.DataLocation = floats.location;
  const type: Tensor.Type = floats.type;
  console.log(longs, words, flags, dims, place, type, floats.size);
  floats.dispose();
  // @ts-expect-error: not a tensor type
  new Tensor('float128', [1]);
  return [floats, new Tensor('float16', new Uint16Array(2)), Tensor.fromPinnedBuffer('int32', new Int32Array(4), [4])];
}

export async function images(pixels: ImageData, element: HTMLImageElement, bitmap: ImageBitmap): Promise<ImageData> {
  const options: ort.TensorFromImageDataOptions = {
    tensorFormat: 'BGR',
    tensorLayout: 'NHWC',
    resizedWidth: 224,
    norm: { mean: [255, 255, 255], bias: 0 },
  };
  const tensor = await Tensor.fromImage(pixels, options);
  await Tensor.fromImage(element);
  await Tensor.fromImage(bitmap, { dataType: 'uint8' });
  await Tensor.fromImage('photo.jpg', { width: 640, height: 480 });
  element.src = tensor.toDataURL({ format: 'RGB' });
  return tensor.toImageData({ tensorLayout: 'NHWC' });
}

export function onDevices(buffer: Tensor.GpuBufferType, tensor: Tensor.MLTensorType, texture: WebGLTexture): Tensor[] {
  const download = async () => new Float32Array(4);
  return [
    Tensor.fromGpuBuffer(buffer, { dims: [4], dataType: 'float32', download, dispose: () => {} }),
    Tensor.fromMLTensor(tensor, { dims: [4], dataType: 'float32', download }),
    Tensor.fromTexture(texture, { width: 1, height: 1, download }),
  ];
}

export async function sessions(bytes: Uint8Array, buffer: ArrayBuffer, input: Tensor): Promise<OnnxValue> {
  const providers: InferenceSession.ExecutionProviderConfig[] = [
    { name: 'webnn', deviceType: 'npu', powerPreference: 'low-power' },
    { name: 'webgpu', preferredLayout: 'NHWC' },
    'wasm',
  ];
  const options: InferenceSession.SessionOptions = {
    executionProviders: providers,
    graphOptimizationLevel: 'all',
    executionMode: 'sequential',
    freeDimensionOverrides: { batch: 1 },
    preferredOutputLocation: { logits: 'gpu-buffer' },
    externalData: ['weights.bin', { path: 'more.bin', data: bytes }],
    enableGraphCapture: false,
    enableCpuMemArena: true,
    intraOpNumThreads: 1,
    logSeverityLevel: 3,
    extra: { session: { disable_prepacking: '1' } },
  };
  await InferenceSession.create(bytes);
  await InferenceSession.create(buffer, 0, 100, options);
  const session: InferenceSession = await ort.InferenceSession.create('model.onnx', options);

  const metadata: InferenceSession.ValueMetadata = session.inputMetadata[0];
  if (metadata.isTensor)
    console.log(
      metadata.type,
      metadata.shape.filter((dim) => typeof dim === 'string'),
    );

  const feeds: InferenceSession.FeedsType = { [session.inputNames[0]]: input };
  const runOptions: InferenceSession.RunOptions = { tag: 'first', terminate: false };
  session.startProfiling();
  await session.run(feeds, runOptions);
  await session.run(feeds, { logits: null, hidden: input }, runOptions);
  const results: InferenceSession.ReturnType = await session.run(feeds, session.outputNames);
  session.endProfiling();
  await session.release();
  return results.logits;
}

class Echo implements InferenceSessionHandler {
  inputNames = ['x'];
  outputNames = ['x'];
  inputMetadata = [];
  outputMetadata = [];
  async run(feeds: SessionHandler.FeedsType): Promise<SessionHandler.ReturnType> {
    return feeds;
  }
  async dispose(): Promise<void> {}
  startProfiling(): void {}
  endProfiling(): void {}
}

const backend: Backend = { init: async () => {}, createInferenceSessionHandler: async () => new Echo() };
registerBackend('echo', backend, 1);

/** What an app's own tests pass in the place of a session. */
export const standIn: InferenceSession = {
  inputNames: ['x'],
  outputNames: ['y'],
  inputMetadata: [],
  outputMetadata: [],
  run: async () => ({ y: new Tensor('float32', [1]) }),
  release: async () => {},
  startProfiling() {},
  endProfiling() {},
};
export const versions: Env['versions'] = { common: '1.31.1' };
