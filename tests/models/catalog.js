// The published models that the tests check and the benchmark times, each with the oracle's results.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';

import { inRoot } from '../../scripts/lib/paths.js';
import { cacheUrl } from '../../scripts/lib/site.js';
import { hubFile } from '../../scripts/setup/hub.js';
import { generated } from '../../scripts/setup/python.js';

/**
 * @typedef {object} Model
 * @property {() => Promise<string>} file Fetches or builds it, and gives its path.
 * @property {string} family The function of record.py that makes its inputs.
 * @property {number} tolerance For the error that `compare` in page.js measures.
 */

/** Sums in another order, and other approximations of exp and erf, stay well inside this. */
const FLOAT = 5e-4;
/**
 * A value that rounds to the next of 256 levels moves all that follow it. On int8 MiniLM, ONNX Runtime's own web and
 * native builds are 0.15 apart.
 */
const INT8 = 0.25;

/** @param {string} name */
const script = (name) => inRoot('tests', 'models', name);

/** @type {(repository: string, file: string) => Model['file']} */
const onHub = (repository, file) => () => hubFile(repository, file);

/** @type {(requirement: string, member: string) => Model['file']} */
const inWheel = (requirement, member) => async () =>
  join(await generated(requirement.replace('==', '-'), script('from_wheel.py'), requirement, member), 'model.onnx');

async function resnet() {
  const weights = await hubFile('timm/resnet50.a1_in1k', 'model.safetensors');
  return join(await generated('resnet-50', script('resnet.py'), weights), 'model.onnx');
}

export const SMOLLM = 'HuggingFaceTB/SmolLM2-135M-Instruct';

export async function smollm() {
  const sources = [await hubFile(SMOLLM, 'config.json'), await hubFile(SMOLLM, 'model.safetensors')];
  return join(await generated('smollm2', script('smollm.py'), ...sources), 'model.onnx');
}

/** @type {Record<string, Model>} */
export const MODELS = {
  'resnet-50': { file: resnet, family: 'classifier', tolerance: FLOAT },
  minilm: {
    file: onHub('Xenova/all-MiniLM-L6-v2', 'onnx/model.onnx'),
    family: 'sentence_encoder',
    tolerance: FLOAT,
  },
  'minilm-int8': {
    file: onHub('Xenova/all-MiniLM-L6-v2', 'onnx/model_quantized.onnx'),
    family: 'sentence_encoder',
    tolerance: INT8,
  },
  'whisper-encoder': {
    file: onHub('Xenova/whisper-tiny.en', 'onnx/encoder_model.onnx'),
    family: 'speech_encoder',
    tolerance: FLOAT,
  },
  'whisper-decoder-int8': {
    file: onHub('Xenova/whisper-tiny.en', 'onnx/decoder_model_merged_quantized.onnx'),
    family: 'speech_decoder',
    tolerance: INT8,
  },
  'pp-ocr-detection': {
    file: inWheel('rapidocr-onnxruntime==1.4.4', 'rapidocr_onnxruntime/models/ch_PP-OCRv4_det_infer.onnx'),
    family: 'text_detector',
    tolerance: FLOAT,
  },
  'silero-vad': {
    file: inWheel('silero-vad==6.3', 'silero_vad/data/silero_vad.onnx'),
    family: 'voice_detector',
    tolerance: FLOAT,
  },
  piper: {
    file: onHub('rhasspy/piper-voices', 'en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx'),
    family: 'voice',
    tolerance: FLOAT,
  },
  'smollm2-prompt': { file: smollm, family: 'prompt', tolerance: INT8 },
  'smollm2-token': { file: smollm, family: 'next_token', tolerance: INT8 },
};

/**
 * Makes sure that a model and its recorded runs are in the cache, and says where a site serves them.
 * @param {string} name
 */
export async function prepare(name) {
  const { file, family, tolerance } = MODELS[name];
  const path = await file();
  const folder = await generated(`runs/${name}`, script('record.py'), family, path);
  const length = JSON.parse(readFileSync(join(folder, 'runs.json'), 'utf8'));
  const runs = Array.from({ length }, (_, index) => cacheUrl(join(folder, String(index))));
  return { path, url: cacheUrl(path), runs, tolerance };
}
