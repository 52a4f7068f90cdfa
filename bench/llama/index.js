// The time of a token beside llama.cpp as wasm, the fastest rival on the CPU, in a short context and a long one.
import { cacheUrl, ENTRY } from '../../scripts/lib/site.js';
import { smollm } from '../../tests/models/catalog.js';
import { figure, median, printTable, times } from '../tables.js';
import { RELEASE, setUpLlama } from './setup.js';

const CONTEXTS = [64, 1900];
const ROUNDS = 4;
const TOKENS_A_ROUND = 8;
const PROMPT_CHUNK = 128;
/** The text repeats these, so a model that works predicts each next token. */
const REFRAIN = [1200, 3100, 470, 8800, 2500, 640, 5300, 990, 7100, 1800, 4400];

/** @param {number} position */
const tokenAt = (position) => REFRAIN[position % REFRAIN.length];

/**
 * Starts a runtime in a page of its own.
 * @param {import('../harness.js').Bench} bench
 * @param {'startWeft' | 'startLlama'} start
 * @param {string[]} urls
 */
async function open({ site, threads }, start, ...urls) {
  const page = await site.open({ entry: null });
  /** @type {(name: string, ...args: unknown[]) => Promise<any>} */
  const call = (name, ...args) =>
    page.evaluate(async (url, name, args) => (await import(url))[name](...args), '/bench/llama/page.js', name, args);
  await call(start, ...urls, threads);
  let seen = 0;
  return {
    close: () => page.close(),

    /** @param {number} length */
    async readTo(length) {
      while (seen < length) {
        await call('feed', [Array.from({ length: Math.min(PROMPT_CHUNK, length - seen) }, () => tokenAt(seen++))]);
      }
    },

    /** @returns {Promise<number[]>} */
    async decode() {
      const steps = Array.from({ length: TOKENS_A_ROUND }, () => [tokenAt(seen++)]);
      const each = await call('feed', steps);
      if ((await call('likeliest')) !== tokenAt(seen)) throw new Error(`${start} predicts the wrong token at ${seen}.`);
      return each;
    },
  };
}

/** @param {import('../harness.js').Bench} bench */
export async function besideLlama(bench) {
  const [model, llama] = [cacheUrl(await smollm()), cacheUrl(await setUpLlama())];
  const decoders = [
    await open(bench, 'startWeft', ENTRY, model),
    await open(bench, 'startLlama', `${llama}/package/esm`, `${llama}/model.gguf`),
  ];
  const rows = [];
  for (const context of CONTEXTS) {
    const samples = decoders.map(() => /** @type {number[]} */ ([]));
    for (const decoder of decoders) {
      await decoder.readTo(context - TOKENS_A_ROUND);
      await decoder.decode();
    }
    // They alternate, so that a busy spell on the machine slows both.
    for (let round = 0; round < ROUNDS; round++) {
      for (const [index, decoder] of decoders.entries()) samples[index].push(...(await decoder.decode()));
    }
    const [ours, theirs] = samples.map(median);
    rows.push({
      Context: context.toLocaleString('en'),
      'Weft ms': figure(ours),
      'llama.cpp ms': figure(theirs),
      'Speed-up': times(theirs / ours),
    });
  }
  for (const decoder of decoders) await decoder.close();
  printTable(`A token of four-bit SmolLM2-135M, beside llama.cpp (${RELEASE})`, rows);
}
