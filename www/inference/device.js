// Float tensors that stay on a backend's device. Each is made once, then refilled and fed again.
import { env, Tensor } from './weft.js';

/**
 * @typedef {import('weft-onnx').Tensor} Held
 *
 * @typedef {object} Device
 * @property {import('weft-onnx').InferenceSession.ExecutionProviderConfig} provider Sessions on it share tensors.
 * @property {(dims: number[]) => Promise<Held>} allocate Call it once a session exists.
 * @property {(tensor: Held, data: Float32Array<ArrayBuffer>) => void | Promise<void>} write
 * @property {() => void} [check] Throws if the device has been lost.
 * @property {() => void} [close]
 */

/** @param {number[]} dims */
const sizeOf = (dims) => dims.reduce((size, length) => size * length, 1);

/** @type {Device} */
const cpu = {
  provider: 'wasm',
  allocate: async (dims) => new Tensor(new Float32Array(sizeOf(dims)), dims),
  write: (tensor, data) => /** @type {Float32Array} */ (tensor.data).set(data),
};

/**
 * Weft moves a session off a device that is lost, but cannot move its caller's tensors. This gives a check for that.
 * @param {{ lost: Promise<unknown> }} device
 */
function watch(device) {
  let isLost = false;
  void device.lost.then(() => (isLost = true));
  return () => {
    if (isLost) throw new Error('The device was lost.');
  };
}

/** @returns {Device} */
function webgpu() {
  /** @type {(() => void) | undefined} */
  let check;
  return {
    provider: 'webgpu',
    async allocate(dims) {
      const device = await env.webgpu.device;
      check ??= watch(device);
      const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
      const buffer = device.createBuffer({ size: 4 * sizeOf(dims), usage });
      return Tensor.fromGpuBuffer(buffer, { dims, dispose: () => buffer.destroy() });
    },
    write: async (tensor, data) => (await env.webgpu.device).queue.writeBuffer(tensor.gpuBuffer, 0, data),
    check: () => check?.(),
  };
}

/**
 * @param {'cpu' | 'gpu' | 'npu'} deviceType
 * @returns {Promise<Device>}
 */
async function webnn(deviceType) {
  if (!navigator.ml) throw new Error('This browser has no WebNN.');
  const context = await navigator.ml.createContext({ deviceType });
  return {
    provider: { name: 'webnn', deviceType, context },
    async allocate(dims) {
      const tensor = await context.createTensor({ dataType: 'float32', shape: dims, readable: true, writable: true });
      return Tensor.fromMLTensor(tensor, { dims, dataType: 'float32', dispose: () => tensor.destroy() });
    },
    write: (tensor, data) => context.writeTensor(/** @type {MLTensor} */ (tensor.mlTensor), data),
    check: watch(context),
    close: () => context.destroy(),
  };
}

/** @param {import('./backends.js').Provider} provider */
export async function openDevice(provider) {
  if (provider.name === 'webnn') return webnn(provider.deviceType);
  return provider.name === 'webgpu' ? webgpu() : cpu;
}
