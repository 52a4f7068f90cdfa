// The rules of ownership are the same for every device, so they are tested on stand-ins; real resources follow.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';

import { freshPackage, load, ort, usePages, watchConsole } from './support.js';

/* global helpers */

const { Tensor } = ort;
const VALUES = Float32Array.of(1, 2, 3, 4);
const DIMS = [1, 1, 1, 4];

const DEVICES = [
  ['gpu-buffer', 'gpuBuffer', { size: 16 }, (r, o) => Tensor.fromGpuBuffer(r, { dims: DIMS, ...o })],
  [
    'ml-tensor',
    'mlTensor',
    { dataType: 'float32', shape: [4] },
    (r, o) => Tensor.fromMLTensor(r, { dims: DIMS, ...o }),
  ],
  ['texture', 'texture', {}, (r, o) => Tensor.fromTexture(r, { width: 1, height: 1, ...o })],
];

for (const [location, member, resource, wrap] of DEVICES) {
  describe(location, () => {
    test("without callbacks the resource stays the caller's, and cannot be read", async (t) => {
      const destroy = t.mock.fn();
      const own = { ...resource, destroy };
      const tensor = wrap(own);
      assert.deepEqual([tensor.location, tensor.type, tensor.dims, tensor.size], [location, 'float32', DIMS, 4]);
      assert.equal(tensor[member], own);
      assert.equal(tensor.reshape([4])[member], own);
      assert.throws(() => tensor.data, /not on the CPU.*getData/);
      await assert.rejects(tensor.getData(), /without a download function/);
      await assert.rejects((await load('loose')).run({ x: tensor }), /"x".*without a download function/);
      tensor.dispose();
      assert.equal(destroy.mock.callCount(), 0);
      assert.throws(() => tensor[member], /disposed/);
    });

    test('getData downloads once, and dispose is called once', async (t) => {
      const [download, dispose] = [t.mock.fn(async () => VALUES), t.mock.fn()];
      const tensor = wrap(resource, { download, dispose });
      assert.throws(() => tensor.reshape([4]), /owns its device resource/);
      const both = Promise.all([tensor.getData(), tensor.getData()]);
      assert.throws(() => tensor.dispose(), /being downloaded/);
      assert.deepEqual(await both, [VALUES, VALUES]);
      assert.deepEqual([tensor.location, tensor.data, dispose.mock.callCount()], ['cpu', VALUES, 0]);
      await tensor.getData(true);
      assert.deepEqual([download.mock.callCount(), dispose.mock.callCount(), tensor.data], [1, 1, VALUES]);
      tensor.dispose();
      assert.equal(dispose.mock.callCount(), 1);
    });

    test('a feed is downloaded for each run, and stays on its device', async () => {
      let calls = 0;
      const x = wrap(resource, { download: async () => (calls++, VALUES.map((value) => value * 10 ** calls)) });
      const session = await load('loose');
      assert.deepEqual([...(await session.run({ x })).y.data], [-10, -20, -30, -40]);
      assert.deepEqual([...(await session.run({ x })).y.data], [-100, -200, -300, -400]);
      assert.equal(x.location, location);
      await assert.rejects(session.run({ x }, { y: x }), new RegExp(`fetch "y" is at ${location}`));
    });

    test('a download of the wrong length is refused, and can be retried', async () => {
      const results = [new Float32Array(3), new Float32Array(3), VALUES];
      const x = wrap(resource, { download: async () => results.shift() });
      await assert.rejects((await load('loose')).run({ x }), /"x".*length 4, not 3/);
      await assert.rejects(x.getData(), /length 4, not 3/);
      assert.equal(await x.getData(), VALUES);
    });
  });
}

