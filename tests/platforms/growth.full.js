// Bun 1.3.3 has JavaScriptCore as it was in Safari 26.2, with WebKit bug 303387.
import assert from 'node:assert/strict';
import { test } from 'node:test';

import { npmProgram } from '../support/installs.js';
import { play } from './support.js';

test('an engine whose threads do not see shared memory grow gives right results, on one thread', async () => {
  const { warnings } = await play('memoryGrows', await npmProgram('bun@1.3.3', 'bun'));
  assert.match(warnings.join('\n'), /do not see shared memory grow/);
});
