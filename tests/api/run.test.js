import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';

import { Tensor as CommonTensor } from 'onnxruntime-common';

import { load, ort, row, turns } from './support.js';

const { Tensor } = ort;
const floats = (values, dims) => new Tensor('float32', values, dims);
const valuesOf = (results) => Object.entries(results).map(([name, { data }]) => [name, ...data]);

describe('metadata', () => {
  test('gives names, types and symbolic shapes, and leaves initializers out', async () => {
    const session = await load('affine');
    const rows = (name) => ({ name, isTensor: true, type: 'float32', shape: ['batch', 3] });
    assert.ok(session instanceof ort.InferenceSession);
    assert.deepEqual([session.inputNames, session.outputNames], [['x'], ['y', 'sum']]);
    assert.deepEqual([session.inputMetadata, session.outputMetadata], [[rows('x')], [rows('y'), rows('sum')]]);
    assert.deepEqual((await load('loose')).inputMetadata[0].shape, ['', 'n', 'n', '']);
    assert.deepEqual((await load('sequence')).outputMetadata, [{ name: 'y', isTensor: false }]);
  });

  test('placement lists the nodes that work at run time', async () => {
    assert.deepEqual((await load('lookup')).placement, [{ node: 'pick', opType: 'Gather', provider: 'wasm' }]);
  });
});

describe('feeds', () => {
  test("may be onnxruntime-common's tensors or plain objects, and results are ours", async () => {
    const session = await load('affine');
    const data = Float32Array.of(1, 2, 3);
    for (const x of [new CommonTensor(data, [1, 3]), { type: 'float32', dims: [1, 3], data }]) {
      const results = await session.run({ x });
      assert.deepEqual(valuesOf(results), [
        ['y', 2, 0, 6],
        ['sum', 2, 0, 6],
      ]);
      assert.ok(results.y instanceof Tensor);
    }
  });

  test('may have their dims assigned, and sessions may be given properties or wrapped in a Proxy', async () => {
    const session = new Proxy(Object.assign(await load('affine'), { config: {} }), {});
    const x = Object.assign(floats([1, 2, 3, 4, 5, 6]), { dims: [2, 3] });
    assert.deepEqual((await session.run({ x: new Proxy(x, {}) })).sum.dims, [2, 3]);
    x.dims = [3, 3];
    await assert.rejects(session.run({ x }), /"x".*length 9, not 6/);
  });

  test('fit a scalar with shape [1], and are bound by neither negative nor repeated dimensions', async () => {
    assert.deepEqual([...(await (await load('scalar')).run({ x: floats([2], [1]) })).y.data], [-2]);
    const { y } = await (await load('loose')).run({ x: floats([1, 2, 3, 4, 5, 6], [1, 2, 3, 1]) });
    assert.deepEqual(y.dims, [1, 2, 3, 1]);
  });

  test('and results may have any name', async () => {
    const session = await load('odd-names');
    const feeds = { type: floats([1]), dims: floats([2]) };
    assert.deepEqual(valuesOf(await session.run(feeds, { tag: 'a run' })), [
      ['__proto__', -1],
      ['tag', -2],
    ]);
    assert.deepEqual(valuesOf(await session.run(feeds, { tag: null })), [['tag', -2]]);
  });

  test('that are wrong are named, and the session runs on', async () => {
    const session = await load('affine');
    const detached = row();
    structuredClone(detached.x.data, { transfer: [detached.x.data.buffer] });
    const cases = [
      [undefined, /feeds must be an object/],
      [row().x, /feeds must be an object/],
      [{ pixels: row().x }, /"x" is missing from the feeds, which are \["pixels"\]/],
      [{ ...row(), extra: row().x }, /name of a feed must be one of "x", but is "extra"/],
      [{ x: [1, 2, 3] }, /"x" must be a Tensor, but is \[1, 2, 3\]/],
      [{ x: new Tensor('int32', [1, 2, 3], [1, 3]) }, /x.*int32/],
      [{ x: floats([1, 2], [1, 2]) }, /x.*\[1, 2\]/],
      [{ x: { type: 'float32', dims: [1, 3], data: Int32Array.of(1, 2, 3) } }, /"x".*Float32Array/],
      [{ x: { type: 'float32', dims: [2 ** 40, 3], data: Float32Array.of(1) } }, /"x".*too large/],
      [detached, /"x".*length 3, not 0/],
    ];
    for (const [feeds, message] of cases) await assert.rejects(session.run(feeds), message);
    assert.deepEqual([...(await session.run(row())).y.data], [2, 0, 6]);
  });
});

