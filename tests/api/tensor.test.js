import assert from 'node:assert/strict';
import { test } from 'node:test';
import { runInNewContext } from 'node:vm';

import { load, ort, row } from './support.js';

const { Tensor } = ort;

const SAMPLES = {
  float32: Float32Array.of(1.5, -0, NaN),
  float64: Float64Array.of(1e300, -2, 0.1),
  int8: Int8Array.of(-128, 0, 127),
  int16: Int16Array.of(-32768, 1, 32767),
  int32: Int32Array.of(-(2 ** 31), 1, 2 ** 31 - 1),
  int64: BigInt64Array.of(-(2n ** 63n), 1n, 2n ** 63n - 1n),
  uint8: Uint8Array.of(0, 1, 255),
  uint16: Uint16Array.of(0, 1, 65535),
  uint32: Uint32Array.of(0, 1, 2 ** 32 - 1),
  uint64: BigUint64Array.of(0n, 1n, 2n ** 64n - 1n),
  string: ['', 'naïve', '🧵'],
};
const NAMED_SAMPLES = {
  ...SAMPLES,
  bool: Uint8Array.of(1, 0, 1),
  float16: new Tensor('float16', Uint16Array.of(0x3c00, 0xc100, 0x7c00)).data,
  int4: Uint8Array.of(0x8f, 0x07),
  uint4: Uint8Array.of(0xf0, 0x09),
};

test('the type is inferred from the data, which is kept and has one dimension', () => {
  for (const [type, data] of Object.entries(SAMPLES)) {
    const tensor = new Tensor(data);
    assert.deepEqual([tensor.type, tensor.dims, tensor.size, tensor.location], [type, [3], 3, 'cpu']);
    assert.equal(tensor.data, data);
  }
  assert.deepEqual(new Tensor([true, false]).data, Uint8Array.of(1, 0));
  assert.deepEqual(new Tensor(Uint8ClampedArray.of(1, 2), [2, 1]).data, Uint8Array.of(1, 2));
});

for (const [type, data] of Object.entries(NAMED_SAMPLES)) {
  test(`${type} goes through a model unchanged, also when empty`, async () => {
    const session = await load(`identity-${type}`);
    const { y } = await session.run({ x: new Tensor(type, data, [3]) });
    assert.ok(y instanceof Tensor);
    assert.deepEqual([y.type, y.dims, y.data], [type, [3], data]);
    assert.notEqual(y.data, data);
    const empty = await session.run({ x: new Tensor(type, data.slice(0, 0), [0]) });
    assert.deepEqual([empty.y.dims, empty.y.data.length], [[0], 0]);
  });
}

test('plain arrays become the array of their type', () => {
  assert.deepEqual(new Tensor('float32', [1, 2], [1, 2]).data, Float32Array.of(1, 2));
  assert.deepEqual(new Tensor('int64', [1, 2n ** 60n]).data, BigInt64Array.of(1n, 2n ** 60n));
  assert.deepEqual(new Tensor('bool', [true, 0, 256]).data, Uint8Array.of(1, 0, 1));
  const nibbles = new Tensor('int4', [-1, -8, 7]);
  assert.deepEqual([nibbles.dims, nibbles.data], [[3], Uint8Array.of(0x8f, 0x07)]);
  assert.deepEqual(new Tensor('uint4', Uint8Array.of(1, 2)).dims, [4]);
});

test('numbers round to the nearest float16, ties to even', () => {
  const cases = [
    [0, 0],
    [-0, 0x8000],
    [1, 0x3c00],
    [-2.5, 0xc100],
    [0.1, 0x2e66],
    [65504, 0x7bff],
    [65519, 0x7bff],
    [65520, 0x7c00],
    [-Infinity, 0xfc00],
    [2 ** -24, 1],
    [2 ** -25, 0],
    [2 ** -14, 0x400],
    [1 + 2 ** -11, 0x3c00],
    [1 + 3 * 2 ** -11, 0x3c02],
    [2 - 2 ** -12, 0x4000],
    [NaN, 0x7e00],
  ];
  const { data } = new Tensor(
    'float16',
    cases.map(([value]) => value),
  );
  assert.deepEqual(
    [...new Uint16Array(data.buffer)],
    cases.map(([, bits]) => bits),
  );
});

