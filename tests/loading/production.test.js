// A model's metadata, the memory in use, and giving it all back.
import assert from 'node:assert/strict';
import { test } from 'node:test';

import { ISOLATION } from '../support/index.js';
import { FIXTURES, usePages } from './support.js';

/* global tools */

const inPage = usePages({ headers: ISOLATION });
const WEIGHT_BYTES = 4 * 3072 * 3072;

test('a .ort file has the same metadata as its .onnx', async () => {
  const [plain, converted] = await inPage(async (url) => {
    const read = async (ending) => {
      const { customMetadata, producerName, description, version } = (await ort.InferenceSession.create(url + ending))
        .modelMetadata;
      return [customMetadata.names, producerName, description, version];
    };
    return [await read('.onnx'), await read('.ort')];
  }, `${FIXTURES}/labelled`);
  assert.deepEqual(converted, plain);
});

for (const proxy of [false, true]) {
  test(`a session has its model's metadata, with proxy ${proxy}`, async () => {
    const text = await inPage(
      async (url, proxy) => {
        ort.env.wasm.proxy = proxy;
        const { customMetadata, ...rest } = (await ort.InferenceSession.create(url)).modelMetadata;
        return JSON.stringify({ ...rest, custom: Object.entries(customMetadata) });
      },
      `${FIXTURES}/labelled.onnx`,
      proxy,
    );
    assert.deepEqual(JSON.parse(text), {
      producerName: 'an exporter',
      producerVersion: '2.1',
      graphName: 'mover',
      domain: 'org.example',
      description: 'Moves a row on.',
      version: 7,
      custom: [
        ['names', "{0: 'person', 1: 'vélo'}"],
        ['__proto__', 'text'],
        ['empty', ''],
      ],
    });
  });

  for (const provider of ['wasm', 'webgpu']) {
    test(`memoryUsage finds the weights on ${provider} alone, with proxy ${proxy}`, async () => {
      const { wasm, device } = await inPage(
        async (url, proxy, provider) => {
          Object.assign(ort.env.wasm, { proxy, numThreads: 1 });
          const session = await ort.InferenceSession.create(url, {
            executionProviders: [provider],
            logSeverityLevel: 3,
          });
          await tools.placesOf(session);
          return session.memoryUsage();
        },
        `${FIXTURES}/large.onnx`,
        proxy,
        provider,
      );
      assert.ok(wasm < 2.3 * WEIGHT_BYTES && wasm > (provider === 'wasm' ? WEIGHT_BYTES : 0), `${wasm} bytes`);
      assert.equal(Math.round((10 * device) / WEIGHT_BYTES), provider === 'webgpu' ? 10 : 0);
    });
  }
}

for (const settings of [{ numThreads: 1 }, { numThreads: 2 }, { numThreads: 2, proxy: true }]) {
  test(`shutdown ends the workers and frees the memory, with ${JSON.stringify(settings)}`, async (t) => {
    const page = await inPage.open();
    t.after(() => page.close());
    const seen = await page.evaluate(
      async (url, settings) => {
        Object.assign(ort.env.wasm, settings);
        globalThis.memories = tools.watchMemories();
        globalThis.workers = new Set();
        globalThis.Worker = class extends Worker {
          constructor(...args) {
            super(...args);
            globalThis.workers.add(this);
          }
          terminate() {
            globalThis.workers.delete(this);
            super.terminate();
          }
        };
        const session = await ort.InferenceSession.create(url);
        const { y } = await session.run({ x: new ort.Tensor(new Float32Array(64 * 3072).fill(3), [64, 3072]) });
        const [loading, hadWorkers] = [tools.failure(ort.InferenceSession.create(url)), globalThis.workers.size > 0];
        await ort.shutdown();
        // What a caller still holds must not keep the memory.
        globalThis.kept = [session, y];
        const errors = [await loading, await tools.failure(tools.placesOf(session))];
        return { hadWorkers, workers: globalThis.workers.size, errors, last: y.data.at(-1) };
      },
      `${FIXTURES}/large.onnx`,
      settings,
    );
    const errors = ['Weft was shut down.', 'The session is released.'];
    assert.deepEqual(seen, { hadWorkers: settings.numThreads > 1, workers: 0, errors, last: 3 });
    await (await page.createCDPSession()).send('HeapProfiler.collectGarbage');
    const sizes = await page.evaluate(() => globalThis.memories.map((held) => held.deref()?.buffer.byteLength ?? 0));
    assert.ok((settings.proxy || sizes.length > 0) && Math.max(...sizes) < WEIGHT_BYTES, `memories of ${sizes} bytes`);
    assert.equal(await page.evaluate((url) => tools.places(url), `${FIXTURES}/whole-2.onnx`), 2);
  });
}
