// A stand-in for SmolLM2 that loads at once: the demo's decoder with a few random weights, and the real tokenizer.
import { readFileSync } from 'node:fs';

import { encodeDecoder } from '../../scripts/demo/decoder.js';
import { hubFile } from '../support/index.js';

const REPOSITORY = 'HuggingFaceTB/SmolLM2-135M-Instruct';
const WIDTH = 64;

const original = async (file) => readFileSync(await hubFile(REPOSITORY, file));

const config = {
  ...JSON.parse(await original('config.json')),
  hidden_size: WIDTH,
  num_attention_heads: 2,
  num_key_value_heads: 2,
  num_hidden_layers: 2,
};

let state = 1;
const random = () => (state = (state * 48271) % 2147483647) / 2147483647 - 0.5;

function weights(module) {
  if (module.endsWith('norm')) return { shape: [WIDTH], values: new Float32Array(WIDTH).fill(1) };
  const rows = module.endsWith('embed_tokens') ? config.vocab_size : WIDTH;
  return { shape: [rows, WIDTH], values: new Float32Array(rows * WIDTH).map(random) };
}

/** By their paths in the model's folder. */
export const TINY_CHAT = {
  'config.json': JSON.stringify(config),
  'generation_config.json': await original('generation_config.json'),
  'tokenizer.json': await original('tokenizer.json'),
  'tokenizer_config.json': await original('tokenizer_config.json'),
  'onnx/model_q4.onnx': await encodeDecoder(config, weights),
};
