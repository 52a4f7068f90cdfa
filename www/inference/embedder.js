// Ranks lines by meaning with MiniLM, in a worker: tokenise, run the model, and average over the tokens.
import { countByProvider } from './backends.js';
import { downloadJson } from './download.js';
import { heldModel } from './held-model.js';
import { siteUrl } from './site.js';
import { nextTurn } from './timing.js';
import { InferenceSession, Tensor } from './weft.js';

/** @type {typeof import('@huggingface/tokenizers')} */
const { Tokenizer } = await import(siteUrl('tokenizers/tokenizers.min.mjs'));

const FOLDER = siteUrl('models/minilm');
/** The length that the model was trained to read. */
const MAX_TOKENS = 256;
/** More than those tokens can span, so that the rest of a huge line is not tokenised for nothing. */
const MAX_CHARACTERS = 32 * MAX_TOKENS;
const LINES_A_REPORT = 25;

const held = heldModel('MiniLM', async (provider, { signal, onProgress }) => {
  const [vocabulary, settings] = await Promise.all([
    downloadJson(`${FOLDER}/tokenizer.json`, { signal }),
    downloadJson(`${FOLDER}/tokenizer_config.json`, { signal }),
  ]);
  const tokenizer = new Tokenizer(vocabulary, settings);
  const options = { signal, onProgress, cache: true, executionProviders: [provider] };
  const session = await InferenceSession.create(`${FOLDER}/onnx/model_quantized.onnx`, options);

  /**
   * Null for a text that is mostly outside the vocabulary. All such texts look alike to the model.
   * @param {string} text
   * @param {AbortSignal} signal
   */
  async function embed(text, signal) {
    /** @type {{ ids: number[], tokens: string[] }} */
    const { ids: all, tokens } = tokenizer.encode(text.slice(0, MAX_CHARACTERS));
    const words = tokens.slice(1, -1);
    if (2 * words.filter((token) => token === settings.unk_token).length >= words.length) return null;
    // A line that is cut short keeps its closing token.
    const ids = all.filter((_, index) => index < MAX_TOKENS - 1 || index === all.length - 1);
    /** @param {number[]} values */
    const row = (values) => new Tensor('int64', values, [1, values.length]);
    const feeds = { input_ids: row(ids), attention_mask: row(ids.map(() => 1)), token_type_ids: row(ids.map(() => 0)) };
    return pool((await session.run(feeds, { signal })).last_hidden_state);
  }

  /** @type {Map<string, Float32Array | null>} The texts last ranked, so that typing embeds only what changed. */
  const known = new Map();
  return { session, embed, known, release: () => session.release() };
});

/**
 * The mean of the tokens' vectors, scaled to length 1.
 * @param {import('weft-onnx').Tensor} states Of shape [1, tokens, width].
 */
function pool(states) {
  const width = states.dims[2];
  const sum = new Float32Array(width);
  /** @type {Float32Array} */ (states.data).forEach((value, index) => (sum[index % width] += value));
  const length = Math.hypot(...sum);
  return sum.map((value) => value / length);
}

/** @type {(a: Float32Array, b: Float32Array) => number} The cosine, since embeddings have length 1. */
const similarity = (a, b) => a.reduce((sum, value, index) => sum + value * b[index], 0);

export const load = held.load;

/**
 * Gives no ranking if the model cannot read the question.
 * @param {{ question: string, lines: string[], limit: number }} input
 * @param {import('../workers/remote.js').Call} call
 */
export const rank = ({ question, lines, limit }, call) =>
  held.use(call, async ({ session, embed, known }) => {
    const texts = new Set([question, ...lines]);
    for (const text of known.keys()) if (!texts.has(text)) known.delete(text);
    const fresh = [...texts].filter((text) => !known.has(text));
    const start = performance.now();
    for (const [index, text] of fresh.entries()) {
      if (known.get(question) === null) break;
      if (index > 0 && index % LINES_A_REPORT === 0) call.step(`Embedded ${index} of ${fresh.length} lines`);
      await nextTurn();
      call.signal.throwIfAborted();
      known.set(text, await embed(text, call.signal));
    }
    const ms = performance.now() - start;

    const target = known.get(question);
    if (!target) return undefined;
    const matches = lines.flatMap((line) => {
      const vector = known.get(line);
      return vector ? { line, score: similarity(target, vector) } : [];
    });
    return {
      closest: matches.sort((a, b) => b.score - a.score).slice(0, limit),
      unreadable: lines.length - matches.length,
      embedded: fresh.length,
      ms,
      nodes: countByProvider(session.placement),
    };
  });
