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

modelSuite('relaxed SIMD', {});
modelSuite('plain SIMD', { simd: 'fixed' });
modelSuite('relaxed SIMD on three threads', { threads: 3 });
if (isFull) {
  modelSuite('plain SIMD on two threads', { simd: 'fixed', threads: 2 });
  modelSuite('Firefox on two threads', { browser: 'firefox', threads: 2 });
  modelSuite('Firefox', { browser: 'firefox' });
  modelSuite('graph optimisation disabled', { options: { graphOptimizationLevel: 'disabled' } });
}
