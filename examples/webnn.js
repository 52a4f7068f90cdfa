// Ask for WebNN, fall back to the CPU where the browser has none, and see where the nodes ran.
import { InferenceSession, Tensor } from 'weft-onnx';

import { onProgress } from './page/progress.js';

const session = await InferenceSession.create('../models/resnet-18/model.onnx', {
  executionProviders: [{ name: 'webnn', deviceType: 'npu' }, 'wasm'],
  cache: true,
  onProgress,
});
const labels = await (await fetch('../models/resnet-18/labels.json')).json();

const pixels = await Tensor.fromImage('../pictures/balloon.svg', {
  resizedWidth: 224,
  resizedHeight: 224,
  norm: { bias: [-123.675, -116.28, -103.53], mean: [58.395, 57.12, 57.375] },
});
const scores = /** @type {Float32Array} */ ((await session.run({ pixels })).logits.data);
console.log(`The picture shows: ${labels[scores.indexOf(Math.max(...scores))]}`);

const onWebnn = session.placement.filter(({ provider }) => provider === 'webnn');
console.log(`${onWebnn.length} of ${session.placement.length} nodes ran on WebNN`);
for (const reason of new Set(session.placement.map(({ reason }) => reason))) if (reason) console.log(reason);
await session.release();
