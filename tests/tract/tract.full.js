// The tract provider: scikit-learn exports, its place in the provider order, and tract as an oracle for the engine.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { test } from 'node:test';

import { prepare } from '../models/catalog.js';
import { cacheUrl, generated, inRoot, PACKAGE, useSite } from '../support/index.js';

const site = useSite();
const folder = await generated('tract', inRoot('tests', 'tract', 'export.py'));
const urlOf = (name) => cacheUrl(join(folder, `${name}.onnx`));

async function open(t, { withTract = true } = {}) {
  const page = await site.open();
  t.after(() => page.close());
  if (withTract) await page.evaluate(async () => void (await import('/pkg/tract.js')));
  return page;
}

const create = (page, name, options) =>
  page.evaluate(
    async (url, options) => {
      globalThis.session = await ort.InferenceSession.create(url, options);
      return [...new Set(globalThis.session.placement.map(({ provider }) => provider))];
    },
    urlOf(name),
    options,
  );

const predict = (page, rows, type = 'float32') =>
  page.evaluate(
    async (rows, type) => {
      const { session } = globalThis;
      const feed = new ort.Tensor(type, rows.flat(), [rows.length, rows[0].length]);
      const results = await session.run({ [session.inputNames[0]]: feed });
      const plain = (value) => (typeof value === 'bigint' ? Number(value) : value);
      return session.outputNames.map((name) => Array.from(results[name].data, plain));
    },
    rows,
    type,
  );

const TRACT = { executionProviders: ['tract'] };

test('without the import the error points to it, and its wasm is not fetched until a model needs it', async (t) => {
  await assert.rejects(create(await open(t, { withTract: false }), 'forest', TRACT), /weft-onnx\/tract/);
  assert.deepEqual(await create(await open(t), 'forest'), ['wasm']);
  assert.ok(!site.requests.includes('/pkg/weft-tract.wasm'));
});

for (const name of ['forest', 'binary-forest', 'boosting', 'binary-boosting', 'pipeline', 'binary', 'regression']) {
  test(`the ${name} export runs on tract and predicts what scikit-learn does`, async (t) => {
    const page = await open(t);
    const { rows, expected } = JSON.parse(readFileSync(join(folder, `${name}.json`), 'utf8'));
    assert.deepEqual(await create(page, name, TRACT), ['tract']);
    for (const count of [rows.length, 1]) {
      const results = await predict(page, rows.slice(0, count));
      for (const [index, found] of results.entries()) {
        const wanted = expected[index].slice(0, (expected[index].length / rows.length) * count);
        const rounded = found.map((value, at) => (Math.abs(value - wanted[at]) < 1e-4 ? wanted[at] : value));
        assert.deepEqual(rounded, wanted);
      }
    }
  });
}

test('listed first it takes the model, external data included', async (t) => {
  const page = await open(t);
  const options = { executionProviders: ['tract', 'wasm'], freeDimensionOverrides: { rows: 1 } };
  assert.deepEqual(await create(page, 'external', options), ['tract']);
  assert.deepEqual(await predict(page, [[1, 2]]), [[2, 4]]);
  const metadata = await page.evaluate(() => globalThis.session.inputMetadata);
  assert.deepEqual(metadata, [{ name: 'x', isTensor: true, type: 'float32', shape: [1, 2] }]);
});

test('a model that it cannot run goes to the next provider', async (t) => {
  const page = await open(t);
  assert.deepEqual(await create(page, 'determinant', { executionProviders: ['tract', 'wasm'] }), ['wasm']);
  assert.match(await page.evaluate(() => globalThis.session.placement[0].reason), /^tract: .*Det/);
});

test('bad models and feeds are named, and the session goes on', async (t) => {
  const page = await open(t);
  await assert.rejects(create(page, 'zipmap', TRACT), /ZipMap.*zipmap=False/);
  const html = page.evaluate(() => ort.InferenceSession.create('/blank', { executionProviders: ['tract'] }));
  await assert.rejects(html, /HTML/);
  await create(page, 'forest', TRACT);
  await assert.rejects(predict(page, [[1, 2, 3]]), /"X".*size 4.*not 3/);
  await assert.rejects(predict(page, [[1, 2, 3, 4]], 'int32'), /"X".*float32.*int32/);
  assert.deepEqual((await predict(page, [[5, 3.5, 1.4, 0.2]]))[0], [0]);
});

test('Node can require it', async () => {
  const require = createRequire(import.meta.url);
  const { InferenceSession, Tensor } = require(join(PACKAGE, 'index.cjs'));
  require(join(PACKAGE, 'tract.cjs'));
  const session = await InferenceSession.create(join(folder, 'pipeline.onnx'), TRACT);
  const { label } = await session.run({ X: new Tensor('float32', [5, 3.5, 1.4, 0.2], [1, 4]) });
  assert.ok(label instanceof Tensor);
  assert.deepEqual(label.data, ['setosa']);
});

for (const name of ['resnet-50', 'minilm', 'silero-vad']) {
  test(`tract and the engine agree on ${name}`, async (t) => {
    const page = await open(t);
    const model = await prepare(name);
    const error = await page.evaluate(async ({ url, runs, tolerance }) => {
      const { compare, fetchRun } = await import('/tests/models/page.js');
      const { feeds } = await fetchRun(runs[0]);
      const run = async (name) => (await ort.InferenceSession.create(url, { executionProviders: [name] })).run(feeds);
      return compare(await run('wasm'), await run('tract'), tolerance);
    }, model);
    assert.ok(error <= model.tolerance);
  });
}
