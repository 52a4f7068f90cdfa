import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { after, describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { gzipSync } from 'node:zlib';

import { serve } from '../support/index.js';
import { bytesOf, FIXTURES, load, ort, pathOf, row } from './support.js';

const { create } = ort.InferenceSession;
const MODEL = bytesOf('affine');
const WEIGHTS = new Uint8Array(readFileSync(join(FIXTURES, 'outside.bin')));

/** Sends the first 50 bytes, and leaves the rest to the test. */
let halfSent;
const server = await serve({
  mounts: { '/': FIXTURES },
  routes: {
    '/halves': (_, response) =>
      (halfSent = response.writeHead(200, { 'content-length': MODEL.length })).write(MODEL.slice(0, 50)),
    '/zipped': (_, response) => response.setHeader('content-encoding', 'gzip').end(gzipSync(MODEL)),
  },
});
after(() => server.close());

async function assertAffine(creating) {
  assert.deepEqual([...(await (await creating).run(row())).sum.data], [2, 0, 6]);
}

describe('sources', () => {
  const padded = Uint8Array.of(7, 7, ...MODEL, 7);
  const url = `${server.url}/affine.onnx`;
  const SOURCES = {
    'a path': () => create(pathOf('affine')),
    'a file URL': () => create(pathToFileURL(pathOf('affine'))),
    'a URL string': () => create(url),
    'a URL': () => create(new URL(url)),
    'a data URL': () => create(`data:application/octet-stream;base64,${Buffer.from(MODEL).toString('base64')}`),
    'a Blob': () => create(new Blob([MODEL])),
    'a Response': async () => create(await fetch(url)),
    'a view': () => create(padded.subarray(2, -1)),
    'an ArrayBuffer': () => create(MODEL.buffer, {}),
    'an offset': () => create(padded.slice(0, -1).buffer, 2),
    'an offset and a length': () => create(padded.buffer, 2, MODEL.length, {}),
  };
  for (const [name, source] of Object.entries(SOURCES)) test(name, () => assertAffine(source()));

  test("the caller's bytes are unchanged, and not needed afterwards", async () => {
    const bytes = MODEL.slice();
    const session = await create(bytes);
    assert.deepEqual(bytes, MODEL);
    bytes.fill(0);
    await assertAffine(session);
  });

  test('a session keeps neither its model nor its external data alive', async () => {
    setFlagsFromString('--expose-gc');
    const files = [];
    const watched = (bytes) => (files.push(new WeakRef(bytes.buffer)), bytes);
    const session = await create(watched(bytesOf('external/beside')), {
      externalData: [{ path: 'weights.bin', data: watched(WEIGHTS.slice()) }],
    });
    await sleep(0);
    runInNewContext('gc')();
    assert.ok(files.every((file) => file.deref() === undefined));
    await assertAffine(session);
  });

  test('a source that fails is named', async () => {
    await assert.rejects(create(`${server.url}/absent.onnx`), /absent\.onnx": status 404/);
    await assert.rejects(create(await fetch(`${server.url}/absent.onnx`)), /absent\.onnx": status 404/);
    await assert.rejects(load('absent'), /absent\.onnx.*ENOENT/);
    await assert.rejects(create(new Uint8Array(0)), /empty/);
    await assert.rejects(create(42), /The model must be a URL.*but is 42/);
    await assert.rejects(create(MODEL, 'fast'), /options must be an object, but is "fast"/);
    await assert.rejects(create(MODEL.buffer, -1), /byteOffset must be an integer from 0 to \d+, but is -1/);
    await assert.rejects(create(MODEL.buffer, 1, MODEL.length), /byteLength must be/);
  });
});

describe('progress and cancelling', () => {
  test('progress is reported as the bytes arrive', async () => {
    const seen = [];
    const onProgress = (progress) => seen.push(progress) === 1 && halfSent.end(MODEL.slice(50));
    await assertAffine(create(`${server.url}/halves`, { onProgress }));
    assert.deepEqual(
      seen,
      [50, MODEL.length].map((loaded) => ({ loaded, total: MODEL.length })),
    );
  });

  test('a compressed file has no total until its end', async () => {
    const seen = [];
    await assertAffine(create(`${server.url}/zipped`, { onProgress: (progress) => seen.push(progress) }));
    assert.deepEqual(seen.pop(), { loaded: MODEL.length, total: MODEL.length });
    assert.ok(seen.length > 0 && seen.every(({ total }) => total === undefined));
  });

  test('external data adds to the count', async () => {
    let last;
    await create(`${server.url}/external/beside.onnx`, { onProgress: (progress) => (last = progress) });
    const size = bytesOf('external/beside').length + WEIGHTS.length;
    assert.deepEqual(last, { loaded: size, total: size });
  });

  test('aborting rejects with the reason, and closes the download', async () => {
    const [controller, reason] = [new AbortController(), new Error('changed my mind')];
    let closing;
    const onProgress = () => {
      closing = once(halfSent, 'close');
      controller.abort(reason);
    };
    await assert.rejects(create(`${server.url}/halves`, { signal: controller.signal, onProgress }), reason);
    await closing;
    await assert.rejects(create(MODEL, { signal: controller.signal }), reason);
  });

  test('wrong values are named', async () => {
    await assert.rejects(create(MODEL, { signal: {} }), /signal must be an AbortSignal/);
    await assert.rejects(create(MODEL, { onProgress: 1 }), /onProgress must be a function/);
  });
});

describe('external data', () => {
  const places = { path: pathOf, URL: (model) => `${server.url}/${model}.onnx?download=1` };
  for (const [kind, addressOf] of Object.entries(places)) {
    test(`is found beside the model's ${kind}, whatever its name`, async () => {
      await assertAffine(create(addressOf('external/beside')));
      await assertAffine(create(addressOf('external/nested')));
      await assert.rejects(create(addressOf('external/lost')), /"lost\.bin".*(404|ENOENT)/);
    });

    test(`is read outside the folder of the model's ${kind} only when listed`, async () => {
      server.requests.length = 0;
      for (const [model, path] of [
        ['climbing', '../outside.bin'],
        ['absolute', '/outside.bin'],
      ]) {
        await assert.rejects(create(addressOf(`external/${model}`)), /outside\.bin" is outside the model's folder/);
        await assertAffine(create(addressOf(`external/${model}`), { externalData: [{ path, data: WEIGHTS }] }));
      }
      assert.ok(!server.requests.includes('/outside.bin'));
    });
  }

  test('is found beside a Response', async () => assertAffine(create(await fetch(places.URL('external/beside')))));

  test('can be listed as a path, bytes, a Blob or a URL', async () => {
    const url = `${server.url}/external/weights.bin`;
    const data = [WEIGHTS, WEIGHTS.buffer, new Blob([WEIGHTS]), url, new URL(url)];
    const entries = [
      url,
      join(FIXTURES, 'external/weights.bin'),
      ...data.map((data) => ({ path: './weights.bin', data })),
    ];
    for (const entry of entries) await assertAffine(create(bytesOf('external/beside'), { externalData: [entry] }));
  });

  test('that is missing, short or wrongly listed is named', async () => {
    const withData = (externalData) => create(bytesOf('external/beside'), { externalData });
    await assert.rejects(withData(undefined), /"weights\.bin".*externalData/);
    await assert.rejects(withData([{ path: 'weights.bin', data: WEIGHTS.slice(4) }]), /bias|weights\.bin/);
    await assert.rejects(withData(['a/weights.bin', 'b/weights.bin']), /Several entries/);
    await assert.rejects(withData('weights.bin'), /externalData must be an array/);
    await assert.rejects(withData([{ path: 'weights.bin' }]), /externalData\[0\]\.data must be bytes/);
  });
});
