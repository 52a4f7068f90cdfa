// Chain two models on the GPU. The pixels go up once, and only five scores and classes come back.
import { env, InferenceSession, Tensor } from 'weft-onnx';

import { onProgress } from './page/progress.js';

const folder = '../models/resnet-18';
const executionProviders = ['webgpu'];
const resnet = await InferenceSession.create(`${folder}/model.onnx`, {
  executionProviders,
  preferredOutputLocation: 'gpu-buffer',
  cache: true,
  onProgress,
});
const topFive = await InferenceSession.create(`${folder}/top-five.onnx`, { executionProviders });
const labels = await (await fetch(`${folder}/labels.json`)).json();

// A shader of your own could fill this buffer instead.
const { data, dims } = await Tensor.fromImage('../pictures/lights.svg', {
  resizedWidth: 128,
  resizedHeight: 128,
  norm: { bias: [-123.675, -116.28, -103.53], mean: [58.395, 57.12, 57.375] },
});
const device = await env.webgpu.device;
const buffer = device.createBuffer({ size: 4 * data.length, usage: GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_DST });
device.queue.writeBuffer(buffer, 0, /** @type {Float32Array<ArrayBuffer>} */ (data));

const { logits } = await resnet.run({ pixels: Tensor.fromGpuBuffer(buffer, { dims }) });
const { classes } = await topFive.run({ logits });
console.log(`The logits are in a ${logits.location}`);
console.log(`The picture shows: ${labels[Number(classes.data[0])]}`);

logits.dispose();
buffer.destroy();
await Promise.all([resnet.release(), topFive.release()]);
