// Failures whose cause lies away from where they surface. Each error must name that cause.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';

import { bytesOf, freshPackage, load, ort, pathOf, row, turns, usePages } from './support.js';

/* global helpers */

const { create } = ort.InferenceSession;
const detach = (view) => void structuredClone(view.buffer, { transfer: [view.buffer] });
const inPage = usePages();

describe('external data that holds no weights', () => {
  const withData = (data) => create(bytesOf('external/beside'), { externalData: [{ path: 'weights.bin', data }] });

  // The model wants 12 bytes, so most of these are long enough to pass for its weights.
  for (const [text, kind] of [
    ['<!DOCTYPE html><title>App</title>', /HTML/],
    ['\ufeff\n <html>', /HTML/],
    ['<?xml version="1.0"?><Error/>', /XML/],
    ['{"error":"Entry not found"}', /JSON/],
    ['version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n', /Git LFS pointer/],
  ]) {
    test(`${JSON.stringify(text.slice(0, 16))} is named, in memory and streamed`, async () => {
      for (const data of [new TextEncoder().encode(text), new Blob([text])]) {
        await assert.rejects(withData(data), new RegExp(`"weights.bin" holds no weights: it is .*${kind.source}`));
      }
    });
  }

  test('weights that only begin like a page are weights', async () => {
    const data = new TextEncoder().encode('<abc{"de<fgh');
    const { sum } = await (await withData(data)).run(row([0, 0, 0]));
    assert.deepEqual(sum.data, new Float32Array(data.buffer));
  });
});

describe('a detached buffer is named', () => {
  test('as the model, in each form', async () => {
    const bytes = bytesOf('affine');
    detach(bytes);
    for (const args of [[bytes], [bytes.buffer], [bytes.buffer, 0, 10]]) {
      await assert.rejects(create(...args), /The model is detached/);
    }
    await assert.rejects(create(new Uint8Array(0)), /empty/);
  });

  test('as the model or its external data, while they load', async () => {
    for (const executionProviders of [['wasm'], ['webgpu', 'wasm']]) {
      for (const [index, message] of [/The model is detached/, /file "weights.bin" is detached/].entries()) {
        const [model, data] = [bytesOf('external/beside'), new Uint8Array(12)];
        const externalData = [{ path: 'weights.bin', data }];
        const loading = create(model, { externalData, executionProviders, logSeverityLevel: 3 });
        detach([model, data][index]);
        await assert.rejects(loading, message);
      }
    }
  });

  test('as the wasm', async () => {
    const { env, InferenceSession } = await freshPackage();
    detach((env.wasm.wasmBinary = new Uint8Array(8)));
    await assert.rejects(InferenceSession.create(pathOf('affine')), /wasmBinary is detached/);
  });

  test('as a feed or a preallocated output that waits for another run', async () => {
    const session = await load('count');
    const controller = new AbortController();
    const endless = session.run(turns(), { signal: controller.signal });
    const [early, late] = [turns(2), turns(3)];
    const total = new ort.Tensor('float32', [0], []);
    detach(early.turns.data);
    const runs = [endless, session.run(early), session.run(late), session.run(turns(4), { total })];
    detach(late.turns.data);
    detach(total.data);
    controller.abort();
    const [, refused, copied, unwritten] = await Promise.allSettled(runs);
    assert.match(refused.reason.message, /The input "turns" is detached/);
    assert.deepEqual([...copied.value.total.data], [3]);
    assert.match(unwritten.reason.message, /The fetch "total" is detached/);
  });

  test('as a preallocated output whose run is in the worker', async () => {
    const message = await inPage(async () => {
      ort.env.wasm.proxy = true;
      const sum = helpers.row().x;
      const running = (await helpers.load('affine')).run(helpers.row(), { sum });
      structuredClone(sum.data, { transfer: [sum.data.buffer] });
      return helpers.failure(running);
    });
    assert.match(message, /The fetch "sum" is detached/);
  });
});

describe("a trap's own message is given", () => {
  test('for a panic, then and at each later use', async (t) => {
    const session = await (await freshPackage()).InferenceSession.create(pathOf('affine'));
    // Stands in for a bug: the core asserts that the part of an array which it asked for has the right length.
    const [feeds, { subarray }] = [row(), Uint8Array.prototype];
    t.mock.method(console, 'error', () => {});
    Uint8Array.prototype.subarray = function (...range) {
      return this.buffer === feeds.x.data.buffer ? new Uint8Array(1) : subarray.apply(this, range);
    };
    const first = await session.run(feeds).catch(String);
    delete Uint8Array.prototype.subarray;
    assert.match(first, /hit a bug \(panicked at .*assertion/);
    await assert.rejects(session.run(row()), /lost to an earlier error \(panicked at .*assertion/);
    await session.release();
  });

  for (const [stage, owner, method] of [
    ['is prepared', 'GPUDevice', 'createShaderModule'],
    ['runs', 'GPUQueue', 'submit'],
  ]) {
    test(`while a model ${stage} on a device`, async () => {
      const message = await inPage(
        async (stage, owner, method) => {
          const open = () => helpers.load('affine', { executionProviders: ['webgpu'] });
          const session = stage === 'runs' && (await open());
          globalThis[owner].prototype[method] = () => {
            throw new RangeError('Maximum call stack size exceeded');
          };
          return helpers.failure(async () => (session || (await open())).run(helpers.row()));
        },
        stage,
        owner,
        method,
      );
      assert.match(message, /^Weft ran out of memory or hit a bug \(Maximum call stack size exceeded\)/);
    });
  }
});
