// KV caches that grow in place and stay values, and how much memory the device holds.
import assert from 'node:assert/strict';
import { test } from 'node:test';

import { usePage } from './support.js';

const inPage = usePage();

test('a cache grows with no copy and no new object until its capacity is passed', async () => {
  const found = await inPage(async (tools) => {
    const { decoder } = await import('/tests/webgpu/decoding.js');
    const found = {};
    for (const name of ['grouped-float', 'grouped-float16', 'joined-float', 'heads-float', 'standard-float16']) {
      const { start, step, check, faults } = await decoder(tools, name);
      let state = await step(start(), 116);
      const calls = [];
      while (state.length < 131) calls[state.length + 1] = (state = await step(state)).calls;
      await check(state);
      const distinct = (...lists) => [...new Set(lists.flat().map((each) => Object.values(each).join()))];
      const warm = distinct(calls.slice(122, 128), calls.slice(131));
      found[name] = { faults, warm, hasMoved: calls[129].createBuffer >= 2 };
    }
    return found;
  });
  // The only copies are for the one map: of `y`, and of a scatter's report.
  assert.deepEqual(found, {
    'grouped-float': { faults: [], warm: ['0,0,0,2,1'], hasMoved: true },
    'grouped-float16': { faults: [], warm: ['0,0,0,2,1'], hasMoved: true },
    'joined-float': { faults: [], warm: ['0,0,0,1,1'], hasMoved: true },
    'heads-float': { faults: [], warm: ['0,0,0,1,1'], hasMoved: true },
    'standard-float16': { faults: [], warm: ['0,0,0,1,1'], hasMoved: true },
  });
});

test('caches are values: branches, old ones read later, other sessions, and writes to gpuBuffer', async () => {
  const faults = await inPage(async (tools) => {
    const { decoder } = await import('/tests/webgpu/decoding.js');
    const all = [];
    for (const name of ['grouped-float', 'joined-float16']) {
      const { gpu, start, step, check, faults } = await decoder(tools, name);
      const root = await step(start([0, 0]), 5);
      const [left, right] = [await step(root), await step(root)];
      const [leftChild, rightChild] = [await step(left), await step(right)];

      // What the caller gets is dense, and shared with no other cache.
      const exposed = await step(leftChild);
      const child = await step(exposed);
      const Elements = name.endsWith('16') ? Uint16Array : Float32Array;
      await check(exposed, async ({ gpuBuffer, size }) => {
        const data = await tools.download(gpuBuffer, Elements, size);
        ort.env.webgpu.device.queue.writeBuffer(gpuBuffer, 0, new Elements(size));
        return data;
      });
      const zeros = ({ type, size, dims }) => new ort.Tensor(type, new Elements(size), dims);
      const cleared = await step({
        ...exposed,
        wanted: { pk: zeros(exposed.wanted.pk), pv: zeros(exposed.wanted.pv) },
      });

      // One tensor may be fed as both caches, and a past may come from the CPU.
      const doubled = ({ pv }) => ({ pk: pv, pv });
      const twin = name.startsWith('grouped') && {
        ...rightChild,
        found: doubled(rightChild.found),
        wanted: doubled(rightChild.wanted),
      };
      const others = [await step({ ...right, found: right.wanted }), ...(twin ? [await step(twin)] : [])];

      await gpu.release();
      const elsewhere = await step(child, 1, await tools.load(name, { preferredOutputLocation: { v: 'gpu-buffer' } }));
      for (const state of [root, left, right, leftChild, rightChild, child, cleared, elsewhere, ...others])
        await check(state);
      all.push(...faults);
    }
    return all;
  });
  assert.deepEqual(faults, []);
});

test('a padded batch writes into its past, so its caches are copied until another sequence begins', async () => {
  const found = await inPage(async (tools) => {
    const { decoder } = await import('/tests/webgpu/decoding.js');
    const { start, step, check, faults } = await decoder(tools, 'grouped-float');
    const states = [await step(start([0, 2]), 5)];
    while (states.length < 4) states.push(await step(states.at(-1)));
    for (const state of states) await check(state);
    const fresh = await step(await step(await step(start([0, 0]), 5)));
    return { faults, maps: states.map(({ calls }) => calls.mapAsync), made: fresh.calls.createBuffer };
  });
  assert.deepEqual(found, { faults: [], maps: [1, 2, 1, 1], made: 0 });
});

