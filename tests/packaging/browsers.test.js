// The packed tarball loads with no configuration, whatever bundles it or serves it, in Chromium and in Firefox.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { after, before, describe, test } from 'node:test';

import { viteBuild, viteDev, webpackBuild } from '../support/app.js';
import { isFull, ISOLATION, serve } from '../support/index.js';
import { createPackagingApp, RESULT } from './fixture.js';
import { VISITORS } from './visitors.js';

const { folder } = await createPackagingApp();
const buildWarnings = { vite: await viteBuild(folder, 'vite'), webpack: await webpackBuild(folder, 'webpack') };

const cdn = await serve({
  mounts: { '/npm/weft-onnx@1': join(folder, 'node_modules', 'weft-onnx') },
  headers: { 'access-control-allow-origin': '*', 'cross-origin-resource-policy': 'cross-origin' },
});
after(() => cdn.close());
const cdnPage = `<!doctype html><meta charset="utf-8">
  <script src="${cdn.url}/npm/weft-onnx@1/weft.global.js"></script><script type="module" src="cdn.js"></script>`;

/** Serves the app in every way. An environment is a title, a page, and that page's functions that run the model. */
async function startServers(headers) {
  const host = await serve({
    mounts: { '/': folder },
    routes: { '/cdn.html': (_, response) => response.writeHead(200, { 'content-type': 'text/html' }).end(cdnPage) },
    headers,
  });
  const strictHost = await serve({
    mounts: { '/': folder },
    headers: { ...headers, 'content-security-policy': "script-src 'self' 'wasm-unsafe-eval'" },
  });
  const devServer = await viteDev((await createPackagingApp()).folder, { headers });
  // Up to version 7, the dev server moves a dependency's script away from its wasm.
  const olderDevServer = await viteDev((await createPackagingApp()).folder, { headers, release: 'vite-7' });
  const environments = [
    ['Vite dev server', devServer.url, ['inPage', 'inWorker']],
    ['Vite 7 dev server', olderDevServer.url, ['inPage', 'inWorker']],
    ['Vite build', `${host.url}/vite/`, ['inPage', 'inWorker']],
    ['webpack', `${host.url}/webpack/`, ['inPage', 'inWorker']],
    ['bare module', `${host.url}/bare.html`, ['inPage', 'inWorker']],
    ['another origin', `${host.url}/cdn.html`, ['inPage', 'asModule', 'inWorker']],
    ['strict policy, bare module', `${strictHost.url}/bare.html`, ['inPage', 'inWorker']],
    ['strict policy, Vite build', `${strictHost.url}/vite/`, ['inPage']],
    ['strict policy, webpack', `${strictHost.url}/webpack/`, ['inPage']],
  ];
  return { environments, host, devServer, servers: [host, strictHost, devServer, olderDevServer] };
}

/** `npm test` tries the rest only in Chromium. */
const IN_EVERY_BROWSER = ['another origin', 'strict policy, bare module', 'strict policy, Vite build'];

const [plain, isolated] = [await startServers({}), await startServers(ISOLATION)];
after(() => Promise.all([...plain.servers, ...isolated.servers].map((server) => server.close())));

for (const [name, start] of Object.entries(VISITORS)) {
  describe(name, () => {
    let browser;
    before(async () => (browser = await start()));
    after(() => browser.close());
    const runIn = (url, way, options) => browser.visit(url, way, options);

    for (const [index, [title, url, ways]] of plain.environments.entries()) {
      if (!isFull && !/chrom/i.test(name) && !IN_EVERY_BROWSER.includes(title)) continue;
      for (const way of ways) {
        for (const proxy of way.endsWith('Worker') ? [false] : [false, true]) {
          test(`${title}: ${way}${proxy ? ', with proxy' : ''}`, async () => {
            assert.deepEqual(await runIn(url, way, { proxy }), { result: RESULT, workers: Number(proxy) });
          });
          test(`${title}: ${way}${proxy ? ', with proxy' : ''}, on two threads`, async () => {
            const [, isolatedUrl] = isolated.environments[index];
            assert.deepEqual(await runIn(isolatedUrl, way, { proxy, numThreads: 2 }), { threads: 2 });
          });
        }
      }
    }

    test('a service worker, which cannot start workers, runs whatever proxy and numThreads say', async () => {
      const inServiceWorker = ({ host }, options) => runIn(`${host.url}/bare.html`, 'inServiceWorker', options);
      assert.deepEqual(await inServiceWorker(plain, { proxy: false }), { result: RESULT, workers: 0 });
      assert.deepEqual(await inServiceWorker(plain, { proxy: true }), { result: RESULT, workers: 0 });
      assert.deepEqual(await inServiceWorker(isolated, { numThreads: 2 }), { threads: 1 });
    });
  });
}

test('the bundlers give no warnings', () => {
  assert.deepEqual({ ...buildWarnings, dev: plain.devServer.warnings }, { vite: [], webpack: [], dev: [] });
});
