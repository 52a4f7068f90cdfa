import assert from 'node:assert/strict';
import { test } from 'node:test';

import { fuzz } from './fuzz.js';

test('mutated models are run or refused, and never trap or hang', async (t) => {
  const count = 200_000;
  const { finds, stages } = await fuzz(count);
  t.diagnostic(JSON.stringify(stages));
  assert.deepEqual(finds, []);
  assert.ok(stages.ran > count / 4, 'enough of the models stay valid to reach the kernels');
});