describe('fetches', () => {
  test('are names, or an object of tensors and nulls', async () => {
    const session = await load('affine');
    assert.deepEqual(valuesOf(await session.run(row([-5, 0, 0]), ['sum'], {})), [['sum', -4, -2, 3]]);
    const y = floats([9, 9, 9], [1, 3]);
    const results = await session.run(row([-5, 0, 0]), { sum: null, y }, { tag: 'both' });
    assert.deepEqual(valuesOf(results), [
      ['sum', -4, -2, 3],
      ['y', 0, 0, 3],
    ]);
    assert.equal(results.y, y);
  });

  test('that are wrong are named, and nothing is written', async () => {
    const session = await load('affine');
    const y = floats([9, 9, 9], [1, 3]);
    const cases = [
      [[], /fetches must be at least one output name/],
      [['z'], /must be one of "y", "sum", but is "z"/],
      [{ z: null }, /but is "z"/],
      [{ y: 3 }, /fetch "y" must be a Tensor/],
      ['y', /second argument/],
      [{ y, sum: floats([0, 0, 0]) }, /"sum".*float32 \[3\], but the result is float32 \[1, 3\]/],
      [{ y, sum: new Tensor('int32', [0, 0, 0], [1, 3]) }, /"sum".*int32/],
    ];
    for (const [fetches, message] of cases) await assert.rejects(session.run(row(), fetches), message);
    assert.deepEqual([...y.data], [9, 9, 9]);
  });

  test('of a type that JavaScript lacks are refused by name', async () => {
    await assert.rejects((await load('to-bfloat16')).run({ x: floats([1]) }), /"y".*bfloat16/);
    await assert.rejects((await load('sequence')).run({ x: floats([1]) }), /"y".*sequence/);
  });
});

describe('long and overlapping runs', () => {
  test('are queued, each with the data of its call, and one failure spoils no other', async () => {
    const session = await load('count');
    const controller = new AbortController();
    const endless = session.run(turns(), { signal: controller.signal });
    const feeds = turns(0);
    const runs = [3n, 1n, 2n].map((count) => ((feeds.turns.data[0] = count), session.run(feeds)));
    const broken = session.run({ turns: floats([1], []) });
    runs.push(session.run(turns(4)));
    feeds.turns.dispose();
    controller.abort();
    await assert.rejects(endless, { name: 'AbortError' });
    await assert.rejects(broken, /turns/);
    assert.deepEqual(
      (await Promise.all(runs)).map(({ total }) => total.data[0]),
      [3, 1, 2, 4],
    );
  });

  test('let timers fire and other sessions run, and can be cancelled part-way', async () => {
    const [session, other] = [await load('count'), await load('affine')];
    const endless = session.run(turns(), { signal: AbortSignal.timeout(30) });
    assert.deepEqual([...(await other.run(row())).y.data], [2, 0, 6]);
    await assert.rejects(endless, { name: 'TimeoutError' });
    assert.equal((await session.run(turns(5))).total.data[0], 5);
  });

  test('are cancelled before they start, while queued, and however quick', async () => {
    const session = await load('count');
    const reason = new Error('no longer needed');
    await assert.rejects(session.run(turns(1), { signal: AbortSignal.abort(reason) }), reason);
    const [first, second] = [new AbortController(), new AbortController()];
    const runs = [first, second].map(({ signal }, index) => session.run(turns(index ? undefined : 1), { signal }));
    second.abort(reason);
    first.abort(reason);
    for (const run of runs) await assert.rejects(run, reason);
    assert.equal((await session.run(turns(2))).total.data[0], 2);
  });

  test('all end on terminate, even with no signal', async () => {
    const session = await load('count');
    const runs = [session.run(turns()), session.run(turns())];
    await sleep(1);
    runs.push(session.run(turns(1), { terminate: true }));
    await Promise.all(runs.map((run) => assert.rejects(run, /terminated/)));
    assert.equal((await session.run(turns(2), { terminate: false })).total.data[0], 2);
  });

  test('hold release back, which then refuses every use', async () => {
    const session = await load('count');
    const controller = new AbortController();
    const [endless, queued] = [session.run(turns(), { signal: controller.signal }), session.run(turns(3))];
    const releasing = session.release();
    assert.equal(await Promise.race([releasing, sleep(30, 'waiting')]), 'waiting');
    await assert.rejects(session.run(turns(1)), /session is released/);
    controller.abort();
    await assert.rejects(endless);
    assert.equal((await queued).total.data[0], 3);
    await Promise.all([releasing, session.release()]);
    assert.throws(() => session.startProfiling(), /session is released/);
  });
});

describe('profiling', () => {
  const feeds = { x: floats(new Float32Array(32), [4, 8]) };

  test('gives Chrome trace events for the runs between its start and its end', async () => {
    const session = await load('layer');
    await session.run(feeds);
    session.startProfiling();
    const before = performance.now() * 1000;
    await session.run(feeds, { tag: 'timed' });
    const [run, ...nodes] = session.endProfiling();
    assert.deepEqual([run.name, run.cat, run.args], ['run', 'Session', { tag: 'timed' }]);
    for (const { ph, ts, dur } of [run, ...nodes]) assert.ok(ph === 'X' && ts >= before && dur >= 0 && dur <= run.dur);
    const { args } = nodes.find(({ name }) => name === 'project');
    assert.deepEqual([args.opType, typeof args.kernel], ['MatMul', 'string']);
    assert.ok(args.flops >= 2 * 4 * 8 * 8);
    await session.run(feeds);
    assert.deepEqual(session.endProfiling(), []);
  });

  test('starts with the session under enableProfiling', async () => {
    const session = await load('layer', { enableProfiling: true });
    await session.run(feeds);
    await session.run(feeds);
    assert.equal(session.endProfiling().filter(({ cat }) => cat === 'Session').length, 2);
  });
});
