// The packed tarball loads with no configuration, whatever bundles it or serves it, in Chromium and in Firefox.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { after, before, describe, test } from 'node:test';

import { viteBuild, viteDev, webpackBuild } from '../support/app.js';
import { launch, serve } from '../support/index.js';
import { createPackagingApp, RESULT } from './fixture.js';

const { folder } = await createPackagingApp();
const buildWarnings = { vite: await viteBuild(folder, 'vite'), webpack: await webpackBuild(folder, 'webpack') };

const cdn = await serve({
  mounts: { '/npm/weft-onnx@1': join(folder, 'node_modules', 'weft-onnx') },
  headers: { 'access-control-allow-origin': '*' },
});
const cdnPage = `<!doctype html><meta charset="utf-8">
  <script src="${cdn.url}/npm/weft-onnx@1/weft.global.js"></script><script type="module" src="cdn.js"></script>`;
const host = await serve({
  mounts: { '/': folder },
  routes: { '/cdn.html': (_, response) => response.writeHead(200, { 'content-type': 'text/html' }).end(cdnPage) },
});
const strictHost = await serve({
  mounts: { '/': folder },
  headers: { 'content-security-policy': "script-src 'self' 'wasm-unsafe-eval'" },
});
const devServer = await viteDev(folder);
// Up to version 7, the dev server moves a dependency's script away from its wasm.
const olderDevServer = await viteDev((await createPackagingApp()).folder, { release: 'vite-7' });
after(() => Promise.all([cdn, host, strictHost, devServer, olderDevServer].map((server) => server.close())));

/** A title, a page, and the global functions of that page that run the model. */
const ENVIRONMENTS = [
  ['Vite dev server', devServer.url, ['inPage', 'inWorker']],
  ['Vite 7 dev server', olderDevServer.url, ['inPage', 'inWorker']],
  ['Vite build', `${host.url}/vite/`, ['inPage', 'inWorker']],
  ['webpack', `${host.url}/webpack/`, ['inPage', 'inWorker']],
  ['bare module', `${host.url}/bare.html`, ['inPage', 'inWorker', 'inServiceWorker']],
  ['another origin', `${host.url}/cdn.html`, ['inPage', 'asModule', 'inWorker']],
  ['strict policy, bare module', `${strictHost.url}/bare.html`, ['inPage', 'inWorker']],
  ['strict policy, Vite build', `${strictHost.url}/vite/`, ['inPage']],
  ['strict policy, webpack', `${strictHost.url}/webpack/`, ['inPage']],
];

for (const name of ['chromium', 'firefox']) {
  describe(name, () => {
    let browser;
    before(async () => (browser = await launch(name)));
    after(() => browser.close());

    async function runIn(url, way, options) {
      const page = await browser.newPage();
      try {
        await page.goto(url, { timeout: 0 });
        return await page.evaluate((way, options) => globalThis[way](options), way, options);
      } finally {
        await page.close();
      }
    }

    for (const [title, url, ways] of ENVIRONMENTS) {
      for (const way of ways) {
        test(`${title}: ${way}`, async () => {
          assert.deepEqual(await runIn(url, way, { proxy: false }), { result: RESULT, workers: 0 });
        });
        if (way.endsWith('Worker')) continue;
        test(`${title}: ${way}, with proxy`, async () => {
          assert.deepEqual(await runIn(url, way, { proxy: true }), { result: RESULT, workers: 1 });
        });
      }
    }

    test('a service worker, which cannot start workers, runs even with proxy set', async () => {
      const outcome = await runIn(`${host.url}/bare.html`, 'inServiceWorker', { proxy: true });
      assert.deepEqual(outcome, { result: RESULT, workers: 0 });
    });
  });
}

test('the bundlers give no warnings', () => {
  assert.deepEqual({ ...buildWarnings, dev: devServer.warnings }, { vite: [], webpack: [], dev: [] });
});
