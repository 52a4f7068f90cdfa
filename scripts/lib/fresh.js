// Doing slow work once: locks that make concurrent commands queue, and stamps that skip what is up to date.
import { createHash } from 'node:crypto';
import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

import { say } from './process.js';

/** @param {unknown} error */
const codeOf = (error) => /** @type {NodeJS.ErrnoException} */ (error).code;

/**
 * A lock is a symbolic link to its owner's process id, since making one is atomic.
 * @param {string} lock
 */
function tryLock(lock) {
  try {
    symlinkSync(String(process.pid), lock);
    return true;
  } catch (error) {
    if (codeOf(error) !== 'EEXIST') throw error;
  }
  try {
    process.kill(Number(readlinkSync(lock)), 0);
  } catch (error) {
    const ownerIsGone = codeOf(error) === 'ESRCH';
    if (ownerIsGone) rmSync(lock, { force: true });
  }
  return false;
}

/**
 * Runs `work` while no other process works on `path`.
 * @template T
 * @param {string} path
 * @param {() => Promise<T>} work
 */
export async function withLock(path, work) {
  const lock = `${path}.lock`;
  mkdirSync(dirname(lock), { recursive: true });
  for (let tries = 0; !tryLock(lock); tries++) {
    if (tries === 8) say(`Waiting for another command that is working on ${path}`);
    await sleep(250);
  }
  try {
    return await work();
  } finally {
    rmSync(lock, { force: true });
  }
}

/**
 * A key that changes when any of the files, the folders' contents or the settings do.
 * @param {string[]} paths
 * @param {unknown} [settings]
 */
export function fingerprint(paths, settings = null) {
  const hash = createHash('sha256').update(JSON.stringify(settings));
  for (const path of paths) {
    if (statSync(path).isDirectory()) {
      const names = readdirSync(path).sort();
      hash.update(
        fingerprint(
          names.map((name) => join(path, name)),
          names,
        ),
      );
    } else {
      hash.update(readFileSync(path));
    }
  }
  return hash.digest('hex');
}

/**
 * Calls `fill` unless it last completed in `folder` under the same key, and returns the folder.
 * @param {string} folder
 * @param {string} key
 * @param {() => Promise<void>} fill
 * @param {{ keep?: boolean }} [options] `keep` updates the folder in place; otherwise `fill` finds it absent.
 */
export async function ensureFolder(folder, key, fill, { keep = false } = {}) {
  const stamp = join(folder, '.stamp');
  const isFresh = () => existsSync(stamp) && readFileSync(stamp, 'utf8') === key;
  if (isFresh()) return folder;
  await withLock(folder, async () => {
    if (isFresh()) return;
    rmSync(keep ? stamp : folder, { recursive: true, force: true });
    await fill();
    writeFileSync(stamp, key);
  });
  return folder;
}
