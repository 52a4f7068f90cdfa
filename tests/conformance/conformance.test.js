// The operator cases on each backend, and the page of the manual that says what they showed.
import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { test } from 'node:test';

import { inRoot, isFull, lacksWebnn } from '../support/index.js';
import { HOW_TO_UPDATE, isUpdating } from './ledger.js';
import { operatorsPage } from './operators-page.js';
import { conformanceSuite } from './suite.js';

conformanceSuite('operator cases on the CPU', { provider: 'cpu' });
conformanceSuite('operator cases with plain SIMD', { provider: 'cpu', simd: 'fixed', variants: ['declared'] });
conformanceSuite('operator cases with no rewrites', {
  provider: 'cpu',
  variants: ['declared'],
  options: { graphOptimizationLevel: 'disabled' },
});
// A software adapter compiles shaders slowly.
conformanceSuite('operator cases on WebGPU', { provider: 'webgpu', variants: ['declared'], quickStride: 11 });
conformanceSuite('operator cases on WebNN', {
  provider: 'webnn',
  browser: 'webnn',
  variants: isFull ? undefined : ['declared'],
  skip: lacksWebnn,
});

test('docs/operators.md is up to date', async () => {
  const [path, page] = [inRoot('docs', 'operators.md'), await operatorsPage()];
  if (isUpdating) writeFileSync(path, page);
  assert.ok(readFileSync(path, 'utf8') === page, `docs/operators.md is stale. Run: ${HOW_TO_UPDATE}`);
});
