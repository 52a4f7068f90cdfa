// Sessions on WebGPU: what a run asks of the device, tensors that stay there, fallback, and faults.
import assert from 'node:assert/strict';
import { test } from 'node:test';

import { usePage } from './support.js';

const inPage = usePage();

test('a warm run is one submit and one map, and a new shape needs no new shader', async () => {
  const found = await inPage(async ({ load, during, floats, shaders }) => {
    const session = await load('pair', { enableGraphCapture: true });
    await session.run({ x: floats(1, 2, 3) });
    const compiled = shaders.length;
    const warm = await during(() => session.run({ x: floats(4, 5, 6) }));
    const { y } = await session.run({ x: floats(1, 2, 3, 4, 5) });
    return { warm, y: [...y.data], more: shaders.length - compiled };
  });
  const warm = { submit: 1, mapAsync: 1, writeBuffer: 1, createBindGroup: 0, dispatchWorkgroups: 2 };
  assert.deepEqual(found, { warm, y: [-1, -2, -3, -4, -5], more: 0 });
});

test('feeds and preallocated outputs bind with no trip through the CPU, and may be the same buffer', async () => {
  const found = await inPage(async ({ load, during, onGpu, list }) => {
    const session = await load('chain');
    const [x, y, both] = [
      [1, -2, 3],
      [0, 0, 0],
      [5, 6, 7],
    ].map((values) => onGpu(Float32Array.from(values)));
    await session.run({ x: both }, { y: both });
    let results;
    const { mapAsync, writeBuffer } = await during(async () => (results = await session.run({ x }, { y })));
    return { mapAsync, writeBuffer, isSame: results.y === y, y: await list(y), both: await list(both) };
  });
  assert.deepEqual(found, { mapAsync: 0, writeBuffer: 0, isSame: true, y: [3, 1, 7], both: [11, 13, 15] });
});

test('int64 takes eight bytes in a buffer, and bool and uint8 one', async () => {
  const found = await inPage(async ({ load, onGpu, list }) => {
    const session = await load('types', { preferredOutputLocation: 'gpu-buffer' });
    const wide = onGpu(BigInt64Array.of(2n ** 40n, -3n, 2n ** 31n), 'int64');
    const [flags, bytes] = [onGpu(Uint8Array.of(0, 7, 1), 'bool'), onGpu(Uint8Array.of(1, 200, 128), 'uint8')];
    return Promise.all(Object.values(await session.run({ wide, flags, bytes })).map(list));
  });
  assert.deepEqual(found, [
    [2 ** 41, -6, 2 ** 32],
    [1, 0, 0],
    [2, 144, 0],
  ]);
});

test('results stay on the GPU for later runs and other sessions, and each buffer is destroyed by its owner', async () => {
  const found = await inPage(async ({ load, floats, onGpu, list, buffers }) => {
    const [pair, chain] = await Promise.all(
      ['pair', 'chain'].map((name) => load(name, { preferredOutputLocation: 'gpu-buffer' })),
    );
    const weighted = await load('weighted');
    await weighted.run({ x: new ort.Tensor(new Float32Array(64), [1, 64]) });
    const x = onGpu(Float32Array.of(1, -2));
    const { y, z, same } = await pair.run({ x });
    const again = (await chain.run({ x: y })).y;
    const later = await pair.run({ x: floats(8, 9) }, ['y']);
    await Promise.all([pair, chain, weighted].map((session) => session.release()));
    const kept = [y, z, same, again, later.y];
    const [locations, afterRelease] = [kept.map(({ location }) => location), buffers.size];
    const values = await Promise.all(kept.map(list));
    kept.forEach((tensor) => tensor.dispose());
    return {
      locations: [...new Set(locations)],
      afterRelease,
      values,
      isCallersLeft: buffers.size === 1 && buffers.has(x.gpuBuffer),
    };
  });
  const values = [
    [-1, 2],
    [1, 2],
    [1, -2],
    [1, 5],
    [-8, -9],
  ];
  assert.deepEqual(found, { locations: ['gpu-buffer'], afterRelease: 6, values, isCallersLeft: true });
});

test('what the GPU cannot do, or is told not to, runs on the CPU, and placement says why', async () => {
  const found = await inPage(async ({ load, floats, places }) => {
    const [mixed, forced] = [await load('mixed'), await load('chain', {}, { forceCpuNodeNames: ['rectify'] })];
    const results = [await mixed.run({ x: floats(-4, -9) }), await forced.run({ x: floats(-4, 9) })];
    const reasons = [mixed, forced].map(({ placement }) => placement.find(({ reason }) => reason).reason);
    return { values: results.map(({ y }) => [...y.data]), mixed: places(mixed), forced: places(forced), reasons };
  });
  assert.deepEqual(found, {
    values: [
      [2, 5],
      [1, 19],
    ],
    mixed: ['negate webgpu', 'widen wasm', 'root wasm', 'narrow wasm', 'total webgpu'],
    forced: ['double webgpu', 'rectify wasm', 'shift webgpu'],
    reasons: ['webgpu: WGSL has no float64', 'webgpu: it is listed in forceCpuNodeNames'],
  });
});

test('the flags of env.webgpu choose the adapter, and with none the next provider takes over', async () => {
  const { asked, placement } = await inPage(async ({ load }) => {
    let asked;
    navigator.gpu.requestAdapter = async (options) => ((asked = options), null);
    Object.assign(ort.env.webgpu, { powerPreference: 'low-power', forceFallbackAdapter: true });
    const { placement } = await load('rows', { executionProviders: ['webgpu', 'wasm'] });
    return { asked, placement };
  });
  assert.deepEqual(asked, { powerPreference: 'low-power', forceFallbackAdapter: true });
  assert.deepEqual([placement[0].provider, placement[0].reason], ['wasm', 'webgpu: WebGPU has no adapter here']);
});

