// The models that "Try your model" and the race share.
import { siteUrl } from '../inference/site.js';

/** @typedef {import('../inference/inspector.js').Trial} Trial */

/** @type {Record<string, Omit<Trial, 'model'> & { url: string }>} The demo's own, by name. */
export const SAMPLES = {
  'ResNet-18': {
    url: siteUrl('models/resnet-18/model.onnx'),
    inputs: [{ name: 'pixels', type: 'float32', dims: [1, 3, 224, 224] }],
    fetches: ['logits'],
  },
  'MiniLM (int8)': {
    url: siteUrl('models/minilm/onnx/model_quantized.onnx'),
    inputs: [
      { name: 'input_ids', type: 'int64', dims: [1, 64], below: 30_000 },
      { name: 'attention_mask', type: 'int64', dims: [1, 64], fill: 1 },
      { name: 'token_type_ids', type: 'int64', dims: [1, 64], fill: 0 },
    ],
    fetches: ['last_hidden_state'],
  },
};

/** The visitor's own model. Its `change` event says when that, or the settings of its inputs, are no longer the same. */
class Own extends EventTarget {
  /** @type {{ name: string, trial: () => Trial } | 'loading' | undefined} */
  model;

  /** @param {Own['model']} model */
  set(model) {
    this.model = model;
    this.dispatchEvent(new Event('change'));
  }
}

export const own = new Own();
