// Workers that trap, die or cannot share memory.
import assert from 'node:assert/strict';
import { test } from 'node:test';

import { play } from './support.js';

for (const [scenario, title] of [
  ['helperTraps', 'a helper that traps'],
  ['helperIsKilled', 'a helper that is killed with a task'],
]) {
  test(`${title} fails its run, older sessions go on, and new ones have threads again`, async () => {
    const { error, ...rest } = await play(scenario);
    assert.match(error, /a helper thread failed or was killed/);
    assert.deepEqual(rest, { bystander: 6, successor: 6, threads: 2 });
  });
}

test('a trap of the caller in a shared step ends the helpers, and other sessions go on', async () => {
  const { error, ...rest } = await play('callerTraps');
  assert.match(error, /hit a bug \(unreachable\)/);
  assert.deepEqual(rest, { bystander: 6, successor: 6 });
});

test('a helper that is killed between runs costs only a warning', async () => {
  const { threads, warnings } = await play('idleHelperIsKilled');
  assert.equal(threads, 2);
  assert.match(warnings.join('\n'), /A helper thread stopped: the worker ended/);
});

test('a proxy worker that is killed fails its run, and a new session gets another', async () => {
  const { error, successor } = await play('proxyIsKilled');
  assert.match(error, /the worker ended/);
  assert.equal(successor, 6);
});

test('where threads do not see shared memory grow, helpers are ended and the caller works alone', async () => {
  const { workers, warnings } = await play('growthIsUnseen');
  assert.equal(workers, 1);
  assert.match(warnings.join('\n'), /do not see shared memory grow/);
});

test('without SharedArrayBuffer, numThreads is 1', async () => {
  assert.deepEqual(await play('sharedMemoryIsMissing'), { threads: 1, inForce: 1, workers: 0 });
});
