// What transformers.js 2 and 3 take for granted beyond the declared API. tests/clients runs those libraries.
import assert from 'node:assert/strict';
import { test } from 'node:test';

import { load, ort, row } from './support.js';

test("a copy of a tensor's own members has its data, and serves as a feed", async () => {
  const session = await load('affine');
  const { sum } = await session.run({ x: { ...row().x } });
  assert.deepEqual([...Object.assign({}, sum).data], [2, 0, 6]);
});

test('data follows cpuData', () => {
  const { x } = row();
  x.cpuData = Float32Array.of(4, 5, 6);
  assert.equal({ ...x }.data, x.cpuData);
});

test('data is copied only while it is on the CPU, so that copying never throws', async () => {
  const download = async () => Float32Array.of(7);
  const tensor = ort.Tensor.fromGpuBuffer({ size: 16 }, { dims: [1], download });
  assert.ok(!('data' in { ...tensor }));
  await tensor.getData();
  assert.deepEqual({ ...tensor }.data, Float32Array.of(7));
  tensor.dispose();
  assert.ok(!('data' in { ...tensor }));
  assert.throws(() => tensor.data, /disposed/);
});

test('handler.dispose releases the session', async () => {
  const session = await load('affine');
  await session.handler.dispose();
  await assert.rejects(session.run(row()), /released/);
});
