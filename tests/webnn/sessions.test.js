// Sessions on a real WebNN: contexts, the cache of graphs, tensors that stay on the context, fallback, and faults.
/* global MLTensor */
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';

import { prepare } from '../models/catalog.js';
import { cacheUrl, generated, inRoot, isFull, lacksWebnn, useSite } from '../support/index.js';

const models = async () => cacheUrl(await generated('webnn-models', inRoot('tests', 'webnn', 'models.py')));

describe('WebNN', { skip: lacksWebnn }, () => {
  const site = useSite({ browser: 'webnn' });

  /** Calls `work(tools)` in a new page. */
  async function inPage(work) {
    const tools = `(await import('/tests/webnn/page.js')).toolsFor(${JSON.stringify(await models())})`;
    const page = await site.open();
    return page.evaluate(`(async () => (${work})(${tools}))()`).finally(() => page.close());
  }

  test('options reach createContext, and sessions with equal ones share a context', async () => {
    const found = await inPage(async ({ load, floats, list, requests, places }) => {
      const npu = { deviceType: 'npu', powerPreference: 'low-power', numThreads: 2 };
      const sessions = [];
      for (const provider of [npu, { ...npu }, { name: 'webnn-cpu' }]) sessions.push(await load('chain', {}, provider));
      const values = await Promise.all(sessions.map(async (session) => list((await session.run({ x: floats(2) })).y)));
      return { requests, values, places: [...new Set(sessions.flatMap(places))] };
    });
    assert.deepEqual(found, {
      requests: [
        { deviceType: 'npu', accelerated: true, powerPreference: 'low-power', numThreads: 2 },
        { deviceType: 'cpu', accelerated: false },
      ],
      values: [[5], [5], [5]],
      places: ['shift webnn'],
    });
  });

  test('a gpuDevice is what the context is asked for with', async () => {
    const found = await inPage(async ({ load, floats, list, requests }) => {
      const gpuDevice = await (await navigator.gpu.requestAdapter()).requestDevice();
      const session = await load('chain', {}, { gpuDevice });
      const y = await list((await session.run({ x: floats(2) })).y);
      return { y, isGiven: requests[0] === gpuDevice, provider: session.placement[0].provider };
    });
    assert.deepEqual(found, { y: [5], isGiven: true, provider: 'webnn' });
  });

  test('a warm run is one dispatch, and makes nothing', async () => {
    const found = await inPage(async ({ load, floats, during }) => {
      const session = await load('chain');
      await session.run({ x: floats(1, 2, 3) });
      await session.run({ x: floats(1, 2) });
      return during(() => session.run({ x: floats(4, 5, 6) }));
    });
    assert.deepEqual(found, { build: 0, createTensor: 0, writeTensor: 1, dispatch: 1, readTensor: 1 });
  });

  test('freeDimensionOverrides lets the graph be built by create', async () => {
    const builds = await inPage(async ({ load, floats, during }) => {
      let session;
      const creating = await during(async () => (session = await load('chain', { freeDimensionOverrides: { n: 2 } })));
      return [creating.build, (await during(() => session.run({ x: floats(1, 2) }))).build];
    });
    assert.deepEqual(builds, [1, 0]);
  });

  test('an input that sets a shape is part of the signature', async () => {
    const found = await inPage(async ({ load, floats, list, during }) => {
      const [session, values] = [await load('reshaped'), []];
      const { build, dispatch } = await during(async () => {
        for (const rows of [2, 3, 2]) {
          const shape = new ort.Tensor('int64', [rows, -1]);
          values.push((await list((await session.run({ x: floats(1, 2, 3, 4, 5, 6), shape })).y)).join(''));
        }
      });
      return { build, dispatch, values };
    });
    assert.deepEqual(found, { build: 2, dispatch: 3, values: ['142536', '135246', '142536'] });
  });

  test('the cache of graphs is bounded, and shapes that are each used a while stay on WebNN', async () => {
    const found = await inPage(async ({ load, during, census }) => {
      const [session, wrong] = [await load('weighted'), []];
      const { build } = await during(async () => {
        for (let run = 0; run < 36; run++) {
          const rows = 1 + Math.floor(run / 3);
          const { y } = await session.run({ x: new ort.Tensor(new Float32Array(rows * 128).fill(run), [rows, 128]) });
          if (y.data.some((value) => value !== 3 * run)) wrong.push(run);
        }
      });
      return { build, wrong, graphs: census()[1], provider: session.placement[0].provider };
    });
    assert.deepEqual(found, { build: 12, wrong: [], graphs: 8, provider: 'webnn' });
  });

  test('a model whose shapes change on every run moves to the next provider, and says so', async () => {
    const { build, last, place, graphs } = await inPage(async ({ load, during, census }) => {
      const session = await load('chain', { executionProviders: ['webnn', 'webgpu'] });
      const last = [];
      const { build } = await during(async () => {
        for (let count = 1; count <= 20; count++) {
          last.push((await session.run({ x: new ort.Tensor(new Float32Array(count).fill(count)) })).y.data.at(-1));
        }
      });
      return { build, last, place: session.placement[0], graphs: census()[1] };
    });
    assert.deepEqual(
      last,
      Array.from({ length: 20 }, (_, index) => 2 * index + 3),
    );
    assert.deepEqual([build, graphs, place.provider], [8, 0, 'webgpu']);
    assert.match(place.reason, /^webnn: its shapes change on most runs/);
  });

  test('feeds and preallocated outputs bind directly, and may be the same tensor', async () => {
    const found = await inPage(async ({ load, during, onContext, list }) => {
      const context = await navigator.ml.createContext();
      const session = await load('chain', {}, { context });
      const given = [Float32Array.of(1, -2, 3), new Float32Array(3), Float32Array.of(5, 6, 7)];
      const [x, y, both] = await Promise.all(given.map((data) => onContext(context, data)));
      await session.run({ x: both }, { y: both });
      let results;
      const calls = await during(async () => (results = await session.run({ x }, { y })));
      return { calls, isSame: results.y === y, y: await list(y), both: await list(both) };
    });
    const calls = { build: 0, createTensor: 0, writeTensor: 0, dispatch: 1, readTensor: 0 };
    assert.deepEqual(found, { calls, isSame: true, y: [3, 1, 7], both: [11, 13, 15] });
  });

  test('one tensor can feed two inputs, and an input may go unused', async () => {
    const y = await inPage(async ({ load, onContext, list }) => {
      const context = await navigator.ml.createContext();
      const x = await onContext(context, Float32Array.of(3, -4));
      return list((await (await load('inputs', {}, { context })).run({ a: x, b: x, idle: x })).y);
    });
    assert.deepEqual(y, [9, 16]);
  });

  test('results stay on the context for later runs and other sessions, until getData', async () => {
    const found = await inPage(async ({ load, floats, list, during }) => {
      const options = { preferredOutputLocation: 'ml-tensor' };
      const [pair, chain] = await Promise.all([load('pair', options), load('chain', options)]);
      let kept;
      const { readTensor } = await during(async () => {
        const { y, z, same } = await pair.run({ x: floats(1, -2) });
        kept = [y, z, same, (await chain.run({ x: y })).y, (await pair.run({ x: floats(8, 9) }, ['y'])).y];
      });
      const areOnContext = kept.every(
        ({ location, mlTensor }) => location === 'ml-tensor' && mlTensor instanceof MLTensor,
      );
      return { readTensor, areOnContext, values: await Promise.all(kept.map(list)) };
    });
    assert.deepEqual(found, {
      readTensor: 0,
      areOnContext: true,
      values: [
        [-1, 2],
        [1, 2],
        [1, -2],
        [1, 5],
        [-8, -9],
      ],
    });
  });

  test('every type goes in and comes out as an MLTensor', async () => {
    const faults = await inPage(async ({ load, onContext }) => {
      const [context, faults] = [await navigator.ml.createContext(), []];
      const given = {
        float32: Float32Array.of(1.5, -2),
        float16: Float16Array.of(1.5, -2),
        int8: Int8Array.of(-128, 127),
        uint8: Uint8Array.of(0, 255),
        int32: Int32Array.of(-(2 ** 31), 2 ** 31 - 1),
        uint32: Uint32Array.of(1, 2 ** 32 - 1),
        int64: BigInt64Array.of(-(2n ** 62n) - 1n, 3n),
        uint64: BigUint64Array.of(2n ** 64n - 1n, 3n),
        bool: Uint8Array.of(1, 0),
      };
      for (const [type, data] of Object.entries(given)) {
        const name = `join_${type.replace('float32', 'float')}`;
        const session = await load(name, { preferredOutputLocation: 'ml-tensor' }, { context });
        const { y } = await session.run({ x: await onContext(context, data, type) });
        const found = `${y.location} ${y.type} ${await y.getData()}`;
        if (found !== `ml-tensor ${type} ${data},${data}`) faults.push(found);
      }
      return faults;
    });
    assert.deepEqual(faults, []);
  });

  test('a tensor of another context, shape or type is an error that says so, and the session goes on', async () => {
    const found = await inPage(async ({ load, onContext, floats, list, failure }) => {
      const [context, other] = [await navigator.ml.createContext(), await navigator.ml.createContext()];
      const [session, onCpu] = await Promise.all(['chain', 'arc'].map((name) => load(name, {}, { context })));
      const [pair, x] = [Float32Array.of(1, 2), floats(1, 2)];
      const [foreign, gone] = [await onContext(other, pair), await onContext(context, pair)];
      gone.mlTensor.destroy();
      return {
        foreign: [
          await failure(session.run({ x: foreign })),
          await failure(session.run({ x }, { y: foreign })),
          await failure(session.run({ x: gone })),
          await failure(onCpu.run({ x: foreign })),
          await failure(onCpu.run({ x }, { y: foreign })),
        ],
        shape: await failure(session.run({ x: await onContext(context, pair, 'float32', { dims: [3] }) })),
        type: await failure(
          session.run({ x: await onContext(context, Int32Array.of(1), 'int32', { dataType: 'float32' }) }),
        ),
        target: await failure(session.run({ x }, { y: await onContext(context, new Float32Array(3)) })),
        after: [await list((await session.run({ x })).y), session.placement[0].provider],
      };
    });
    for (const message of found.foreign)
      assert.match(message, /an MLTensor is destroyed, not readable, or from another context/);
    assert.match(found.shape, /input "x".*shape.*dims, \[3\], but is \[2\]/);
    assert.match(found.type, /input "x".*dataType.*float32.*int32/);
    assert.match(found.target, /output "y".*float32 \[3\].*float32 \[2\]/);
    assert.deepEqual(found.after, [[3, 5], 'webnn']);
  });

  test("after the last release nothing is left but the caller's context and tensors", async () => {
    const found = await inPage(async ({ load, onContext, list, census, failure }) => {
      async function use(provider) {
        const options = { preferredOutputLocation: 'ml-tensor' };
        const sessions = await Promise.all(
          ['weighted', 'pair', 'dilated'].map((name) => load(name, options, provider)),
        );
        for (const rows of [1, 2])
          await sessions[0].run({ x: new ort.Tensor(new Float32Array(rows * 128), [rows, 128]) });
        const { y } = await sessions[1].run({ x: new ort.Tensor(Float32Array.of(1)) });
        const isBusy = census().every((count) => count > 0);
        await Promise.all(sessions.map((session) => session.release()));
        return { isBusy, left: census(), late: await failure(y.getData()) };
      }
      const shared = await use({});
      const context = await navigator.ml.createContext();
      const own = await onContext(context, Float32Array.of(7));
      return { shared, given: await use({ context }), own: await list(own) };
    });
    assert.deepEqual([found.shared.left, found.given.left, found.own], [[0, 0, 0], [1, 0, 1], [7]]);
    assert.ok(found.shared.isBusy && found.given.isBusy);
    assert.match(found.shared.late, /its last session was released/);
  });

  test('what WebNN lacks goes to the next provider, and placement says why', async () => {
    const found = await inPage(async ({ load, floats, list, places }) => {
      const lists = [['webnn'], ['webnn', 'webgpu']];
      const sessions = await Promise.all(lists.map((executionProviders) => load('angles', { executionProviders })));
      const values = await Promise.all(
        sessions.map(async (session) => list((await session.run({ x: floats(3, 3) })).y)),
      );
      const reasons = [sessions[0], await load('double')].map(
        ({ placement }) => placement.find(({ reason }) => reason).reason,
      );
      return { values, places: sessions.map(places), reasons };
    });
    assert.deepEqual(found.values, [
      [0.5, 0.5],
      [0.5, 0.5],
    ]);
    assert.deepEqual(
      found.places.map((places) => places.slice(-2)),
      [
        ['invert wasm', 'soften webnn'],
        ['invert webgpu', 'soften webnn'],
      ],
    );
    assert.match(found.reasons[0], /^webnn: WebNN has no inverse trigonometric/);
    assert.match(found.reasons[1], /^webnn: input cannot be float64; the context supports .*float32/);
  });

  test('when build() rejects what the limits allowed, only the node at fault moves', async () => {
    const { y, places, reason } = await inPage(async ({ load, list, places }) => {
      const session = await load('dilated');
      const { y } = await session.run({ x: new ort.Tensor(Float32Array.of(5, 1, 2, 7, 3), [1, 1, 1, 5]) });
      return { y: await list(y), places: places(session), reason: session.placement[1].reason };
    });
    assert.deepEqual(
      [y, places],
      [
        [2, 1, 2],
        ['negate webnn', 'pool wasm', 'flip webnn'],
      ],
    );
    assert.match(reason, /^webnn: the browser rejected it: NotSupportedError/);
  });

  for (const name of isFull ? ['signed', 'positive', 'offset', 'bytes'] : ['signed']) {
    test(`a model with more quantised weights than Chromium can build is cut in two: ${name}`, async () => {
      const run = async (folder, name) => {
        const { load } = (await import('/tests/support/device-page.js')).sessionTools(folder, 'webnn');
        const feeds = { x: new ort.Tensor(new Float32Array(2048).fill(1), [1, 2048]) };
        const session = await load(`heavy_${name}`);
        const { y } = await session.run(feeds);
        const { placement } = session;
        await session.release();
        return { y: [...new Set(y.data)], placement };
      };
      const { y, placement } = await (await site.open()).evaluate(run, await models(), name);
      const providers = placement.map(({ provider }) => provider).join(' ');
      assert.deepEqual(y, [1]);
      assert.match(providers, /^(webnn )+(wasm ?)+$/);
      assert.match(placement.at(-1).reason, /more quantised weights/);
    });
  }

  test('data on which WebNN would be wrong moves the node, and bad data is an error', async () => {
    const found = await inPage(async ({ load, floats, list, places, failure }) => {
      const [sine, lookup, divide] = await Promise.all(['sine', 'lookup', 'divide'].map((name) => load(name)));
      const wave = async (angle) => [
        (await list((await sine.run({ x: floats(angle) })).y))[0].toFixed(4),
        ...places(sine),
      ];
      return {
        waves: [await wave(1), await wave(2 ** 30)],
        index: await failure(lookup.run({ x: floats(1, 2), at: new ort.Tensor('int64', [0, 2 ** 32]) })),
        division: await failure(divide.run({ a: new ort.Tensor('int32', [1]), b: new ort.Tensor('int32', [0]) })),
      };
    });
    assert.deepEqual(found.waves, [
      [Math.sin(1).toFixed(4), 'wave webnn'],
      [Math.sin(2 ** 30).toFixed(4), 'wave wasm'],
    ]);
    assert.match(found.index, /"pick".*index 4294967296 is out of range for an axis of size 2/);
    assert.match(found.division, /"split".*division by zero/);
  });

  test('after a lost context the next run recovers, on a new context or on the CPU, and old tensors say so', async () => {
    const found = await inPage(async ({ load, list, failure, contexts }) => {
      const feeds = { x: new ort.Tensor(new Float32Array(128).fill(2), [1, 128]) };
      const state = async (session) => [(await list((await session.run(feeds)).y))[127], session.placement[0].provider];
      const session = await load('weighted', { preferredOutputLocation: 'ml-tensor' });
      const { y: old } = await session.run(feeds);
      contexts[0].destroy();
      const renewed = [...(await state(session)), contexts.length];
      const errors = [await failure(session.run({ x: old })), await failure(old.getData())];

      const context = await navigator.ml.createContext();
      const given = await load('weighted', { preferredOutputLocation: 'ml-tensor' }, { context });
      await given.run(feeds);
      context.destroy();
      return { renewed, errors, stranded: await state(given), reason: given.placement[0].reason };
    });
    assert.deepEqual(
      [found.renewed, found.stranded],
      [
        [6, 'webnn', 2],
        [6, 'wasm'],
      ],
    );
    for (const message of [...found.errors, found.reason]) assert.match(message, /was lost/);
  });

  test('findDifference names the first node that differs, and by how much', async () => {
    const { none, exact } = await inPage(async ({ load }) => {
      const feeds = { x: new ort.Tensor(new Float32Array(50_000).map((_, index) => 1 / (index + 1))) };
      const session = await load('sum');
      const exact = await session.findDifference(feeds, { absolute: 0, relative: 0 });
      return { none: await session.findDifference(feeds), exact };
    });
    assert.equal(none, null);
    assert.deepEqual([exact.node, exact.opType, exact.provider, exact.count], ['total', 'ReduceSum', 'webnn', 1]);
    assert.ok(exact.error > 0 && exact.error === Math.abs(exact.actual - exact.expected));
  });

  // Silero carries state from run to run.
  for (const name of ['silero-vad', ...(isFull ? ['minilm', 'minilm-int8', 'pp-ocr-detection', 'resnet-50'] : [])]) {
    test(`${name}, several times over`, async () => {
      const runAll = async (model) => (await import('/tests/support/device-page.js')).checkModel(model, 'webnn');
      assert.ok((await (await site.open()).evaluate(runAll, await prepare(name))) > 0.9);
    });
  }
});

for (const browser of ['chromium', 'firefox']) {
  describe(`without WebNN, in ${browser}`, () => {
    const site = useSite({ browser });

    test('the next provider takes over, and with none the error says why', async (t) => {
      const found = await (
        await site.open()
      ).evaluate(
        async (folder) => {
          if (await navigator.ml?.createContext().catch(() => undefined)) return null;
          const { load, floats, list, failure } = (await import('/tests/support/device-page.js')).sessionTools(
            folder,
            'webnn',
          );
          const session = await load('chain', { executionProviders: ['webnn', 'wasm'] });
          const y = await list((await session.run({ x: floats(2) })).y);
          return { y, place: session.placement[0], alone: await failure(load('chain')) };
        },
        await models(),
      );
      if (!found) return t.skip('this browser has WebNN');
      assert.deepEqual([found.y, found.place.provider], [[5], 'wasm']);
      assert.match(found.place.reason, /^webnn: WebNN (gave no context|is not available here)/);
      assert.match(found.alone, /No execution provider is available\. webnn: WebNN/);
    });
  });
}
