// Classify a picture.
import { InferenceSession, Tensor } from 'weft-onnx';

import { onProgress } from './page/progress.js';

const session = await InferenceSession.create('../models/resnet-18/model.onnx', { cache: true, onProgress });
const labels = await (await fetch('../models/resnet-18/labels.json')).json();

// The source can also be a File, an <img>, a canvas or a video. The norm is ImageNet's.
const pixels = await Tensor.fromImage('../pictures/balloon.svg', {
  resizedWidth: 224,
  resizedHeight: 224,
  norm: { bias: [-123.675, -116.28, -103.53], mean: [58.395, 57.12, 57.375] },
});
const { logits } = await session.run({ pixels });

const scores = /** @type {Float32Array} */ (logits.data);
console.log(`The picture shows: ${labels[scores.indexOf(Math.max(...scores))]}`);
await session.release();
