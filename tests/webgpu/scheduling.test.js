// When work reaches the GPU: long runs in parts, what follows a lost device, and tuning.
import assert from 'node:assert/strict';
import { test } from 'node:test';

import { usePage } from './support.js';

const inPage = usePage();

test('a long run is sent in parts, and can be cancelled between them', async () => {
  const found = await inPage(async ({ load, during, failure }) => {
    const session = await load('long');
    // The work is only counted: a software adapter would take minutes over it.
    let groups = 0;
    GPUComputePassEncoder.prototype.dispatchWorkgroups = (across, down) => (groups += across * down);
    const x = new ort.Tensor(new Float32Array(2048 * 2048), [2048, 2048]);
    const { submit: whole, mapAsync } = await during(() => session.run({ x }));
    const [controller, { onSubmittedWorkDone }] = [new AbortController(), GPUQueue.prototype];
    GPUQueue.prototype.onSubmittedWorkDone = async function () {
      await new Promise((resolve) => setTimeout(resolve, 100));
      controller.abort(new Error('enough'));
      return onSubmittedWorkDone.call(this);
    };
    let error;
    // The next run waits for the cancelled one to end.
    const { submit: both } = await during(async () => {
      error = await failure(session.run({ x }, { signal: controller.signal }));
      await session.run({ x });
    });
    return { whole, mapAsync, error, cancelled: both - whole, ran: groups > 0 };
  });
  assert.deepEqual(found, { whole: 40, mapAsync: 1, error: 'Error: enough', cancelled: 18, ran: true });
});

test('a run that loses the device is sent again in shorter parts, and after a second loss goes to the CPU', async () => {
  const found = await inPage(async ({ load, during }) => {
    // As a watchdog would, this ends a device on its first submit, and not as `destroy()` reports it.
    let crashes = 0;
    const [{ submit }, { get }] = [GPUQueue.prototype, Object.getOwnPropertyDescriptor(GPUDevice.prototype, 'lost')];
    const lost = function () {
      return get.call(this).then(() => ({ reason: 'unknown', message: 'it took too long' }));
    };
    Object.defineProperty(GPUDevice.prototype, 'lost', { get: lost });
    GPUQueue.prototype.submit = function (buffers) {
      if (crashes-- > 0) ort.env.webgpu.device.destroy();
      submit.call(this, buffers);
    };
    const session = await load('chain');
    const x = new ort.Tensor(new Float32Array(1 << 16).fill(2));
    async function run(count) {
      let y;
      crashes = count;
      const { submit } = await during(async () => ({ y } = await session.run({ x })));
      return { submit, isRight: y.data.every((value) => value === 5), provider: session.placement[0].provider };
    }
    return { runs: [await run(0), await run(1), await run(1)], reason: session.placement[0].reason };
  });
  const [whole, parted, left] = found.runs;
  assert.deepEqual(whole, { submit: 1, isRight: true, provider: 'webgpu' });
  assert.deepEqual(parted, { submit: 1 + 8, isRight: true, provider: 'webgpu' });
  assert.deepEqual([left.isRight, left.provider], [true, 'wasm']);
  assert.match(found.reason, /it took too long.*shorter submits did not prevent that/);
});

test('tuning follows the first result, keeps the fastest tile for the adapter, and can be turned off', async () => {
  const found = await inPage(async ({ load, list, watch }) => {
    const [codes, pipelines] = [new Map(), new Map()];
    watch(GPUDevice, 'createShaderModule', (_, module, { code }) => codes.set(module, code));
    watch(GPUDevice, 'createComputePipelineAsync', (_, made, { compute }) =>
      made.then((one) => pipelines.set(one, codes.get(compute.module))),
    );
    let [slices, trials, device] = [];
    watch(
      GPUComputePassEncoder,
      'setPipeline',
      (_, __, one) => (slices = Number(/SLICES = (\d+)/.exec(pipelines.get(one))[1])),
    );
    // The clock says that a tile is the faster the fewer its slices.
    const timed = new Set();
    GPUCommandEncoder.prototype.resolveQuerySet = function (...[, , , target]) {
      const times = device.createBuffer({ size: 16, usage: GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST });
      device.queue.writeBuffer(times, 0, BigUint64Array.of(0n, BigInt(slices * 1e6)));
      this.copyBufferToBuffer(times, 0, target, 0, 16);
      timed.add(slices);
      trials++;
    };
    const { createBuffer } = GPUDevice.prototype;
    GPUDevice.prototype.createBuffer = function ({ size, usage }) {
      return createBuffer.call((device = this), { size, usage: usage | GPUBufferUsage.COPY_DST });
    };
    const feeds = { x: new ort.Tensor(new Float32Array(64).fill(2), [1, 64]) };
    const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
    async function run(session) {
      const y = (await list((await session.run(feeds)).y))[63];
      return { y, slices };
    }
    async function trialsOf(options) {
      trials = 0;
      await run(await load('weighted', {}, options));
      await pause(300);
      return trials;
    }

    const onSoftware = await trialsOf({});
    Object.defineProperty(GPUDevice.prototype, 'adapterInfo', {
      value: { vendor: 'some maker', isFallbackAdapter: false },
    });
    ort.env.webgpu.device.destroy();
    const turnedOff = await trialsOf({ autotune: false });
    const session = await load('weighted');
    const first = await run(session);
    const beforeFirst = trials;
    while (
      trials === 0 ||
      (await run(session)).slices === first.slices ||
      slices > Math.min(...timed) ||
      trials < 2 * timed.size
    ) {
      await pause(100);
    }
    await pause(300);
    const [tuned, fewest] = [await run(session), Math.min(...timed)];
    ort.env.webgpu.device.destroy();
    const later = await trialsOf({});
    return {
      onSoftware,
      turnedOff,
      beforeFirst,
      later,
      ys: [first.y, tuned.y],
      slices: [first.slices, tuned.slices, slices, fewest],
    };
  });
  const {
    slices: [initial, tuned, onNewDevice, fewest],
    ...rest
  } = found;
  assert.deepEqual(rest, { onSoftware: 0, turnedOff: 0, beforeFirst: 0, later: 0, ys: [6, 6] });
  assert.ok(fewest < initial);
  assert.deepEqual([tuned, onNewDevice], [fewest, fewest]);
});
