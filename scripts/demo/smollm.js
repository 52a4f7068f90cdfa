// The demo's language model: SmolLM2-135M-Instruct in four bits, laid out as transformers.js expects a repository.
import { copyFileSync, mkdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { ensureFolder, fingerprint } from '../lib/fresh.js';
import { inRoot } from '../lib/paths.js';
import { say } from '../lib/process.js';
import { hubFile } from '../setup/hub.js';
import { encodeDecoder } from './decoder.js';
import { readSafetensors, widenBfloat16 } from './safetensors.js';

const REPOSITORY = 'HuggingFaceTB/SmolLM2-135M-Instruct';
const WEIGHTS = 'model.safetensors';
const WEIGHTS_MB = 269;
const SETTINGS = ['config.json', 'generation_config.json', 'tokenizer.json', 'tokenizer_config.json'];
const MODEL = 'onnx/model_q4.onnx';

export const CHAT_FILES = [...SETTINGS, MODEL];

/** @param {string} models */
export const chatFolder = (models) => join(models, 'smollm2');

/**
 * How far `makeChatModel` is, for the visitor who waits.
 * @param {string} models
 */
export function chatProgress(models) {
  const partial = statSync(join(models, REPOSITORY, `${WEIGHTS}.part`), { throwIfNoEntry: false });
  if (!partial) return 'The server is making the four-bit model';
  return `The server is fetching the weights, once: ${Math.round(partial.size / 1e6)} of ${WEIGHTS_MB} MB`;
}

/**
 * Fills `chatFolder(models)` with `CHAT_FILES`.
 * @param {string} models
 */
export function makeChatModel(models) {
  const folder = chatFolder(models);
  const scripts = ['onnx.js', 'safetensors.js', 'decoder.js', 'smollm.js'];
  return ensureFolder(folder, fingerprint(scripts.map((script) => inRoot('scripts', 'demo', script))), async () => {
    mkdirSync(join(folder, 'onnx'), { recursive: true });
    for (const file of SETTINGS) copyFileSync(await hubFile(REPOSITORY, file, models), join(folder, file));
    const tensors = readSafetensors(readFileSync(await hubFile(REPOSITORY, WEIGHTS, models)));
    say(`Writing SmolLM2 as four-bit ONNX into ${folder}`);
    const model = await encodeDecoder(JSON.parse(readFileSync(join(folder, 'config.json'), 'utf8')), (module) => {
      const tensor = tensors.find(({ name }) => name === `${module}.weight`);
      if (!tensor) throw new Error(`${WEIGHTS} of ${REPOSITORY} has no weights for ${module}.`);
      return { shape: tensor.shape, values: widenBfloat16(tensor) };
    });
    writeFileSync(join(folder, MODEL), model);
  });
}
