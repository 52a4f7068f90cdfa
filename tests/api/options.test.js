import assert from 'node:assert/strict';
import { describe, test } from 'node:test';

import { freshPackage, load, ort, pathOf, row, watchConsole } from './support.js';

function deepFreeze(value) {
  if (typeof value === 'object') Object.values(value).forEach(deepFreeze);
  return Object.freeze(value);
}

test('every option is accepted at once, and none is changed', async () => {
  const options = deepFreeze({
    executionProviders: [
      { name: 'webgpu', preferredLayout: 'NHWC', forceCpuNodeNames: ['shift'] },
      { name: 'webnn', deviceType: 'npu', powerPreference: 'low-power', numThreads: -3 },
      { name: 'cpu', useArena: true },
    ],
    graphOptimizationLevel: 'layout',
    executionMode: 'parallel',
    logSeverityLevel: 4,
    logVerbosityLevel: 4,
    logId: 'all',
    freeDimensionOverrides: { batch: 1, unused: 0 },
    enableGraphCapture: true,
    preferredOutputLocation: { y: 'gpu-buffer' },
    externalData: [],
    extra: { session: { disable_prepacking: '1' } },
    enableProfiling: true,
    enableCpuMemArena: false,
    enableMemPattern: false,
    optimizedModelFilePath: 'unused.onnx',
    intraOpNumThreads: 2,
    interOpNumThreads: 0,
    someClientsOwn: { setting: 1 },
  });
  const forRun = deepFreeze({ terminate: false, tag: 't', logSeverityLevel: 4, logVerbosityLevel: 1, extra: { a: 1 } });
  assert.deepEqual([...(await (await load('affine', options)).run(row(), forRun)).y.data], [2, 0, 6]);
});

test('a wrong session option is named, with its value and what is allowed', async () => {
  const provider = (entry) => ({ executionProviders: ['wasm', entry] });
  const cases = [
    [{ graphOptimizationLevel: 'max' }, /graphOptimizationLevel must be one of "disabled".*"all", but is "max"/],
    [{ executionMode: 1 }, /executionMode must be one of "sequential", "parallel", but is 1/],
    [{ logSeverityLevel: 5 }, /logSeverityLevel must be an integer from 0 to 4, but is 5/],
    [{ logVerbosityLevel: 0.5 }, /logVerbosityLevel .* but is 0.5/],
    [{ logId: 7 }, /logId must be a string, but is 7/],
    [{ freeDimensionOverrides: { batch: -1 } }, /freeDimensionOverrides\.batch must be a non-negative integer.* -1/],
    [{ freeDimensionOverrides: [1] }, /freeDimensionOverrides must be an object, but is \[1\]/],
    [{ enableGraphCapture: 'yes' }, /enableGraphCapture must be true or false, but is "yes"/],
    [{ preferredOutputLocation: 'texture' }, /preferredOutputLocation must be one of "cpu".*"texture"/],
    [{ preferredOutputLocation: { y: 'disk' } }, /preferredOutputLocation\.y .*"disk"/],
    [{ extra: 'x' }, /extra must be an object/],
    [{ extra: { a: { b() {} } } }, /extra\.a\.b must be a string.*but is a function/],
    [{ extra: { a: new Uint8Array(1e7) } }, /extra\.a must be .* plain object, but is .*Uint8Array/],
    [{ intraOpNumThreads: -1 }, /intraOpNumThreads/],
    [{ executionProviders: 'wasm' }, /executionProviders must be an array/],
    [provider({}), /executionProviders must be an array of names/],
    [provider({ name: 'webgpu', preferredLayout: 'CHW' }), /executionProviders\[1\]\.preferredLayout .*"CHW"/],
    [provider({ name: 'webgpu', device: {} }), /device must be a GPUDevice/],
    [provider({ name: 'webgpu', forceCpuNodeNames: [1] }), /forceCpuNodeNames must be an array of node names/],
    [provider({ name: 'webnn', deviceType: 'tpu' }), /deviceType .*"tpu"/],
    [provider({ name: 'webnn', powerPreference: 'max' }), /powerPreference .*"max"/],
    [provider({ name: 'webnn', context: 1 }), /context must be an MLContext/],
    [provider({ name: 'webnn', gpuDevice: 1 }), /gpuDevice must be a GPUDevice/],
  ];
  for (const [options, message] of cases) await assert.rejects(load('affine', options), message);
});

test('a wrong run option is named', async () => {
  const session = await load('affine');
  const wrong = {
    terminate: 1,
    tag: 1,
    logSeverityLevel: -1,
    logVerbosityLevel: 9,
    extra: 1,
    signal: 1,
    activeLoraAdapters: [1],
  };
  for (const [name, value] of Object.entries(wrong)) {
    await assert.rejects(session.run(row(), { [name]: value }), new RegExp(`${name} must be`));
  }
  await assert.rejects(session.run(row(), ['y'], 'fast'), /options must be an object/);
  await assert.rejects(ort.LoraAdapter.create('adapter'), /merge the adapter/);
});

test('every optimisation level gives the same result, and all takes fewer steps than disabled', async () => {
  const x = new ort.Tensor(
    'float32',
    Array.from({ length: 32 }, (_, index) => index - 16),
    [4, 8],
  );
  const steps = {};
  for (const graphOptimizationLevel of ['disabled', 'basic', 'extended', 'layout', 'all']) {
    const session = await load('layer', { graphOptimizationLevel, enableProfiling: true });
    assert.deepEqual(
      (await session.run({ x })).y.data,
      x.data.map((value) => Math.max(value, 0)),
    );
    steps[graphOptimizationLevel] = session.endProfiling().filter(({ cat }) => cat === 'Node').length;
  }
  assert.ok(steps.all < steps.disabled);
});

