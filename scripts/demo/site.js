// What the demo site is made of. `npm start` serves these folders, and `npm run build:demo` copies them.
import { copyFileSync, mkdirSync, readdirSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

import { inRoot } from '../lib/paths.js';
import { say } from '../lib/process.js';
import { sendFile } from '../lib/server.js';
import { hubFile, MODELS } from '../setup/hub.js';
import { ALIASES, setUpTransformers, TRANSFORMERS } from '../setup/transformers.js';
import { makeClassifier } from './resnet.js';
import { CHAT_FILES, chatFolder, chatProgress, makeChatModel } from './smollm.js';

/** Cross-origin isolation, which threads need. Files of other origins still load where they allow CORS. */
const HEADERS = {
  'Cross-Origin-Opener-Policy': 'same-origin',
  'Cross-Origin-Embedder-Policy': 'require-corp',
};

const MINILM = 'Xenova/all-MiniLM-L6-v2';
const MINILM_FILES = ['onnx/model_quantized.onnx', 'tokenizer.json', 'tokenizer_config.json'];

/** The entries that the race imports, and the files that those load. */
const PEER_FILES = /^ort\.(wasm|webgpu)\.min\.mjs$|^ort-wasm-simd-threaded(\.asyncify)?\.(mjs|wasm)$/;

/** How long a request waits for a file that is being made, before it is told how far that is. */
const PROGRESS_INTERVAL_MS = 1000;

/**
 * @typedef {{ files: string[], make: () => Promise<unknown>, progress?: () => string }} Recipe
 *
 * @typedef {object} Part
 * @property {string} at
 * @property {string} folder
 * @property {(file: string) => boolean} [only] Picks the files in use.
 * @property {Recipe} [onDemand] Fills the folder, when one of its files is first asked for.
 */

/** @param {string} file */
const isVisible = (file) => !file.startsWith('.');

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
    { at: '/models/resnet-18', folder: classifier, only: isVisible },
    {
      at: '/transformers',
      folder: TRANSFORMERS,
      only: isVisible,
      onDemand: { files: Object.keys(ALIASES), make: setUpTransformers },
    },
    {
      at: '/models/smollm2',
      folder: chatFolder(models),
      only: isVisible,
      onDemand: { files: CHAT_FILES, make: () => makeChatModel(models), progress: () => chatProgress(models) },
    },
  ];
}

/**
 * Slow work is reported with status 202, since a browser would give up on a silent request. The page asks again.
 * @param {Part} part
 * @returns {[string, import('../lib/server.js').Route][]}
 */
function routesOf({ at, folder, onDemand }) {
  if (!onDemand) return [];
  const { files, make, progress } = onDemand;
  /** @type {Promise<unknown> | undefined} */
  let making;
  return files.map((file) => [
    `${at}/${file}`,
    async (_, response) => {
      making ??= make();
      const slow = progress ? [sleep(PROGRESS_INTERVAL_MS, false, { ref: false })] : [];
      const isReady = await Promise.race([making.then(() => true), ...slow]).catch((error) => {
        making = undefined;
        say(`Failed: ${error.message}`);
        throw error;
      });
      if (isReady) await sendFile(join(folder, file), response);
      else response.writeHead(202, { 'content-type': 'text/plain', 'cache-control': 'no-store' }).end(progress?.());
    },
  ]);
}

/**
 * The server's options for these parts.
 * @param {Part[]} parts
 */
export const servingOf = (parts) => ({
  mounts: Object.fromEntries(parts.map(({ at, folder }) => [at, folder])),
  routes: Object.fromEntries(parts.flatMap(routesOf)),
  headers: { ...HEADERS, 'cache-control': 'no-cache' },
});

/**
 * Copies the site into `out`, over whatever is there.
 * @param {Part[]} parts
 * @param {string} out
 */
export async function writeSite(parts, out) {
  for (const { at, folder, only = () => true, onDemand } of parts) {
    await onDemand?.make();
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