test('wrong arguments are named', () => {
  assert.throws(() => Tensor.fromGpuBuffer({}), /options must be an object with dims/);
  assert.throws(() => Tensor.fromGpuBuffer(null, { dims: [1] }), /gpuBuffer must be a GPUBuffer, but is null/);
  assert.throws(() => Tensor.fromGpuBuffer({}, { dims: [1], dataType: 'float64' }), /dataType.*"float64"/);
  assert.throws(() => Tensor.fromMLTensor({}, {}), /dims must be/);
  assert.throws(() => Tensor.fromMLTensor({}, { dims: [1], download: 1 }), /download must be a function/);
  assert.throws(() => Tensor.fromTexture({}, { width: 1 }), /height must be/);
  assert.throws(() => Tensor.fromTexture({}, { width: 1, height: 1, format: 'YUV' }), /format.*"YUV"/);
  assert.deepEqual(Tensor.fromTexture({}, { width: 3, height: 2 }).dims, [1, 2, 3, 4]);
});

test('a feed is checked against its resource: int64 takes eight bytes, and bool one', async () => {
  const feed = async (factory, resource, dataType, data) => {
    const x = Tensor[factory](resource, { dims: [3], dataType, download: async () => data });
    return (await (await load(`identity-${dataType}`)).run({ x })).y.data;
  };
  const [longs, flags] = [BigInt64Array.of(1n, 2n, 3n), Uint8Array.of(1, 0, 1)];
  assert.deepEqual(await feed('fromGpuBuffer', { size: 24 }, 'int64', longs), longs);
  assert.deepEqual(await feed('fromGpuBuffer', { size: 4 }, 'bool', flags), flags);
  assert.deepEqual(await feed('fromMLTensor', { dataType: 'uint8', shape: [3] }, 'bool', flags), flags);
  await assert.rejects(feed('fromGpuBuffer', { size: 16 }, 'int64', longs), /at least 24 bytes.*but is 16/);
  await assert.rejects(feed('fromMLTensor', { dataType: 'int32', shape: [3] }, 'int64', longs), /dataType.*"int32"/);
  await assert.rejects(feed('fromMLTensor', { dataType: 'int64', shape: [2] }, 'int64', longs), /shape.*\[2\]/);
});

test('verbose output shows each device tensor made and freed', async (t) => {
  const { env, Tensor } = await freshPackage();
  const lines = watchConsole(t);
  const makeAndFree = () => Tensor.fromGpuBuffer({}, { dims: [2], dispose() {} }).dispose();
  makeAndFree();
  assert.deepEqual(lines, []);
  env.logLevel = 'verbose';
  makeAndFree();
  assert.deepEqual(
    lines,
    ['Made', 'Freed'].map((verb) => `log: [weft] ${verb} a gpu-buffer tensor: float32 [2]`),
  );
});

describe('in a browser', () => {
  const inPage = usePages();

  test('a real GPUBuffer feeds the CPU engine by its download', async () => {
    const sum = await inPage(async () => {
      const device = await (await navigator.gpu.requestAdapter()).requestDevice();
      const buffer = device.createBuffer({ size: 16, usage: GPUBufferUsage.COPY_DST | GPUBufferUsage.MAP_READ });
      device.queue.writeBuffer(buffer, 0, Float32Array.of(1, 2, 3));
      const download = async () => {
        await buffer.mapAsync(GPUMapMode.READ);
        return new Float32Array(buffer.getMappedRange().slice(0, 12));
      };
      const session = await helpers.load('affine');
      return [...(await session.run({ x: ort.Tensor.fromGpuBuffer(buffer, { dims: [1, 3], download }) })).sum.data];
    });
    assert.deepEqual(sum, [2, 0, 6]);
  });

  test('float16 is a Float16Array, and its bits may be swapped for a Uint16Array as transformers.js does', async () => {
    const seen = await inPage(async () => {
      const session = await helpers.load('identity-float16');
      const x = new ort.Tensor('float16', Uint16Array.of(0x3c00, 0xc100));
      const given = [x.data.constructor.name, new ort.Tensor(x.data).type];
      x.cpuData = new Uint16Array(x.cpuData.buffer);
      const { y } = await session.run({ x });
      return [...given, x.data.constructor.name, y.data.constructor.name, ...y.data];
    });
    assert.deepEqual(seen, ['Float16Array', 'float16', 'Uint16Array', 'Float16Array', 1, -2.5]);
  });
});
