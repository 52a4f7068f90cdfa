// What the demo page in www/ needs served: itself, the package, a tokenizer and the model.
import { hubFile, MODELS } from '../setup/hub.js';
import { inRoot } from './paths.js';

const MODEL = 'Xenova/all-MiniLM-L6-v2';
const MODEL_FILES = ['onnx/model_quantized.onnx', 'tokenizer.json', 'tokenizer_config.json'];

/** Downloads the model, and gives the folders to serve. */
export async function demoMounts() {
  for (const file of MODEL_FILES) await hubFile(MODEL, file);
  return {
    '/': inRoot('www'),
    '/tokenizers': inRoot('node_modules', '@huggingface', 'tokenizers', 'dist'),
    '/models': MODELS,
  };
}
