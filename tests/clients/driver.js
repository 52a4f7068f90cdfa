// Builds the app of real clients on both runtimes and calls it, for the tests and the benchmark.
import { cpSync } from 'node:fs';
import { join } from 'node:path';

import { MODELS } from '../../scripts/setup/hub.js';
import { SMOLLM, smollm } from '../models/catalog.js';
import { createApp, viteBuild } from '../support/app.js';
import { cacheUrl, hubFile, inRoot } from '../support/index.js';

export const ALIAS = { 'onnxruntime-web': 'weft-onnx' };

/** Apps that use vad-web point it at onnxruntime-web's files, and keep that setting when they move. */
export const PEER_FILES = '/peer/';

/** Gives the app's folder, which has a build on Weft in `vite/` and one on onnxruntime-web in `on-peer/`. */
export async function buildClientApp() {
  const { folder } = await createApp(inRoot('tests', 'clients', 'app'), { withClients: true });
  await viteBuild(folder, 'on-peer');
  await viteBuild(folder, 'vite', { alias: ALIAS });
  return folder;
}

/** Puts our four-bit SmolLM2 where transformers.js looks for one, and gives the repository's name. */
export async function languageModel() {
  for (const name of ['generation_config', 'tokenizer', 'tokenizer_config']) await hubFile(SMOLLM, `${name}.json`);
  cpSync(await smollm(), join(MODELS, SMOLLM, 'onnx', 'model_q4.onnx'));
  return SMOLLM;
}

/** Calls a method of the app in a new page, and gives its result and every URL that the page asked for. */
export async function callApp(site, address, settings, method, args) {
  const page = await site.open({ entry: null });
  try {
    const urls = [];
    page.on('request', (request) => urls.push(request.url()));
    await page.goto(new URL(address, site.url).href);
    const hub = site.url + cacheUrl(MODELS);
    await page.evaluate((settings) => globalThis.app.configure(settings), { hub, ...settings });
    return { result: await page.evaluate((method, args) => globalThis.app[method](...args), method, args), urls };
  } finally {
    await page.close();
  }
}
