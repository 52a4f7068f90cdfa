// A model that fills much of a 32-bit memory.
import assert from 'node:assert/strict';
import { test } from 'node:test';

import { cacheUrl, generated, inRoot, ISOLATION, useSite } from '../support/index.js';

const site = useSite({ headers: ISOLATION });
const folder = cacheUrl(await generated('large', inRoot('tests', 'limits', 'large.py')));

for (const settings of [{ numThreads: 1 }, { numThreads: 2, proxy: true }]) {
  test(`3 GiB of external weights load and run with ${JSON.stringify(settings)}`, async (t) => {
    const page = await site.open();
    t.after(() => page.close());
    const found = await page.evaluate(
      async (url, settings) => {
        Object.assign(ort.env.wasm, settings);
        const session = await ort.InferenceSession.create(url);
        const { x48 } = await session.run({ x0: new ort.Tensor('float32', [...Array(4096).keys()], [1, 4096]) });
        return [...x48.data];
      },
      `${folder}/model.onnx`,
      settings,
    );
    const moved = (48 * 49) / 2;
    assert.deepEqual(
      found,
      Array.from({ length: 4096 }, (_, index) => (index + 4096 - moved) % 4096),
    );
  });
}
