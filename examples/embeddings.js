// Compare sentences by meaning.
import { Tokenizer } from '@huggingface/tokenizers';
import { InferenceSession, Tensor } from 'weft-onnx';

import { onProgress } from './page/progress.js';

// A copy of https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main, which works here too.
const folder = '../models/minilm';
const json = async (/** @type {string} */ file) => (await fetch(`${folder}/${file}`)).json();
const tokenizer = new Tokenizer(await json('tokenizer.json'), await json('tokenizer_config.json'));
const session = await InferenceSession.create(`${folder}/onnx/model_quantized.onnx`, { cache: true, onProgress });

/** @param {string} text */
async function embed(text) {
  const { ids } = tokenizer.encode(text);
  const row = (/** @type {number[]} */ values) => new Tensor('int64', values, [1, ids.length]);
  const { last_hidden_state: states } = await session.run({
    input_ids: row(ids),
    attention_mask: row(ids.map(() => 1)),
    token_type_ids: row(ids.map(() => 0)),
  });
  // Sum the tokens' vectors, and scale the sum to length 1.
  const sum = new Float32Array(states.dims[2]);
  /** @type {Float32Array} */ (states.data).forEach((value, index) => (sum[index % sum.length] += value));
  const length = Math.hypot(...sum);
  return sum.map((value) => value / length);
}

const query = await embed('A kitten is asleep on the sofa.');
for (const text of ['The cat naps on the couch.', 'Shares fell sharply on Monday.']) {
  const cosine = (await embed(text)).reduce((sum, value, index) => sum + value * query[index], 0);
  console.log(`${cosine.toFixed(2)} ${text}`);
}
await session.release();