test('bad data and bad buffers are errors, and the session goes on', async () => {
  const [index, division, destroyed, misfit, after] = await inPage(async ({ load, floats, onGpu, failure }) => {
    const [lookup, divide, chain] = await Promise.all(['lookup', 'divide', 'chain'].map((name) => load(name)));
    const gone = onGpu(Float32Array.of(1, 2));
    gone.gpuBuffer.destroy();
    return [
      await failure(lookup.run({ x: floats(1, 2), at: new ort.Tensor('int64', [0, 2 ** 32]) })),
      await failure(divide.run({ a: new ort.Tensor('int32', [1]), b: new ort.Tensor('int32', [0]) })),
      await failure(chain.run({ x: gone })),
      await failure(chain.run({ x: floats(1, 2) }, { y: onGpu(new Float32Array(3)) })),
      [...(await chain.run({ x: floats(1, 2) })).y.data],
    ];
  });
  assert.match(index, /"pick".*index 4294967296 is out of range for an axis of size 2/);
  assert.match(division, /"split".*division by zero/);
  assert.match(destroyed, /validation error.*destroyed/s);
  assert.match(misfit, /output "y".*float32 \[3\].*float32 \[2\]/);
  assert.deepEqual(after, [3, 5]);
});

test('when the GPU is out of memory, the work moves to the CPU', async () => {
  const { y, placement } = await inPage(async ({ load, floats }) => {
    const session = await load('chain');
    const pop = GPUDevice.prototype.popErrorScope;
    GPUDevice.prototype.popErrorScope = async function () {
      await pop.call(this);
      return new GPUOutOfMemoryError('no room');
    };
    return { y: [...(await session.run({ x: floats(1, 2) })).y.data], placement: session.placement };
  });
  assert.deepEqual(y, [3, 5]);
  assert.deepEqual([placement[0].provider, placement[0].reason], ['wasm', 'webgpu: the GPU is out of memory: no room']);
});

test('after a lost device the next run recovers, on a new device or on the CPU, and old tensors say so', async () => {
  const found = await inPage(async ({ load, list, failure }) => {
    const session = await load('weighted', { preferredOutputLocation: 'gpu-buffer' });
    const feeds = { x: new ort.Tensor(new Float32Array(64).fill(2), [1, 64]) };
    const { y: old } = await session.run(feeds);
    const state = async () => [(await list((await session.run(feeds)).y))[63], session.placement[0].provider];
    const first = ort.env.webgpu.device;
    first.destroy();
    const renewed = [...(await state()), ort.env.webgpu.device !== first];
    const errors = [await failure(session.run({ x: old })), await failure(old.getData())];
    navigator.gpu.requestAdapter = async () => null;
    ort.env.webgpu.device.destroy();
    return { renewed, errors, stranded: await state(), reason: session.placement[0].reason };
  });
  assert.deepEqual(
    [found.renewed, found.stranded],
    [
      [6, 'webgpu', true],
      [6, 'wasm'],
    ],
  );
  for (const message of [...found.errors, found.reason]) assert.match(message, /was lost/);
});

test("a caller's device is used within its limits: tensors beyond one binding, and over 65,535 workgroups", async () => {
  const found = await inPage(async ({ load, bareDevice, places }) => {
    const device = await bareDevice();
    const session = await load('chain', {}, { device });
    const count = device.limits.maxStorageBufferBindingSize / 4 + 1000;
    const x = new Float32Array(count).map((_, index) => index % 1001);
    const { data } = (await session.run({ x: new ort.Tensor(x) })).y;
    const wrong = data.findIndex((value, index) => value !== 2 * x[index] + 1);
    return {
      wrong,
      places: places(session).filter((place) => place.endsWith('wasm')),
      shared: ort.env.webgpu.device ?? null,
    };
  });
  assert.deepEqual(found, { wrong: -1, places: [], shared: null });
});

test('findDifference names the first node that differs, and by how much', async () => {
  const { none, exact, cpuOnly } = await inPage(async ({ load, failure }) => {
    const feeds = { x: new ort.Tensor(new Float32Array(50_000).map((_, index) => 1 / (index + 1))) };
    const session = await load('sum');
    const cpuOnly = await failure((await load('sum', { executionProviders: ['wasm'] })).findDifference(feeds));
    const exact = await session.findDifference(feeds, { absolute: 0, relative: 0 });
    return { none: await session.findDifference(feeds), exact, cpuOnly };
  });
  assert.equal(none, null);
  assert.deepEqual([exact.node, exact.opType, exact.provider, exact.count], ['total', 'ReduceSum', 'webgpu', 1]);
  assert.ok(exact.error > 0 && exact.error === Math.abs(exact.actual - exact.expected));
  assert.match(cpuOnly, /needs a session whose provider is webgpu or webnn/);
});

test('profiles time each dispatch where there are timestamp queries, and the whole otherwise', async () => {
  const found = await inPage(async ({ load, bareDevice }) => {
    const [kernels, reported] = [[], []];
    ort.env.webgpu.profiling = { mode: 'default', ondata: ({ kernelType }) => reported.push(kernelType) };
    for (const device of [undefined, await bareDevice()]) {
      const session = await load('rows', { enableProfiling: true }, { device });
      await session.run({ x: new ort.Tensor(new Float32Array(4096), [64, 64]) });
      kernels.push(
        ...session
          .endProfiling()
          .filter(({ cat }) => cat === 'Node')
          .map(({ args }) => args.kernel),
      );
    }
    return { kernels, reported };
  });
  assert.deepEqual(found, { kernels: ['softmax', 'whole GPU segment'], reported: ['Softmax', 'Softmax'] });
});
