// The time of a token beside llama.cpp as wasm, the fastest rival on the CPU, in a short context and a long one.
import { readFileSync } from 'node:fs';

import { Tokenizer } from '@huggingface/tokenizers';

import { inRoot } from '../../scripts/lib/paths.js';
import { cacheUrl, ENTRY } from '../../scripts/lib/site.js';
import { hubFile } from '../../scripts/setup/hub.js';
import { SMOLLM, smollm } from '../../tests/models/catalog.js';
import { figure, median, printTable, times } from '../tables.js';
import { RELEASE, setUpLlama } from './setup.js';

const CONTEXTS = [64, 1900];
const ROUNDS = 4;
const TOKENS_A_ROUND = 8;
const PROMPT_CHUNK = 128;
/** The two round in different ways, so each one's likeliest token need only be among this many of the other's. */
const SHORTLIST = 10;

/** Real text, since on nonsense the model's choices hang on its rounding. */
async function readTokens() {
  /** @param {string} file */
  const read = async (file) => JSON.parse(readFileSync(await hubFile(SMOLLM, file), 'utf8'));
  const tokenizer = new Tokenizer(await read('tokenizer.json'), await read('tokenizer_config.json'));
  return tokenizer.encode(readFileSync(inRoot('LICENSE-APACHE'), 'utf8')).ids;
}

/**
 * Starts a runtime in a page of its own.
 * @param {import('../harness.js').Bench} bench
 * @param {number[]} tokens
 * @param {'startWeft' | 'startLlama'} start
 * @param {string[]} urls
 */
async function open({ site, threads }, tokens, start, ...urls) {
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
        await call('feed', [Array.from({ length: Math.min(PROMPT_CHUNK, length - seen) }, () => tokens[seen++])]);
      }
    },

    /** @returns {Promise<number[]>} */
    decode: () =>
      call(
        'feed',
        Array.from({ length: TOKENS_A_ROUND }, () => [tokens[seen++]]),
      ),

    /** @returns {Promise<number[]>} */
    shortlist: () => call('likeliest', SHORTLIST),
  };
}

/** @param {import('../harness.js').Bench} bench */
export async function besideLlama(bench) {
  const [model, llama] = [cacheUrl(await smollm()), cacheUrl(await setUpLlama())];
  const tokens = await readTokens();
  const decoders = [
    await open(bench, tokens, 'startWeft', ENTRY, model),
    await open(bench, tokens, 'startLlama', `${llama}/package/esm`, `${llama}/model.gguf`),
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
    const lists = await Promise.all(decoders.map((decoder) => decoder.shortlist()));
    if (!lists.every((list) => lists.every(([best]) => list.includes(best)))) {
      throw new Error(`After ${context} tokens the two disagree: ${lists.join(' against ')}.`);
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