test('freeDimensionOverrides fixes a named dimension', async () => {
  const session = await load('affine', { freeDimensionOverrides: { batch: 2 } });
  assert.deepEqual(session.inputMetadata[0].shape, [2, 3]);
  await assert.rejects(session.run(row()), /x.*\[1, 3\]/);
});

test('preferredOutputLocation pins outputs; what needs a device stays on the CPU with a warning', async (t) => {
  const lines = watchConsole(t);
  const locations = async (preferredOutputLocation) =>
    Object.values(await (await load('affine', { preferredOutputLocation })).run(row())).map(({ location }) => location);
  assert.deepEqual(await locations('cpu-pinned'), ['cpu-pinned', 'cpu-pinned']);
  assert.deepEqual(await locations({ sum: 'cpu-pinned' }), ['cpu', 'cpu-pinned']);
  assert.deepEqual(lines, []);
  assert.deepEqual(await locations({ y: 'gpu-buffer', sum: 'ml-tensor', z: 'cpu' }), ['cpu', 'cpu']);
  await load('affine', { enableGraphCapture: true });
  assert.match(
    lines.join('\n'),
    /^warn: .*\["z"\].*\nwarn: .*"gpu-buffer", "ml-tensor".*\nwarn: .*enableGraphCapture.*$/,
  );
});

describe('extra', () => {
  test('is flattened to dotted keys, and may repeat an object', async (t) => {
    const lines = watchConsole(t);
    const twice = { on: true };
    await load('affine', { logSeverityLevel: 0, extra: { a: { b: 1.5, c: twice }, d: twice } });
    const settings = lines.flatMap((line) => line.match(/extra (".*" = ".*")/)?.[1] ?? []);
    assert.deepEqual(settings, ['"a.b" = "1.5"', '"a.c.on" = "1"', '"d.on" = "1"']);
  });

  test('is refused when circular, too deep or too large', async () => {
    const circular = { a: {} };
    circular.a.back = circular;
    const nest = (depth, wrap) => Array.from({ length: depth }).reduce(wrap, {});
    await assert.rejects(load('affine', { extra: circular }), /extra\.a\.back is a circular reference/);
    await assert.rejects(load('affine', { extra: nest(1e5, (a) => ({ a })) }), /limit of 32 levels/);
    await assert.rejects(load('affine', { extra: nest(30, (a) => ({ a, b: a })) }), /limit of 10000 entries/);
  });
});

describe('logging', () => {
  const methodsOf = (lines) => [...new Set(lines.splice(0).map((line) => line.split(':')[0]))].sort();
  const executionProviders = ['unheard-of', 'wasm'];

  test('logSeverityLevel chooses the messages', async (t) => {
    const lines = watchConsole(t);
    const expected = [['info', 'log', 'warn'], ['info', 'warn'], ['warn'], [], []];
    for (const [logSeverityLevel, methods] of expected.entries()) {
      await (await load('affine', { executionProviders, logSeverityLevel })).run(row());
      assert.deepEqual(methodsOf(lines), methods);
    }
  });

  test('the default comes from env.debug, env.wasm.loggingLevel and env.logLevel, in that order', async (t) => {
    const { env, InferenceSession } = await freshPackage();
    const lines = watchConsole(t);
    const methods = async () => (
      await InferenceSession.create(pathOf('affine'), { executionProviders }),
      methodsOf(lines)
    );
    assert.deepEqual([env.logLevel, await methods()], ['warning', ['warn']]);
    env.logLevel = 'error';
    assert.deepEqual(await methods(), []);
    env.wasm.loggingLevel = 'info';
    assert.deepEqual(await methods(), ['info', 'warn']);
    env.debug = true;
    assert.deepEqual(await methods(), ['info', 'log', 'warn']);
    assert.throws(() => (env.logLevel = 'loud'), /env\.logLevel must be one of "verbose".*"loud"/);
  });

  test('logId and tag begin the lines, and verbosity adds one for each node', async (t) => {
    const lines = watchConsole(t);
    const session = await load('lookup', { logId: 'ocr', logSeverityLevel: 0, logVerbosityLevel: 1 });
    assert.match(lines.splice(0).join('\n'), /\[weft:ocr\] .*"wasm" takes the model[^]*Gather "pick" is on wasm/);
    const feeds = { i: new ort.Tensor('int64', [0]) };
    await session.run(feeds, { tag: 'page 1' });
    assert.match(lines.splice(0).join('\n'), /^log: \[weft:ocr:page 1\] Gather "pick": .* ms\n.*Ran in/);
    await session.run(feeds, { logVerbosityLevel: 0 });
    assert.equal(lines.splice(0).length, 1);
    await session.run(feeds, { logSeverityLevel: 2 });
    assert.deepEqual(lines, []);
  });

  test('env.trace marks the timeline', async (t) => {
    const { env, TRACE } = await freshPackage();
    const { mock } = t.mock.method(console, 'timeStamp');
    TRACE('CPU', 'unseen');
    env.trace = true;
    TRACE('CPU', 'seen');
    assert.deepEqual(
      mock.calls.map((call) => call.arguments[0]),
      ['CPU::weft::seen'],
    );
  });
});
