// What the demo site is made of. `npm start` serves these folders, and `npm run build:demo` copies them.
import { copyFileSync, mkdirSync, readdirSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

import { inRoot } from '../lib/paths.js';
import { hubFile, MODELS } from '../setup/hub.js';
import { makeClassifier } from './resnet.js';

/** Cross-origin isolation, which threads need. Files of other origins still load where they allow CORS. */
export const HEADERS = {
  'Cross-Origin-Opener-Policy': 'same-origin',
  'Cross-Origin-Embedder-Policy': 'require-corp',
};

const MINILM = 'Xenova/all-MiniLM-L6-v2';
const MINILM_FILES = ['onnx/model_quantized.onnx', 'tokenizer.json', 'tokenizer_config.json'];

/** The entries that the race imports, and the files that those load. */
const PEER_FILES = /^ort\.(wasm|webgpu)\.min\.mjs$|^ort-wasm-simd-threaded(\.asyncify)?\.(mjs|wasm)$/;

/** @typedef {{ at: string, folder: string, only?: (file: string) => boolean }} Part `only` picks the files in use. */

/**
 * Downloads or makes whichever models are missing from the folder `models`, and lists the site's parts.
 * @param {{ models?: string, pkg?: string }} [folders]
 * @returns {Promise<Part[]>}
 */
export async function demoParts({ models = MODELS, pkg = inRoot('pkg') } = {}) {
  for (const file of MINILM_FILES) await hubFile(MINILM, file, models);
  const classifier = await makeClassifier(models);
  /** @param {string} name */
  const installed = (name) => inRoot('node_modules', name, 'dist');
  return [
    { at: '/', folder: inRoot('www') },
    { at: '/examples', folder: inRoot('examples') },
    { at: '/pkg', folder: pkg, only: (file) => /\.(js|wasm)$|^LICENSE/.test(file) },
    { at: '/tokenizers', folder: installed('@huggingface/tokenizers'), only: (file) => file.endsWith('.min.mjs') },
    { at: '/onnxruntime-web', folder: installed('onnxruntime-web'), only: (file) => PEER_FILES.test(file) },
    { at: '/models/minilm', folder: join(models, MINILM), only: (file) => MINILM_FILES.includes(file) },
    { at: '/models/resnet-18', folder: classifier, only: (file) => !file.startsWith('.') },
  ];
}

/** @param {Part[]} parts */
export const mountsOf = (parts) => Object.fromEntries(parts.map(({ at, folder }) => [at, folder]));

/**
 * Copies the site into `out`, over whatever is there.
 * @param {Part[]} parts
 * @param {string} out
 */
export function writeSite(parts, out) {
  for (const { at, folder, only = () => true } of parts) {
    for (const file of readdirSync(folder, { recursive: true, encoding: 'utf8' }).filter(only)) {
      if (!statSync(join(folder, file)).isFile()) continue;
      mkdirSync(dirname(join(out, at, file)), { recursive: true });
      copyFileSync(join(folder, file), join(out, at, file));
    }
  }
  // Netlify and Cloudflare Pages read this file. On a host that sends no such headers, the demo runs on one thread.
  const lines = Object.entries(HEADERS).map(([name, value]) => `  ${name}: ${value}\n`);
  writeFileSync(join(out, '_headers'), `/*\n${lines.join('')}`);
}
