// A real model for the tests of whole apps, and what onnxruntime-web makes of one sentence with it.
import assert from 'node:assert/strict';

import * as peer from 'onnxruntime-web';

import { hubFile } from '../../scripts/setup/hub.js';
import { embed } from '../packaging/next-app/embed.js';

export const MINILM = 'Xenova/all-MiniLM-L6-v2';
/** The sentence whose tokens `embed` feeds. */
export const SENTENCE = 'Hello world';

for (const name of ['config', 'tokenizer', 'tokenizer_config']) await hubFile(MINILM, `${name}.json`);
export const MINILM_FILE = await hubFile(MINILM, 'onnx/model.onnx');

peer.env.wasm.numThreads = 1;
const { embedding: expected } = await embed(peer, MINILM_FILE);

/** @param {number[]} found The mean of the sentence's hidden states. */
export function assertEmbedding(found) {
  assert.equal(found?.length, 384);
  const worst = Math.max(...expected.map((value, index) => Math.abs(value - found[index])));
  assert.ok(worst < 2e-5, `an element is off by ${worst}`);
}
