// Sentence embeddings with MiniLM: tokenise, run the model, and average over the tokens.
import { Tokenizer } from '@huggingface/tokenizers';
import { InferenceSession, Tensor } from 'weft-onnx';

/** The length that the model was trained to read. */
const MAX_TOKENS = 256;

/** @param {string} url */
async function fetchJson(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`Could not fetch ${url}: status ${response.status}`);
  return response.json();
}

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

/**
 * @param {string} folder The URL of a copy of the model's repository.
 * @param {(progress: { loaded: number, total?: number }) => void} onProgress
 * @returns {Promise<(text: string, signal: AbortSignal) => Promise<Float32Array>>}
 */
export async function loadEmbedder(folder, onProgress) {
  const [session, vocabulary, settings] = await Promise.all([
    InferenceSession.create(`${folder}/onnx/model_quantized.onnx`, { onProgress }),
    fetchJson(`${folder}/tokenizer.json`),
    fetchJson(`${folder}/tokenizer_config.json`),
  ]);
  const tokenizer = new Tokenizer(vocabulary, settings);

  return async (text, signal) => {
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
  };
}
