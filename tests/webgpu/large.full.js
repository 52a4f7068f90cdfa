// A model that is larger than WebAssembly's memory can be.
import assert from 'node:assert/strict';
import { totalmem } from 'node:os';
import { test } from 'node:test';

import { cacheUrl, generated, inRoot, useSite } from '../support/index.js';

const [WIDTH, LAYERS] = [4096, 72];
const site = useSite();
const skip = totalmem() < 15 * 2 ** 30 && 'the file and the weights need a machine with 16 GB of memory';

test('4.5 GiB of external weights load and run on WebGPU, passing through wasm one at a time', { skip }, async (t) => {
  const folder = cacheUrl(await generated('webgpu-large', inRoot('tests', 'webgpu', 'large.py')));
  const page = await site.open();
  t.after(() => page.close());
  const { y, providers, memory } = await page.evaluate(
    async (url, width) => {
      const session = await ort.InferenceSession.create(url, { executionProviders: ['webgpu'] });
      const results = await session.run({ x0: new ort.Tensor('float32', [...Array(width).keys()], [1, width]) });
      const providers = session.placement.map(({ provider }) => provider);
      return { y: [...Object.values(results)[0].data], providers, memory: (await session.memoryUsage()).wasm };
    },
    `${folder}/model.onnx`,
    WIDTH,
  );
  const moved = (LAYERS * (LAYERS + 1)) / 2;
  assert.deepEqual(providers, Array(LAYERS).fill('webgpu'));
  assert.deepEqual(
    y,
    Array.from({ length: WIDTH }, (_, index) => (index + WIDTH - moved) % WIDTH),
  );
  assert.ok(memory < 100 * 2 ** 20, `WebAssembly's memory grew to ${memory} bytes`);
});
