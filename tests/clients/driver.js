// Builds the app of real clients on both runtimes and calls it, for the tests and the benchmark.
import { cpSync } from 'node:fs';
import { join } from 'node:path';

import { inRoot } from '../../scripts/lib/paths.js';
import { cacheUrl } from '../../scripts/lib/site.js';
import { hubFile, MODELS } from '../../scripts/setup/hub.js';
import { SMOLLM, smollm } from '../models/catalog.js';
import { createApp, viteBuild } from '../support/app.js';

export const ALIAS = { 'onnxruntime-web': 'weft-onnx' };

/** Apps that use vad-web point it at onnxruntime-web's files, and keep that setting when they move. */
export const PEER_FILES = '/peer/';

/**
 * Gives the app's folder, which has a build on Weft in `vite/` and one on onnxruntime-web in `on-peer/`.
 * @param {Record<string, string>} [peerAlias]
 */
export async function buildClientApp(peerAlias) {
  const { folder } = await createApp(inRoot('tests', 'clients', 'app'), { withClients: true });
  await viteBuild(folder, 'on-peer', { alias: peerAlias });
  await viteBuild(folder, 'vite', { alias: ALIAS });
  return folder;
}

/** Puts our four-bit SmolLM2 where transformers.js looks for one, and gives the repository's name. */
export async function languageModel() {
  for (const name of ['generation_config', 'tokenizer', 'tokenizer_config']) await hubFile(SMOLLM, `${name}.json`);
  cpSync(await smollm(), join(MODELS, SMOLLM, 'onnx', 'model_q4.onnx'));
  return SMOLLM;
}

/** Fetches what transformers.js needs of Whisper tiny, and gives the repository's name. */
export async function speechModel() {
  const repository = 'Xenova/whisper-tiny.en';
  const settings = ['config', 'generation_config', 'preprocessor_config', 'tokenizer', 'tokenizer_config'];
  for (const name of settings) await hubFile(repository, `${name}.json`);
  const models = ['encoder_model', 'decoder_model_merged_quantized'];
  for (const name of models) await hubFile(repository, `onnx/${name}.onnx`);
  return repository;
}

/**
 * Calls a method of the app in a new page, and gives its result and every URL that the page asked for.
 * @param {Awaited<ReturnType<typeof import('../../scripts/lib/site.js').startSite>>} site
 * @param {string} address
 * @param {{ wasmPaths?: string, numThreads?: number }} settings
 * @param {string} method
 * @param {unknown[]} args
 */
export async function callApp(site, address, settings, method, args) {
  const page = await site.open({ entry: null });
  try {
    /** @type {string[]} */
    const urls = [];
    page.on('request', (request) => urls.push(request.url()));
    await page.goto(new URL(address, site.url).href);
    /** @type {(method: string, args: unknown[]) => Promise<any>} */
    const call = (method, args) =>
      page.evaluate((name, args) => Reflect.get(globalThis, 'app')[name](...args), method, args);
    await call('configure', [{ hub: site.url + cacheUrl(MODELS), ...settings }]);
    return { result: await call(method, args), urls };
  } finally {
    await page.close();
  }
}
