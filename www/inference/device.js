// Float tensors that stay on a backend's device. Each is made once, then refilled and fed again.
import { env, Tensor } from 'weft-onnx';

/**
 * @typedef {object} Device
 * @property {import('weft-onnx').InferenceSession.ExecutionProviderConfig} provider Sessions on it share tensors.
 * @property {(dims: number[]) => Promise<Tensor>} allocate Call it once a session exists.
 * @property {(tensor: Tensor, data: Float32Array<ArrayBuffer>) => void | Promise<void>} write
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

/** @type {Device} */
const webgpu = {
  provider: 'webgpu',
  async allocate(dims) {
    const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
    const buffer = (await env.webgpu.device).createBuffer({ size: 4 * sizeOf(dims), usage });
    return Tensor.fromGpuBuffer(buffer, { dims, dispose: () => buffer.destroy() });
  },
  write: async (tensor, data) => (await env.webgpu.device).queue.writeBuffer(tensor.gpuBuffer, 0, data),
};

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
    close: () => context.destroy(),
  };
}

/** @param {import('./backends.js').Provider} provider */
export async function openDevice(provider) {
  if (provider.name === 'webnn') return webnn(provider.deviceType);
  return provider.name === 'webgpu' ? webgpu : cpu;
}
