// Runs wherever there are `ort` and `navigator.gpu`: in a page, or under Node with Dawn.
import { halfToNumber } from '../models/halves.js';
import { fetchBytes } from '../models/page.js';
import { counter, sessionTools, watch } from '../support/device-page.js';

const ARRAYS = { float32: Float32Array, float16: Uint16Array, uint8: Uint8Array, int8: Int8Array };

/** Counts calls of WebGPU's own methods, and keeps the text of shaders and the buffers that are alive. */
export function spy() {
  const during = counter([
    [GPUQueue, 'submit'],
    [GPUQueue, 'writeBuffer'],
    [GPUBuffer, 'mapAsync'],
    [GPUDevice, 'createBindGroup'],
    [GPUComputePassEncoder, 'dispatchWorkgroups'],
  ]);
  const [shaders, buffers] = [[], new Set()];
  watch(GPUDevice, 'createShaderModule', (_, __, { code }) => shaders.push(code));
  watch(GPUDevice, 'createBuffer', (_, buffer) => buffers.add(buffer));
  watch(GPUBuffer, 'destroy', (buffer) => buffers.delete(buffer));
  return { during, shaders, buffers };
}

/** A device with no optional feature and the lowest limits. */
export const bareDevice = async () => (await navigator.gpu.requestAdapter()).requestDevice();

const numbersOf = ({ type, data }) =>
  type === 'float16'
    ? Array.from(new Uint16Array(data.buffer, data.byteOffset, data.length), halfToNumber)
    : Array.from(data, Number);

/** Runs the seeded models whose names match on the GPU and on the CPU, and lists what is wrong. */
export async function checkKernels(folder, provider, only = '') {
  const index = await (await fetch(`${folder}/index.json`)).json();
  const faults = [];
  for (const [number, { name, kernel, feeds: listed }] of index.entries()) {
    if (!name.match(only)) continue;
    const [model, feeds] = [await fetchBytes(`${folder}/${number}.onnx`), {}];
    for (const [feed, type, dims] of listed) {
      feeds[feed] = new ort.Tensor(
        type,
        new ARRAYS[type]((await fetchBytes(`${folder}/${number}.${feed}`)).buffer),
        dims,
      );
    }
    const [gpu, cpu] = await Promise.all(
      [{ name: 'webgpu', ...provider }, 'wasm'].map((entry) =>
        ort.InferenceSession.create(model, { executionProviders: [entry], enableProfiling: true }),
      ),
    );
    const [found, wanted] = [(await gpu.run(feeds)).y, (await cpu.run(feeds)).y];
    const [numbers, answers] = [found, wanted].map(numbersOf);
    const share = { float32: 1e-4, float16: 4e-3 }[wanted.type] ?? 0;
    const slack = share * answers.reduce((largest, answer) => Math.max(largest, Math.abs(answer)), 0);
    const at = answers.findIndex((answer, at) => !(Math.abs(numbers[at] - answer) <= slack));
    if (at >= 0) faults.push(`${name}: ${numbers[at]} at ${at}, not ${answers[at]}`);
    // A device with no timestamps reports its work as one event.
    const kernels = gpu.endProfiling().map(({ args }) => args?.kernel);
    if (!kernels.includes(kernel) && !kernels.includes('whole GPU segment'))
      faults.push(`${name}: no ${kernel} in ${kernels}`);
    faults.push(...gpu.placement.filter(({ reason }) => reason).map(({ reason }) => `${name}: ${reason}`));
    await Promise.all([gpu.release(), cpu.release()]);
  }
  return faults;
}

/** The first `count` elements of a buffer on the shared device. */
async function download(buffer, Elements, count) {
  const { device } = ort.env.webgpu;
  const copy = device.createBuffer({ size: buffer.size, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
  const encoder = device.createCommandEncoder();
  encoder.copyBufferToBuffer(buffer, 0, copy, 0, buffer.size);
  device.queue.submit([encoder.finish()]);
  await copy.mapAsync(GPUMapMode.READ);
  return new Elements(copy.getMappedRange().slice(0, count * Elements.BYTES_PER_ELEMENT));
}

/** What the tests of sessions use. */
export function toolsFor(folder) {
  const USAGE = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
  return {
    ...spy(),
    ...sessionTools(folder, 'webgpu'),
    bareDevice,
    watch,
    numbersOf,
    download,

    /** A caller's tensor on the shared device. */
    onGpu(data, dataType = 'float32') {
      const { device } = ort.env.webgpu;
      const padded = new Uint8Array(Math.ceil(data.byteLength / 4) * 4);
      padded.set(new Uint8Array(data.buffer));
      const buffer = device.createBuffer({ size: padded.length, usage: USAGE });
      device.queue.writeBuffer(buffer, 0, padded);
      return ort.Tensor.fromGpuBuffer(buffer, {
        dataType,
        dims: [data.length],
        download: () => download(buffer, data.constructor, data.length),
      });
    },
  };
}
