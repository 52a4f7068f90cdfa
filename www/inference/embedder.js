// Sentence embeddings with MiniLM: tokenise, run the model, and average over the tokens.
import { Tokenizer } from '@huggingface/tokenizers';
import { InferenceSession, Tensor } from 'weft-onnx';

import { downloadJson } from './download.js';

const FOLDER = 'models/minilm';
/** The length that the model was trained to read. */
const MAX_TOKENS = 256;

/**
 * The mean of the tokens' vectors, scaled to length 1.
 * @param {Tensor} states Of shape [1, tokens, width].
 */
function pool(states) {
  const width = states.dims[2];
  const sum = new Float32Array(width);
  /** @type {Float32Array} */ (states.data).forEach((value, index) => (sum[index % width] += value));
  const length = Math.hypot(...sum);
  return sum.map((value) => value / length);
}

/** @type {(a: Float32Array, b: Float32Array) => number} The cosine, since embeddings have length 1. */
export const similarity = (a, b) => a.reduce((sum, value, index) => sum + value * b[index], 0);

/**
 * @param {import('./backends.js').Provider} provider
 * @param {import('./download.js').Transfer} transfer
 */
export async function loadEmbedder(provider, transfer) {
  const [vocabulary, settings] = await Promise.all([
    downloadJson(`${FOLDER}/tokenizer.json`, transfer),
    downloadJson(`${FOLDER}/tokenizer_config.json`, transfer),
  ]);
  const tokenizer = new Tokenizer(vocabulary, settings);
  const options = { ...transfer, executionProviders: [provider] };
  const session = await InferenceSession.create(`${FOLDER}/onnx/model_quantized.onnx`, options);

  return {
    /**
     * @param {string} text
     * @param {AbortSignal} signal
     */
    async embed(text, signal) {
      /** @type {number[]} */
      const all = tokenizer.encode(text).ids;
      // A line that is cut short keeps its closing token.
      const ids = all.filter((_, index) => index < MAX_TOKENS - 1 || index === all.length - 1);
      /** @param {number[]} values */
      const row = (values) => new Tensor('int64', values, [1, values.length]);
      const feeds = {
        input_ids: row(ids),
        attention_mask: row(ids.map(() => 1)),
        token_type_ids: row(ids.map(() => 0)),
      };
      const { last_hidden_state: states } = await session.run(feeds, { signal });
      return pool(states);
    },
    placement: () => session.placement,
    release: () => session.release(),
  };
}
