// Model files, downloaded by name from Hugging Face into the cache.
import { createWriteStream, existsSync, renameSync } from 'node:fs';
import { pipeline } from 'node:stream/promises';

import { withLock } from '../lib/fresh.js';
import { inCache } from '../lib/paths.js';
import { say } from '../lib/process.js';

const HUB = process.env.HF_ENDPOINT || 'https://huggingface.co';
const PROGRESS_INTERVAL_MS = 2000;

/** Holds a folder for each repository, laid out as the repository is. */
export const MODELS = inCache('models');

/** @param {number} bytes */
const megabytes = (bytes) => `${(bytes / 1e6).toFixed(1)} MB`;

/**
 * @param {string} url
 * @param {string} path
 */
async function download(url, path) {
  const response = await fetch(url).catch((error) => {
    throw new Error(`Could not reach ${url}: ${error.cause ?? error}`);
  });
  if (!response.ok || !response.body) throw new Error(`Could not download ${url}: status ${response.status}`);
  const total = Number(response.headers.get('content-length'));
  const partial = createWriteStream(`${path}.part`);
  const progress = setInterval(
    () => say(`  ${megabytes(partial.bytesWritten)}${total ? ` of ${megabytes(total)}` : ''}`),
    PROGRESS_INTERVAL_MS,
  );
  try {
    await pipeline(/** @type {import('node:stream/web').ReadableStream} */ (response.body), partial);
  } finally {
    clearInterval(progress);
  }
  renameSync(partial.path, path);
}

/**
 * The local path of a repository's file.
 * @param {string} repository
 * @param {string} file
 * @param {string} [folder] Laid out as `MODELS` is.
 */
export async function hubFile(repository, file, folder = MODELS) {
  const path = `${folder}/${repository}/${file}`;
  await withLock(path, async () => {
    if (existsSync(path)) return;
    say(`Downloading ${file} of ${repository} into ${folder}`);
    await download(`${HUB}/${repository}/resolve/main/${file}`, path);
  });
  return path;
}
