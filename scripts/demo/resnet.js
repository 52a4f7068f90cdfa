// The demo's classifier: ResNet-18 as ONNX, made from the weights that timm publishes as safetensors.
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { ensureFolder, fingerprint } from '../lib/fresh.js';
import { inRoot } from '../lib/paths.js';
import { say } from '../lib/process.js';
import { hubFile } from '../setup/hub.js';
import { encodeModel } from './onnx.js';
import { readSafetensors } from './safetensors.js';

/** @typedef {import('./onnx.js').Weight} Weight */

/** @type {import('./onnx.js').Port} */
const LOGITS = { name: 'logits', type: 'float32', shape: ['batch', 1000] };
const NORM_PARAMETERS = ['weight', 'bias', 'running_mean', 'running_var'];

/** @type {(file: Buffer) => Weight[]} The other tensors only count training steps. */
const floatsOf = (file) =>
  readSafetensors(file).flatMap((tensor) => (tensor.dtype === 'F32' ? { ...tensor, type: 'float32' } : []));

/** @param {Weight[]} weights */
function resnet18(weights) {
  /** @type {import('./onnx.js').Node[]} */
  const nodes = [];
  /** @type {(op: string, inputs: string[], output: string, attributes?: Record<string, number | number[]>) => string} */
  const add = (op, inputs, output, attributes) => (nodes.push({ op, inputs, outputs: [output], attributes }), output);
  /** @param {string} value */
  const relu = (value) => add('Relu', [value], `${value}.relu`);
  /** @type {(size: number, stride: number) => Record<string, number[]>} */
  const window = (size, stride) => ({
    kernel_shape: [size, size],
    strides: [stride, stride],
    pads: Array(4).fill((size - 1) / 2),
  });
  /** @type {(value: string, conv: string, norm: string, size: number, stride: number) => string} */
  const convNorm = (value, conv, norm, size, stride) => {
    const mixed = add('Conv', [value, `${conv}.weight`], conv, window(size, stride));
    return add('BatchNormalization', [mixed, ...NORM_PARAMETERS.map((part) => `${norm}.${part}`)], norm);
  };

  let value = add('MaxPool', [relu(convNorm('pixels', 'conv1', 'bn1', 7, 2))], 'maxpool', window(3, 2));
  for (const block of [1, 2, 3, 4].flatMap((stage) => [`layer${stage}.0`, `layer${stage}.1`])) {
    const shrinks = weights.some(({ name }) => name === `${block}.downsample.0.weight`);
    const first = relu(convNorm(value, `${block}.conv1`, `${block}.bn1`, 3, shrinks ? 2 : 1));
    const second = convNorm(first, `${block}.conv2`, `${block}.bn2`, 3, 1);
    const shortcut = shrinks ? convNorm(value, `${block}.downsample.0`, `${block}.downsample.1`, 1, 2) : value;
    value = relu(add('Add', [second, shortcut], block));
  }
  const features = add('Flatten', [add('GlobalAveragePool', [value], 'pool')], 'features');
  add('Gemm', [features, 'fc.weight', 'fc.bias'], 'logits', { transB: 1 });

  return encodeModel({
    name: 'resnet-18',
    inputs: [{ name: 'pixels', type: 'float32', shape: ['batch', 3, 'height', 'width'] }],
    outputs: [LOGITS],
    nodes,
    weights,
  });
}

/** A second model, which reads the logits wherever the first left them and gives the five likeliest classes. */
const topFive = () =>
  encodeModel({
    name: 'top-five',
    inputs: [LOGITS],
    outputs: [
      { name: 'scores', type: 'float32', shape: ['batch', 5] },
      { name: 'classes', type: 'int64', shape: ['batch', 5] },
    ],
    nodes: [
      { op: 'Softmax', inputs: ['logits'], outputs: ['probabilities'] },
      { op: 'TopK', inputs: ['probabilities', 'five'], outputs: ['scores', 'classes'] },
    ],
    weights: [{ name: 'five', type: 'int64', shape: [1], bytes: new Uint8Array(BigInt64Array.of(5n).buffer) }],
  });

/**
 * Fills `models`/resnet-18 with model.onnx, top-five.onnx and labels.json, and gives that folder.
 * @param {string} models
 */
export function makeClassifier(models) {
  const folder = join(models, 'resnet-18');
  const key = fingerprint(
    ['onnx.js', 'safetensors.js', 'resnet.js'].map((script) => inRoot('scripts', 'demo', script)),
  );
  return ensureFolder(
    folder,
    key,
    async () => {
      const weights = await hubFile('timm/resnet18.a1_in1k', 'model.safetensors', models);
      // timm's repository does not name ImageNet's classes. This one does.
      const { id2label } = JSON.parse(
        readFileSync(await hubFile('microsoft/resnet-50', 'config.json', models), 'utf8'),
      );
      const labels = Object.values(id2label).map((synonyms) => synonyms.split(',')[0]);
      say(`Writing ResNet-18 as ONNX into ${folder}`);
      mkdirSync(folder, { recursive: true });
      writeFileSync(join(folder, 'model.onnx'), resnet18(floatsOf(readFileSync(weights))));
      writeFileSync(join(folder, 'top-five.onnx'), topFive());
      writeFileSync(join(folder, 'labels.json'), JSON.stringify(labels));
    },
    { keep: true },
  );
}
