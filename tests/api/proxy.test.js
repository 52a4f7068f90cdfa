import assert from 'node:assert/strict';
import { after, test } from 'node:test';

import { PACKAGE, serve } from '../support/index.js';
import { freshPackage, pathOf, row, usePages, watchConsole } from './support.js';

/* global helpers */

const SUM = [2, 0, 6];
const inPage = usePages({
  mounts: { '/partial': PACKAGE },
  routes: { '/partial/worker.js': (_, r) => r.writeHead(404).end() },
});
const cdn = await serve({ mounts: { '/': PACKAGE }, headers: { 'access-control-allow-origin': '*' } });
after(() => cdn.close());

test('sessions share one worker and one download of the wasm', async () => {
  const seen = await inPage(async () => {
    ort.env.wasm.proxy = true;
    const [files, lines] = [helpers.watchLoading(), helpers.watchConsole()];
    const sums = await Promise.all([helpers.works(), helpers.works()]);
    const { inputMetadata, placement } = await helpers.load('lookup');
    return { sums, files, lines, inputMetadata, placement };
  });
  assert.deepEqual(seen, {
    sums: [SUM, SUM],
    files: ['/pkg/weft-relaxed.base.wasm', '/pkg/worker.js'],
    lines: [],
    inputMetadata: [{ name: 'i', isTensor: true, type: 'int64', shape: [1] }],
    placement: [{ node: 'pick', opType: 'Gather', provider: 'wasm' }],
  });
});

test("the caller's model, external data and feeds are never detached, and outputs are written in place", async () => {
  const seen = await inPage(async () => {
    ort.env.wasm.proxy = true;
    const model = await helpers.bytesOf('/fixtures/external/beside.onnx');
    const data = await helpers.bytesOf('/fixtures/external/weights.bin');
    const session = await ort.InferenceSession.create(model, { externalData: [{ path: 'weights.bin', data }] });
    const memory = Float32Array.of(1, 2, 3, 9, 9, 9);
    const [x, sum] = [0, 3].map((at) => ort.Tensor.fromPinnedBuffer('float32', memory.subarray(at, at + 3), [1, 3]));
    const results = await session.run({ x }, { sum, y: null });
    const beside = await (await helpers.load('external/beside')).run({ x });
    const words = await (await helpers.load('identity-string')).run({ x: new ort.Tensor(['a', 'b']) });
    return {
      isKept: [model.length > 0, data.length > 0, results.sum === sum, results.y instanceof ort.Tensor],
      values: [[...memory], [...beside.sum.data], words.y.data],
    };
  });
  assert.deepEqual(seen, { isKept: [true, true, true, true], values: [[1, 2, 3, ...SUM], SUM, ['a', 'b']] });
});

test('errors cross from the worker with their messages, and it runs on', async () => {
  const seen = await inPage(async () => {
    ort.env.wasm.proxy = true;
    const session = await helpers.load('lookup');
    const pick = (index, fetches) => session.run({ i: new ort.Tensor('int64', [index]) }, fetches);
    const attempts = [
      helpers.load('unsupported'),
      helpers.load('external/lost'),
      pick(7),
      pick(0, { y: helpers.row().x }),
    ];
    return [...(await Promise.all(attempts.map(helpers.failure))), (await pick(2)).y.data[0]];
  });
  assert.match(seen.join('|'), /Frobnicate.*\|.*lost\.bin.*404.*\|.*pick.*\|.*preallocated.*\|3$/s);
});

test('a long run does no work on the page, and is cancelled part-way', async () => {
  const seen = await inPage(async () => {
    ort.env.wasm.proxy = true;
    const session = await helpers.load('count');
    // The engine reads the clock all through a long run.
    let readings = 0;
    performance.now = new Proxy(performance.now, { apply: (real) => (readings++, real.call(performance)) });
    const cancelled = session.run(helpers.turns(), { signal: AbortSignal.timeout(50) }).catch((error) => error.name);
    const queued = [1, 2].map((count) => session.run(helpers.turns(count)));
    const totals = (await Promise.all(queued)).map(({ total }) => total.data[0]);
    const endless = helpers.failure(session.run(helpers.turns()));
    await helpers.sleep(20);
    await helpers.failure(session.run(helpers.turns(), { terminate: true }));
    await session.release();
    return [await cancelled, totals, await endless, readings];
  });
  assert.deepEqual(seen, ['TimeoutError', [1, 2], 'The run was terminated by the option terminate.', 0]);
});

test("the profile is on the page's clock, and device feeds are downloaded", async () => {
  const [run, ...nodes] = await inPage(async () => {
    ort.env.wasm.proxy = true;
    await helpers.sleep(100);
    const session = await helpers.load('affine', { enableProfiling: true });
    const download = async () => Float32Array.of(1, 2, 3);
    await session.run({ x: ort.Tensor.fromGpuBuffer({ size: 16 }, { dims: [1, 3], download }) });
    return session.endProfiling();
  });
  const CLOCK_GRAIN = 2000;
  assert.ok(nodes.length > 0);
  for (const { ts } of nodes) assert.ok(ts > run.ts - CLOCK_GRAIN && ts < run.ts + run.dur + CLOCK_GRAIN);
});

/** Runs a model with `proxy`, through the package at `entry`. */
const proxyFrom = (entry) =>
  inPage(async (entry) => {
    globalThis.ort = await import(entry);
    ort.env.wasm.proxy = true;
    const lines = helpers.watchConsole();
    return [await helpers.works(), ...lines];
  }, entry);

test('the worker starts from another origin', async () => {
  assert.deepEqual(await proxyFrom(`${cdn.url}/index.js`), [SUM]);
  assert.ok(cdn.requests.includes('/worker.js'));
});

test('a worker that cannot start leaves the model on the page, with a warning', async () => {
  const [sum, warning] = await proxyFrom('/partial/index.js');
  assert.deepEqual(sum, SUM);
  assert.match(warning, /^warn: .*proxy is passed over: the worker failed/);
});

test('so does Node', async (t) => {
  const { env, InferenceSession } = await freshPackage();
  const lines = watchConsole(t);
  env.wasm.proxy = true;
  assert.deepEqual([...(await (await InferenceSession.create(pathOf('affine'))).run(row())).sum.data], SUM);
  assert.match(lines.join(), /proxy is passed over/);
});
