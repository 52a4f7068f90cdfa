import assert from 'node:assert/strict';
import { test } from 'node:test';

import { bytesOf, freshPackage, load, pathOf, row, watchConsole } from './support.js';

/** A backend whose every model answers `y = [answer]`, and which notes what it is asked. */
function backendOf(answer, { init = async () => {}, accepts = true } = {}) {
  const calls = [];
  const handler = {
    inputNames: ['x'],
    outputNames: ['y'],
    nodes: [{ node: 'only', opType: 'Answer' }],
    run: async (...args) => (
      calls.push(['run', ...args]),
      { y: { type: 'int32', dims: [1], data: Int32Array.of(answer) } }
    ),
    startProfiling() {},
    endProfiling() {},
    dispose: async () => calls.push(['dispose']),
  };
  return {
    calls,
    init: (name) => (calls.push(['init', name]), init()),
    async createInferenceSessionHandler(...args) {
      calls.push(['create', ...args]);
      if (!accepts) throw new Error('not my kind of model');
      return handler;
    },
  };
}

const answerOf = async (session) => (await session.run(row())).y.data[0];

test('wasm and cpu are the engine, by name or as objects', async () => {
  for (const entry of ['wasm', 'cpu', { name: 'cpu' }]) {
    const session = await load('affine', { executionProviders: [entry] });
    assert.deepEqual([await answerOf(session), session.placement[0].provider], [2, entry.name ?? entry]);
  }
});

test('unknown and unavailable providers are dropped with a warning, and placement gives the reason', async (t) => {
  const lines = watchConsole(t);
  const session = await load('affine', { executionProviders: ['webnn-npu', { name: 'webgpu' }, 'wasm', 'cuda'] });
  assert.equal(await answerOf(session), 2);
  assert.deepEqual(
    lines.map((line) => line.match(/^warn: .*provider "(.*)" is dropped/)[1]),
    ['webnn-npu', 'webgpu', 'cuda'],
  );
  assert.match(session.placement[0].reason, /^webnn-npu: .*WebNN.*; webgpu: .*WebGPU/i);
});

test('with none left, the error gives each reason', async () => {
  const options = { executionProviders: ['webgpu', 'tract', 'cuda'], logSeverityLevel: 4 };
  await assert.rejects(
    load('affine', options),
    /webgpu: .*WebGPU.*; tract: .*weft-onnx\/tract.*; cuda: it is unknown/i,
  );
});

test('a registered backend gets the model, its own providers, and checked runs', async () => {
  const { InferenceSession, registerBackend, Tensor } = await freshPackage();
  const mine = backendOf(7);
  registerBackend('mine', mine, -1);
  const entry = { name: 'mine', level: 3 };
  const session = await InferenceSession.create('any://model', { executionProviders: [entry, 'wasm'], logId: 'a' });
  await InferenceSession.create(new Blob([bytesOf('affine')]), { executionProviders: ['mine'] });
  const { y } = await session.run(row(), { tag: 't' });
  await assert.rejects(session.run({}), /"x" is missing/);
  await session.release();

  assert.ok(y instanceof Tensor);
  assert.deepEqual(session.placement, [{ node: 'only', opType: 'Answer', provider: 'mine' }]);
  const [init, first, second, run, dispose, ...more] = mine.calls;
  assert.deepEqual([init, dispose, more], [['init', 'mine'], ['dispose'], []]);
  assert.deepEqual(first, ['create', 'any://model', { executionProviders: [entry], logId: 'a' }]);
  assert.deepEqual(second[1], bytesOf('affine'));
  assert.deepEqual([[...run[1].x.data], run[2], run[3]], [[1, 2, 3], { y: null }, { tag: 't' }]);
});

test('without a list, priority orders the providers, and a negative one is never tried', async () => {
  const { InferenceSession, registerBackend } = await freshPackage();
  const answer = async (model) => answerOf(await InferenceSession.create(pathOf(model)));
  registerBackend('opt-in', backendOf(5), -1);
  await assert.rejects(answer('unsupported'), /Frobnicate/);
  registerBackend('fallback', backendOf(6), 0);
  assert.deepEqual([await answer('affine'), await answer('unsupported')], [2, 6]);
  registerBackend('first', backendOf(7), 11);
  registerBackend('first', backendOf(8), 1);
  assert.equal(await answer('affine'), 7);
  registerBackend('first', backendOf(9), 12);
  assert.equal(await answer('affine'), 9);

  assert.throws(() => registerBackend('first', backendOf(1), 12), /already registered as "first"/);
  assert.throws(() => registerBackend('broken', { init() {} }, 1), /init and createInferenceSessionHandler/);
  assert.throws(() => registerBackend('broken', backendOf(1)), /priority must be a number/);
});

test('a provider that declines passes the model on', async () => {
  const { InferenceSession, registerBackend } = await freshPackage();
  registerBackend('picky', backendOf(7, { accepts: false }), 0);
  const options = { executionProviders: ['picky', 'wasm'] };
  const { placement } = await InferenceSession.create(pathOf('affine'), options);
  assert.deepEqual([placement[0].provider, placement[0].reason], ['wasm', 'picky: not my kind of model']);
  await assert.rejects(
    InferenceSession.create(pathOf('unsupported'), options),
    /picky: not my kind.*wasm: .*Frobnicate/s,
  );
});

test('a backend that failed to start is tried again', async () => {
  const { InferenceSession, registerBackend } = await freshPackage();
  let attempts = 0;
  registerBackend('flaky', backendOf(7, { init: async () => assert.ok(attempts++, 'no device yet') }), 0);
  const create = () => InferenceSession.create('model', { executionProviders: ['flaky'], logSeverityLevel: 4 });
  await assert.rejects(create(), /flaky: no device yet/);
  assert.equal(await answerOf(await create()), 7);
});
