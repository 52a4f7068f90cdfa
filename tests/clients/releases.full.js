// Each major release of transformers.js runs on Weft, by npm's alias alone: in a browser, and under Node.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { before, describe, test } from 'node:test';

import { MODELS } from '../../scripts/setup/hub.js';
import { viteBuild } from '../support/app.js';
import { cacheUrl, capture, inRoot, serve, useSite } from '../support/index.js';
import { installApp } from '../support/installs.js';
import { assertEmbedding, MINILM, SENTENCE } from '../support/minilm.js';

const { version } = JSON.parse(readFileSync(inRoot('package.json')));
const site = useSite({ headers: { 'access-control-allow-origin': '*' } });

function assertRan({ embedding, ...rest }) {
  assert.deepEqual(rest, { isFreed: true, runtime: version });
  assertEmbedding(embedding);
}

for (const release of [
  '@xenova/transformers@2.17.2',
  '@huggingface/transformers@3.8.1',
  '@huggingface/transformers@4.3.2',
]) {
  describe(release, () => {
    let folder;
    before(async () => {
      const sources = inRoot('tests', 'clients', 'embedding-app');
      folder = await installApp(sources, { transformers: `npm:${release}` }, ['onnxruntime-web', 'onnxruntime-node']);
    });

    test('in a browser, with no request to its CDN', async (t) => {
      await viteBuild(folder, 'dist');
      const [host, page] = [await serve({ mounts: { '/': folder } }), await site.open({ entry: null })];
      t.after(() => (host.close(), page.close()));
      const strays = [];
      await page.setRequestInterception(true);
      page.on('request', (request) => {
        if (request.url().startsWith('http://127.0.0.1:')) return request.continue();
        strays.push(request.url());
        return request.abort();
      });
      await page.goto(`${host.url}/dist/`);
      const remoteHost = site.url + cacheUrl(MODELS);
      const place = { remoteHost, remotePathTemplate: '{model}/', allowLocalModels: false, useBrowserCache: false };
      assertRan(await page.evaluate((...args) => globalThis.embed(...args), place, MINILM, SENTENCE));
      assert.deepEqual(strays, []);
    });

    // Under Node, version 2 imports a release of sharp whose binary is not on npm.
    if (release.startsWith('@xenova')) return;

    test('under Node, in the place of onnxruntime-node', async () => {
      const args = JSON.stringify([{ localModelPath: MODELS, allowRemoteModels: false }, MINILM, SENTENCE]);
      const program = `import { embed } from './main.js'; console.log(JSON.stringify(await embed(...${args})));`;
      const output = await capture(process.execPath, ['--input-type=module', '--eval', program], { cwd: folder });
      assertRan(JSON.parse(output));
    });
  });
}
