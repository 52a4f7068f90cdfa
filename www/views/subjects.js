// The models that "Try your model" and the race share.

/** @typedef {import('../inference/feeds.js').Input} Input */

/** @type {Record<string, { url: string, inputs: Input[] }>} The demo's own, by name. */
export const SAMPLES = {
  'ResNet-18': {
    url: 'models/resnet-18/model.onnx',
    inputs: [{ name: 'pixels', type: 'float32', dims: [1, 3, 224, 224] }],
  },
  'MiniLM (int8)': {
    url: 'models/minilm/onnx/model_quantized.onnx',
    inputs: [
      { name: 'input_ids', type: 'int64', dims: [1, 64] },
      { name: 'attention_mask', type: 'int64', dims: [1, 64], fill: 1 },
      { name: 'token_type_ids', type: 'int64', dims: [1, 64], fill: 0 },
    ],
  },
};

/** @type {{ opened?: { model: import('../inference/model-files.js').Model, inputs: () => Input[] } }} */
export const visitor = {};
