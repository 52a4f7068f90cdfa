// Resuming a cut download, the caller's `fetch`, and signed links.
import assert from 'node:assert/strict';
import { test } from 'node:test';

import { bytesOf, startHost, usePages } from './support.js';

/* global tools */

const inPage = usePages();
const [WHOLE, OTHER, WEIGHTS] = ['whole-1.onnx', 'whole-2.onnx', 'weights-1.bin'].map(bytesOf);
const whole = () => ({ '/model.onnx': WHOLE });
const split = () => ({ '/model.onnx': bytesOf('split-1.onnx'), '/weights.bin': WEIGHTS });
const load = ({ url }, path = '/model.onnx') => inPage((url) => tools.places(url), url + path);
const refusal = ({ url }) => inPage((url) => tools.failure(tools.places(url)), `${url}/model.onnx`);
const cutOnce = (then) => (_, host) => (host.asked.length === 1 ? { cutAt: 0.9 } : then?.(host));

/** Loads the model. Gives the result, and how much the page had when the download was first cut. */
const loadWatched = (host) =>
  inPage(async (url) => {
    const seen = [];
    let held;
    const fetchNoting = (url, init) => ((held ??= init.headers?.Range && seen.at(-1).loaded), fetch(url, init));
    const places = await tools.places(url, { fetch: fetchNoting, onProgress: (progress) => seen.push(progress) });
    return {
      places,
      held,
      last: seen.at(-1),
      isSteady: seen.every((now, at) => !at || now.loaded >= seen[at - 1].loaded),
    };
  }, `${host.url}/model.onnx`);

test('a download that is cut at 90% fetches only the rest, and its progress never goes back', async (t) => {
  const host = await startHost(t, whole(), cutOnce());
  const { held, ...seen } = await loadWatched(host);
  assert.deepEqual(seen, { places: 1, last: { loaded: WHOLE.length, total: WHOLE.length }, isSteady: true });
  assert.deepEqual(host.asked, ['/model.onnx', `/model.onnx bytes=${held}-`]);
  assert.equal(host.sent, Math.floor(0.9 * WHOLE.length) + WHOLE.length - held);
});

test('external data goes on after several cuts and a busy server', async (t) => {
  const plans = [{}, { cutAt: 0.3 }, { status: 503 }, { cutAt: 0.6 }];
  const host = await startHost(t, split(), () => plans.shift());
  assert.equal(await load(host), 1);
  const kinds = host.asked.map((line) => line.replace(/=\d+-/, ''));
  assert.deepEqual(kinds, ['/model.onnx', '/weights.bin', ...Array(3).fill('/weights.bin bytes')]);
});

test('a server that ignores the range, or whose file has changed, starts again cleanly', async (t) => {
  assert.equal(
    await load(
      await startHost(
        t,
        whole(),
        cutOnce(() => ({ ignoresRange: true })),
      ),
    ),
    1,
  );
  const change = ({ files }) => void (files['/model.onnx'] = OTHER);
  assert.equal(await load(await startHost(t, whole(), cutOnce(change))), 2);
});

test('a server that does not allow If-Range is still resumed, and a change is still seen', async (t) => {
  const strict = { 'access-control-allow-headers': 'authorization' };
  const host = await startHost(t, whole(), cutOnce(), strict);
  assert.equal(await load(host), 1);
  assert.match(host.asked.at(-1), /bytes=/);
  const change = ({ files }) => void (files['/model.onnx'] = OTHER);
  assert.equal(await load(await startHost(t, whole(), cutOnce(change), strict)), 2);
});

test('a cut that lasts is reported as a cut, and a missing file as missing', async (t) => {
  const cutWeights = ({ url }) => (url === '/weights.bin' ? { cutAt: 0.5, ignoresRange: true } : {});
  const message = await refusal(await startHost(t, split(), cutWeights));
  assert.match(message, new RegExp(`"weights.bin" is incomplete.*cut after \\d+ of ${WEIGHTS.length} bytes`));
  assert.match(
    await refusal(
      await startHost(
        t,
        whole(),
        cutOnce(() => ({ status: 403 })),
      ),
    ),
    /cut after.*status 403/,
  );
  const lacking = await startHost(t, split(), ({ url }) => (url === '/weights.bin' ? { status: 404 } : {}));
  assert.match(await refusal(lacking), /"weights.bin" is missing.*status 404/);
  assert.equal(lacking.asked.length, 2);
});

test('a load can be cancelled while it waits to resume', async (t) => {
  const host = await startHost(
    t,
    whole(),
    cutOnce(() => ({ status: 503 })),
  );
  const message = await inPage((url) => {
    const controller = new AbortController();
    const giveUp = (url, init) => fetch(url, init).finally(() => init.headers && controller.abort(new Error('enough')));
    return tools.failure(tools.places(url, { signal: controller.signal, fetch: giveUp }));
  }, `${host.url}/model.onnx`);
  assert.deepEqual([message, host.asked.length], ['enough', 2]);
});

for (const proxy of [false, true]) {
  test(`the caller's fetch makes every request of the model's, with proxy ${proxy}`, async (t) => {
    const plans = [{}, { cutAt: 0.5 }];
    const host = await startHost(t, split(), ({ headers }) =>
      headers.authorization ? plans.shift() : { status: 401 },
    );
    const seen = await inPage(
      async (url, proxy) => {
        ort.env.wasm.proxy = proxy;
        const asked = [];
        const withToken = (url, init) => {
          asked.push(new URL(url).pathname);
          return fetch(url, { ...init, headers: { ...init.headers, authorization: 'a token' } });
        };
        return [await tools.places(url, { fetch: withToken }), asked];
      },
      `${host.url}/model.onnx`,
      proxy,
    );
    assert.deepEqual(seen, [1, ['/model.onnx', '/weights.bin', '/weights.bin']]);
  });
}

test("external data that is refused is asked for again with the link's query", async (t) => {
  const host = await startHost(t, split(), ({ url }) => (url.endsWith('?key=a%2Fb') ? {} : { status: 403 }));
  assert.equal(await load(host, '/model.onnx?key=a%2Fb'), 1);
  assert.deepEqual(host.asked, ['/model.onnx?key=a%2Fb', '/weights.bin', '/weights.bin?key=a%2Fb']);
});

test('a wrong cache or fetch option is named', async () => {
  const messages = await inPage(() =>
    Promise.all([{ cache: 1 }, { cache: '' }, { fetch: 'x' }].map((bad) => tools.failure(tools.places('a', bad)))),
  );
  assert.deepEqual(
    messages.map((message) => /^(\w+) must be/.exec(message)?.[1]),
    ['cache', 'cache', 'fetch'],
  );
});
