// Where the checkout and the cache are. Every script and test takes its folders from here.
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));

/** Tools, models and generated cases. Safe to delete: whatever is missing is made again. */
export const CACHE = resolve(process.env.WEFT_CACHE || join(homedir(), '.cache', 'weft'));

/** @param {string[]} parts */
export const inRoot = (...parts) => join(ROOT, ...parts);

/** @param {string[]} parts */
export const inCache = (...parts) => join(CACHE, ...parts);