test('a state that is fed back and disposed of takes turns in two buffers, and an input passes through', async () => {
  const found = await inPage(async ({ load, floats, list, during, buffers }) => {
    const session = await load('pair', { preferredOutputLocation: 'gpu-buffer' });
    let [{ y: x }, calls, same] = [await session.run({ x: floats(1, -2) }, ['y'])];
    for (let turn = 0; turn < 4; turn++) {
      calls = await during(async () => {
        const { y } = await session.run({ x }, ['y']);
        x.dispose();
        x = y;
      });
    }
    const before = buffers.size;
    const { submit } = await during(async () => ({ same } = await session.run({ x }, ['same'])));
    const passing = { submit, made: buffers.size - before };
    const areApart = x.gpuBuffer !== same.gpuBuffer;
    x.dispose();
    return { groups: calls.createBindGroup, passing, areApart, same: await list(same) };
  });
  assert.deepEqual(found, { groups: 0, passing: { submit: 0, made: 0 }, areApart: true, same: [-1, 2] });
});

test('sessions share working memory, which shrinks once large shapes are no longer seen', async () => {
  const found = await inPage(async ({ load, buffers }) => {
    const megabytes = () => Math.round([...buffers].reduce((sum, { size }) => sum + size, 0) / 2 ** 20);
    const ones = (rows) => ({ x: new ort.Tensor(new Float32Array(rows * 1024).fill(1), [rows, 1024]) });
    const sessions = [await load('twice'), await load('twice')];
    // Side by side, neither may use the other's buffers before they are known to be good.
    const results = await Promise.all(sessions.map((session, index) => session.run(ones(2 + index))));
    const errors = results.map(({ y }) => Math.max(...y.data.map((value) => Math.abs(value * y.dims[0] - 1))));
    // From here the work is only counted.
    GPUComputePassEncoder.prototype.dispatchWorkgroups = () => {};
    for (const rows of [1280, 1536, 1792, 2048]) await sessions[0].run(ones(rows));
    const one = megabytes();
    await sessions[1].run(ones(2048));
    const two = megabytes();
    for (let turn = 0; turn < 9; turn++) for (const session of sessions) await session.run(ones(2));
    const later = megabytes();
    await Promise.all(sessions.map((session) => session.release()));
    return { isRight: errors.every((error) => error < 1e-6), one, two, later, left: buffers.size };
  });
  // The feed, the middle and the result take 8 MB each. Each session has a buffer of its own to read back through.
  assert.deepEqual(found, { isRight: true, one: 8 * 4, two: 8 * 5, later: 0, left: 0 });
});

test('tensors that fit no buffer move all their nodes at once', async () => {
  const found = await inPage(async ({ load, bareDevice, places }) => {
    const device = await bareDevice();
    // A device as small as this leaves the CPU little to do.
    const limits = Object.create(null);
    for (const key in device.limits) limits[key] = device.limits[key];
    Object.defineProperty(device, 'limits', { value: { ...limits, maxBufferSize: 1 << 16 } });
    const session = await load('outer', { graphOptimizationLevel: 'disabled' }, { device });
    let reloads = 0;
    const { fetch } = globalThis;
    globalThis.fetch = (...args) => (reloads++, fetch(...args));
    const ones = (...dims) => new ort.Tensor(new Float32Array(200).fill(1), dims);
    const { y, w } = await session.run({ x: ones(200, 1), z: ones(1, 200) });
    return {
      reloads,
      isRight: y.data.every((sum) => Math.abs(sum - 1) < 1e-5) && w.data[0] === 1,
      places: places(session).sort(),
    };
  });
  const places = ['apart webgpu', 'product wasm', 'sine wasm', 'total wasm', 'turn wasm', 'weigh wasm'];
  assert.deepEqual(found, { reloads: 1, isRight: true, places });
});
