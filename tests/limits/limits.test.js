// What docs/limits.md promises about running, in real 32-bit memory. The limits at load are tested natively.
import assert from 'node:assert/strict';
import { test } from 'node:test';

import { cacheUrl, generated, inRoot, useSite } from '../support/index.js';

const site = useSite();
const folder = cacheUrl(await generated('limits', inRoot('tests', 'limits', 'models.py')));

/** Runs `greedy` and then `modest` on one session, and `modest` on a new one. Each maps inputs to their elements. */
async function attempt(url, greedy, modest, patience) {
  const run = async (session, values, options) => {
    const feeds = session.inputMetadata.map(({ name, type, shape }) => {
      return [name, new ort.Tensor(type, values[name], shape.length ? [values[name].length] : [])];
    });
    return (await session.run(Object.fromEntries(feeds), options))[session.outputNames[0]].size;
  };
  const session = await ort.InferenceSession.create(url);
  const error = await run(session, greedy, patience ? { signal: AbortSignal.timeout(patience) } : {}).catch((e) => e);
  const sizes = [await run(session, modest), await run(await ort.InferenceSession.create(url), modest)];
  return {
    message: `${error.name}: ${error.message}`,
    trapped: error.cause instanceof WebAssembly.RuntimeError,
    sizes,
  };
}

const CASES = [
  ['running out of memory', 'three-copies', { count: [400e6] }, { count: [1] }, /out of memory/],
  [
    'running out of memory in small pieces',
    'many-strings',
    { text: ['x'.repeat(1e5)], count: [1e5] },
    { text: ['x'], count: [1] },
    /out of memory|too large/,
  ],
  ['a tensor past the limit', 'any-shape', { shape: [2 ** 15, 2 ** 14] }, { shape: [1] }, /too large.*2147418112/],
  ['a size that wraps to 1 in 32 bits', 'any-shape', { shape: [2 ** 32 + 1] }, { shape: [1] }, /too large/],
  ['a rank past the limit', 'any-shape', { shape: Array(33).fill(1) }, { shape: [1] }, /rank 33.*32/],
  ['cancelling an endless loop', 'counter', { turns: [2 ** 53 - 1] }, { turns: [3] }, /TimeoutError/, 200],
];

for (const [title, model, greedy, modest, cause, patience] of CASES) {
  test(`${title} is an error, after which this model and the next still run`, async (t) => {
    const page = await site.open();
    t.after(() => page.close());
    const { message, ...rest } = await page.evaluate(attempt, `${folder}/${model}.onnx`, greedy, modest, patience);
    assert.match(message, cause);
    assert.deepEqual(rest, { trapped: false, sizes: [1, 1] });
  });
}