test('the engine reads int4 with its sign, and any non-zero byte as true', async () => {
  const nibbles = await (await load('int4-to-float')).run({ x: new Tensor('int4', Int8Array.of(-113, 7), [3]) });
  assert.deepEqual([...nibbles.y.data], [-1, -8, 7]);
  const flags = await (await load('bool-to-float')).run({ x: new Tensor('bool', Uint8Array.of(0, 1, 255)) });
  assert.deepEqual([...flags.y.data], [0, 1, 1]);
});

test('views, shared memory and arrays of another realm are fed as they are', async () => {
  const session = await load('affine');
  const shared = new Float32Array(new SharedArrayBuffer(12)).map((_, index) => index + 1);
  for (const data of [
    Float32Array.of(9, 1, 2, 3, 9).subarray(1, 4),
    shared,
    runInNewContext('Float32Array.of(1,2,3)'),
  ]) {
    assert.deepEqual([...(await session.run({ x: new Tensor('float32', data, [1, 3]) })).sum.data], [2, 0, 6]);
  }
});

test('a wrong argument is named, with its value and what is allowed', () => {
  const cases = [
    [['float', [1]], /type must be one of "float32".*but is "float"/],
    [['float32', Int32Array.of(1)], /must be of class Float32Array, but is .*Int32Array/],
    [['float32', [1, 'two']], /Element 1 .* a number, but is "two"/],
    [['int64', [1.5]], /Element 0 .* an integer, but is 1.5/],
    [['string', [1]], /must be a string/],
    [['string', 'text'], /an array of strings/],
    [[[1, 2]], /first argument must be a type/],
    [[], /first argument .* undefined/],
    [['float32', [1, 2], [3]], /dims \[3\] needs data of length 3, not 2/],
    [['int4', Uint8Array.of(1, 2, 3), [3]], /length 2, not 3/],
    ...[[-1], [0.5], ['1'], [0, -1], 1, null].map((dims) => [
      ['float32', [1], dims],
      /dims must be an array of non-neg/,
    ]),
  ];
  for (const [args, message] of cases) assert.throws(() => new Tensor(...args), message);
});

test('reshape shares the data and keeps the count', () => {
  const tensor = new Tensor('float32', [1, 2, 3, 4]);
  assert.deepEqual(tensor.reshape([2, 2]).dims, [2, 2]);
  assert.equal(tensor.reshape([4, 1]).data, tensor.data);
  assert.throws(() => tensor.reshape([3]), /3 elements.*has 4/);
});

test('a disposed tensor says so', async () => {
  const { x } = row();
  assert.equal(await x.getData(), x.data);
  assert.throws(() => x.gpuBuffer, /not in a GPUBuffer but at cpu/);
  x.dispose();
  x.dispose();
  assert.equal(x.location, 'none');
  for (const use of [() => x.data, () => x.texture, () => x.reshape([3]), () => x.toImageData()]) {
    assert.throws(use, /disposed/);
  }
  await assert.rejects(x.getData(), /disposed/);
  await assert.rejects((await load('affine')).run({ x }), /"x" is a disposed tensor/);
});

test('a pinned buffer is not copied, works as a feed, and is written in place', async () => {
  const [input, memory] = [Float32Array.of(1, 2, 3), new Float32Array(5).fill(9)];
  assert.deepEqual(Tensor.fromPinnedBuffer('float32', input).dims, [3]);
  const x = Tensor.fromPinnedBuffer('float32', input, [1, 3]);
  const sum = Tensor.fromPinnedBuffer('float32', memory.subarray(1, 4), [1, 3]);
  assert.deepEqual([x.location, x.reshape([3]).location], ['cpu-pinned', 'cpu-pinned']);
  assert.equal(x.data, input);

  const session = await load('affine');
  assert.equal((await session.run({ x }, { sum })).sum, sum);
  assert.deepEqual([...memory], [9, 2, 0, 6, 9]);
  input[0] = 10;
  await session.run({ x }, { sum });
  assert.deepEqual([...memory], [9, 11, 0, 6, 9]);

  assert.throws(() => Tensor.fromPinnedBuffer('string', ['a']), /type must be one of .* but is "string"/);
  assert.throws(() => Tensor.fromPinnedBuffer('float32', [1]), /must be of class Float32Array/);
  assert.throws(() => Tensor.fromPinnedBuffer('float32', input, [2]), /length 2, not 3/);
});
