// Language models as ONNX Runtime GenAI's builder exports them, each fed its own state, against native ONNX Runtime.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { builtModels } from '../../scripts/setup/genai.js';
import { cacheUrl, useSite } from '../support/index.js';

const folder = await builtModels();
const tolerances = Object.entries(JSON.parse(readFileSync(join(folder, 'tolerances.json'), 'utf8')));
assert.ok(tolerances.length > 0, 'the builder made no model');
const site = useSite();

/** Gives the relative error of each turn's logits. */
async function converseInPage(url) {
  const { start, carried, turns } = await (await fetch(`${url}.json`)).json();
  const tensors = (described) =>
    Object.fromEntries(
      Object.entries(described).map(([name, { type, data, dims }]) => [
        name,
        new ort.Tensor(type, type === 'float16' ? globalThis.Float16Array.from(data) : data, dims),
      ]),
    );
  const norm = (values) => Math.sqrt(values.reduce((sum, value) => sum + value ** 2, 0));
  const session = await ort.InferenceSession.create(`${url}.onnx`);
  const [state, errors] = [tensors(start), []];
  for (const { feeds, logits } of turns) {
    const results = await session.run({ ...tensors(feeds), ...state });
    for (const [output, input] of Object.entries(carried)) state[input] = results[output];
    const { data } = results.logits;
    if (data.length !== logits.length) throw new Error(`${data.length} logits; the oracle gives ${logits.length}`);
    errors.push(String(norm(logits.map((expected, index) => data[index] - expected)) / norm(logits)));
  }
  await session.release();
  return errors;
}

for (const [name, tolerance] of tolerances) {
  test(`${name} gives the oracle's logits for a prompt and the tokens after it`, async (t) => {
    const page = await site.open();
    t.after(() => page.close());
    const errors = (await page.evaluate(converseInPage, cacheUrl(join(folder, name)))).map(Number);
    t.diagnostic(`largest error: ${Math.max(...errors).toExponential(1)}`);
    assert.ok(errors.length > 1 && errors.every((error) => error <= tolerance), `the errors are ${errors.join(', ')}`);
  });
}
