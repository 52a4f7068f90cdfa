// The option `cache`. Each visit is a new page.
import assert from 'node:assert/strict';
import { test } from 'node:test';

import { bytesOf, FIXTURES, startHost, usePages } from './support.js';

/* global tools */

const split = (places = 1) => ({
  '/model.onnx': bytesOf(`split-${places}.onnx`),
  '/weights.bin': bytesOf(`weights-${places}.bin`),
});

for (const browser of ['chromium', 'firefox']) {
  const inPage = usePages({ browser });
  test(`in ${browser}, a second visit fetches no model byte, though each redirect is signed anew`, async (t) => {
    const files = {
      ...split(),
      '/store/model.onnx': split()['/model.onnx'],
      '/store/weights.bin': split()['/weights.bin'],
    };
    const redirect = ({ url }, { asked }) =>
      url.startsWith('/store') ? {} : { status: 302, headers: { location: `/store${url}?key=${asked.length}` } };
    const host = await startHost(t, files, redirect);
    const visit = () =>
      inPage(async (url) => {
        let last;
        const places = await tools.places(url, { cache: true, onProgress: (progress) => (last = progress) });
        return { places, last, cached: await tools.cached() };
      }, `${host.url}/model.onnx`);
    const size = files['/model.onnx'].length + files['/weights.bin'].length;
    const expected = { places: 1, last: { loaded: size, total: size }, cached: ['/model.onnx', '/weights.bin'] };
    assert.deepEqual([await visit(), host.sent], [expected, size]);
    assert.deepEqual([await visit(), host.asked.length], [expected, 4]);
    host.close();
    assert.deepEqual(await visit(), expected);
  });
}

const inPage = usePages();
const visit = (host, cache, path = '/model.onnx') =>
  inPage((url, cache) => tools.places(url, { cache }).catch(String), host.url + path, cache);
const cached = (name) => inPage((name) => tools.cached(name), name);

test('without the option nothing is stored', async (t) => {
  assert.equal(await visit(await startHost(t, split())), 1);
  assert.deepEqual(await inPage(() => caches.keys()), []);
});

test('a cut download, a refusal and an error page are never served later', async (t) => {
  const host = await startHost(t, split());
  const weights = (plan) => (request, host) => (request.url === '/weights.bin' ? plan(request, host) : {});
  host.plan = weights(({ headers }, { asked }) =>
    headers.range || asked.length > 2 ? { status: 403 } : { cutAt: 0.9 },
  );
  assert.match(await visit(host, 'faults'), /was cut/);
  assert.deepEqual(await cached('faults'), ['/model.onnx']);
  host.plan = () => {};
  host.files['/weights.bin'] = Buffer.from('<!doctype html><title>Sign in to the network</title>');
  assert.match(await visit(host, 'faults'), /weights\.bin/);
  assert.deepEqual(await cached('faults'), []);
  host.files = split();
  assert.equal(await visit(host, 'faults'), 1);
});

test("a new query renews a model with its weights, and so does deleting the model's entry alone", async (t) => {
  const host = await startHost(t, split());
  assert.equal(await visit(host, 'versions'), 1);
  host.files = split(2);
  assert.deepEqual([await visit(host, 'versions'), await visit(host, 'versions', '/model.onnx?v=2')], [1, 2]);
  await inPage(async (url) => (await caches.open('versions')).delete(url), `${host.url}/model.onnx`);
  assert.equal(await visit(host, 'versions'), 2);
});

test('a full or missing store costs a warning', async () => {
  const seen = await inPage(async (url) => {
    const lines = tools.watchConsole();
    Cache.prototype.put = () => Promise.reject(new DOMException('Quota exceeded.', 'QuotaExceededError'));
    const full = await tools.places(url, { cache: 'full' });
    Object.defineProperty(globalThis, 'caches', { value: undefined });
    return { results: [full, await tools.places(url, { cache: 'missing' })], lines };
  }, `${FIXTURES}/whole-1.onnx`);
  assert.deepEqual([seen.results, seen.lines.length], [[1, 1], 2]);
  assert.match(seen.lines[0], /^warn.*not cached: Quota exceeded/);
  assert.match(seen.lines[1], /^warn.*not cached: there is no Cache Storage/);
});

// What a release has stored must open in every later one, so these entries are written out by hand.
test("entries of format 1 and the app's own are read; short ones and those of a later format are not", async (t) => {
  const host = await startHost(t, { '/model.onnx': bytesOf('whole-1.onnx') });
  const results = await inPage(
    async (url, fixture) => {
      const bytes = await (await fetch(fixture)).arrayBuffer();
      const stored = { 'weft-format': '1', 'weft-download': `k3x9 ${url}`, 'content-length': bytes.byteLength };
      const entries = [
        [bytes, stored],
        [bytes, {}],
        [bytes.slice(0, -9), stored],
        [bytes, { 'weft-format': '2' }],
      ];
      const results = [];
      for (const [body, headers] of entries) {
        await (await caches.open('weft-onnx-1')).put(url, new Response(body, { headers }));
        results.push(await tools.places(url, { cache: true }));
      }
      return results;
    },
    `${host.url}/model.onnx`,
    `${FIXTURES}/whole-2.onnx`,
  );
  assert.deepEqual(results, [2, 2, 1, 1]);
});
