// Safari's engine, as WebKitGTK. It has shared memory only if JSC_useSharedArrayBuffer says so, isolated or not.
import assert from 'node:assert/strict';
import { basename } from 'node:path';
import { describe, test } from 'node:test';

import { CACHE, cacheUrl, inRoot, ISOLATION, PACKAGE, serve } from '../support/index.js';
import { assertRight, models, operators, PRODUCTS, products } from './support.js';
import { lacksWebkit, openInWebkit } from './webkit.js';

/* global platform */

async function open(t, env) {
  const server = await serve({
    mounts: { '/pkg': PACKAGE, '/tests': inRoot('tests'), '/cache': CACHE },
    routes: {
      '/blank': (_, response) => response.writeHead(200, { 'content-type': 'text/html' }).end('<!doctype html>'),
    },
    headers: ISOLATION,
  });
  t.after(server.close);
  const inPage = await openInWebkit(t, `${server.url}/blank`, env);
  await inPage(async () => {
    globalThis.ort = await import('/pkg/index.js');
    globalThis.platform = await import('/tests/platforms/page.js');
    ort.env.wasm.numThreads = 2;
  });
  const model = `${cacheUrl(await models())}/square.onnx`;
  return {
    inPage,
    countThreads: (size) => inPage((...args) => platform.countThreads(...args), model, size),
    runCases: (folder, variants) => inPage((...args) => platform.runCases(...args), cacheUrl(folder), variants),
    binaries: () => server.requests.filter((path) => path.endsWith('.wasm')).map((path) => basename(path)),
  };
}

describe('WebKit', { skip: lacksWebkit }, () => {
  test('an isolated page without shared memory gets the build without threads, and says so', async (t) => {
    const { inPage, countThreads, binaries } = await open(t, { JSC_useSharedArrayBuffer: '0' });
    assert.deepEqual(await inPage(() => [crossOriginIsolated, typeof SharedArrayBuffer]), [true, 'undefined']);
    assert.equal(await countThreads(200), 1);
    assert.equal(await inPage(() => ort.env.wasm.numThreads), 1);
    assert.match(binaries().join(), /^weft-(simd|relaxed)\.base\.wasm$/);
  });

  test('with shared memory a helper works, also after the memory has grown', async (t) => {
    const { countThreads, binaries } = await open(t, { JSC_useSharedArrayBuffer: '1' });
    assert.deepEqual([await countThreads(200), await countThreads(900)], [2, 2]);
    assert.match(binaries().join(), /^weft-(simd|relaxed)-threads\.base\.wasm$/);
  });

  test('products are exact, and the operator cases are right', async (t) => {
    const { runCases } = await open(t, { JSC_useSharedArrayBuffer: '1' });
    assertRight(await runCases(await products(), PRODUCTS), 50);
    assertRight(await runCases(await operators(), ['declared']), 2000);
  });
});
