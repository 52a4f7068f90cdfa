// Published models, through the built package in a browser, against native ONNX Runtime.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';

import { isFull, ISOLATION, useSite } from '../support/index.js';
import { MODELS, prepare } from './catalog.js';

/** Every recorded run on one session, then the first again, which finds its plan cached and its buffers used. */
async function checkInPage({ url, runs, tolerance }, options) {
  const { compare, fetchRun } = await import('/tests/models/page.js');
  const session = await ort.InferenceSession.create(url, options);
  const errors = [];
  for (const run of [...runs, runs[0]]) {
    const { feeds, expected } = await fetchRun(run);
    errors.push(compare(await session.run(feeds), expected, tolerance));
  }
  await session.release();
  return errors;
}

function modelSuite(title, { browser, simd, threads, options = {} }) {
  describe(title, () => {
    const site = useSite({ browser, headers: threads && ISOLATION });

    for (const name of Object.keys(MODELS)) {
      test(name, async (t) => {
        const model = await prepare(name);
        const page = await site.open({ simd });
        t.after(() => page.close());
        await page.evaluate((threads) => void (ort.env.wasm.numThreads = threads), threads);
        const errors = await page.evaluate(checkInPage, model, options);
        t.diagnostic(`largest error ${Math.max(...errors).toExponential(1)}`);
        assert.equal(errors.at(-1), errors[0], 'the same feeds give the same result twice');
      });
    }

    test('only the build that runs was fetched', () => {
      const binaries = new Set(site.requests.filter((path) => /(?<!\.part)\.wasm$/.test(path)));
      assert.deepEqual([...binaries], [`/pkg/weft-${simd ? 'simd' : 'relaxed'}${threads ? '-threads' : ''}.base.wasm`]);
    });
  });
}

/** The elements that the reference evaluation read and wrote in a run, and the operations of the whole run. */
async function countInPage({ url, runs }) {
  const { feeds } = await (await import('/tests/models/page.js')).fetchRun(runs[0]);
  const session = await ort.InferenceSession.create(url, { enableProfiling: true });
  await session.run(feeds);
  const steps = session.endProfiling().flatMap(({ cat, args }) => (cat === 'Node' ? args : []));
  const slow = steps.filter(({ kernel }) => kernel === 'reference');
  const total = (steps) => steps.reduce((sum, { flops }) => sum + flops, 0);
  return { elements: total(slow), operations: total(steps), operators: [...new Set(slow.map(({ opType }) => opType))] };
}

describe('the reference evaluation gets only a trivial share', () => {
  const site = useSite();
  for (const name of Object.keys(MODELS)) {
    test(name, async (t) => {
      const page = await site.open();
      t.after(() => page.close());
      const { elements, operations, operators } = await page.evaluate(countInPage, await prepare(name));
      // An element there costs about as much as a thousand operations of a kernel.
      assert.ok(operations > 0 && elements <= 1e-5 * operations, `${elements} elements, in ${operators}`);
    });
  }
});

modelSuite('relaxed SIMD', {});
modelSuite('plain SIMD', { simd: 'fixed' });
modelSuite('relaxed SIMD on three threads', { threads: 3 });
if (isFull) {
  modelSuite('plain SIMD on two threads', { simd: 'fixed', threads: 2 });
  modelSuite('Firefox on two threads', { browser: 'firefox', threads: 2 });
  modelSuite('Firefox', { browser: 'firefox' });
  modelSuite('graph optimisation disabled', { options: { graphOptimizationLevel: 'disabled' } });
}
