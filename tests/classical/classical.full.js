// Real exports of scikit-learn, XGBoost and LightGBM, on the main engine, against native ONNX Runtime.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';

import { classicalExports } from '../../scripts/setup/classical.js';
import { PACKAGE } from '../support/index.js';

const TOLERANCE = 2e-5;

const { InferenceSession, Tensor } = await import(pathToFileURL(join(PACKAGE, 'index.js')).href);
const folder = await classicalExports();
const cases = JSON.parse(readFileSync(join(folder, 'cases.json'), 'utf8'));

const tensorOf = ({ type, dims, data }) => new Tensor(type, type === 'string' ? data : data.map(Number), dims);
const load = (name) => InferenceSession.create(join(folder, `${name}.onnx`), { executionProviders: ['wasm'] });

function assertClose(found, wanted, what) {
  assert.deepEqual([found.type, found.dims], [wanted.type, wanted.dims], what);
  const isNear = (value, at) =>
    wanted.type.startsWith('float') && Math.abs(found.data[at] - value) <= TOLERANCE * (1 + Math.abs(value));
  const at = wanted.data.findIndex((value, at) => found.data[at] !== value && !isNear(value, at));
  assert.equal(at, -1, `${what} has ${found.data[at]} at ${at}, not ${wanted.data[at]}`);
}

test('each library has its exports', () => {
  for (const start of ['forest', 'svc', 'xgboost', 'lightgbm']) assert.ok(`${start}-two` in cases, start);
});

for (const [name, runs] of Object.entries(cases)) {
  test(`${name} gives ONNX Runtime's results, for many rows and for one`, async () => {
    const session = await load(name);
    for (const { rows, expected } of runs) {
      const results = await session.run({ X: tensorOf(rows) }, Object.keys(expected));
      for (const [output, wanted] of Object.entries(expected)) assertClose(results[output], tensorOf(wanted), output);
    }
    await session.release();
  });
}

for (const name of ['zipmap-four', 'lightgbm-zipmap-four']) {
  test(`fetching the maps of ${name} says what to do instead`, async () => {
    const session = await load(name);
    assert.deepEqual(
      session.outputMetadata.map(({ isTensor }) => isTensor),
      [true, false],
    );
    await assert.rejects(session.run({ X: tensorOf(cases[name][1].rows) }), /ZipMap.*fetch only.*zipmap=False/);
  });
}
