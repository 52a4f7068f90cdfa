// Writes a folder that runs the GPU benchmark on a machine like this one, which needs only sh, tar, xz and a GPU driver.
import { copyFileSync, cpSync, mkdirSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';

import { build } from 'esbuild';

import { ensureFolder, fingerprint } from '../../scripts/lib/fresh.js';
import { inCache, inRoot } from '../../scripts/lib/paths.js';
import { run, say } from '../../scripts/lib/process.js';

const PEER_FILES = [
  'ort.webgpu.min.mjs',
  'ort-wasm-simd-threaded.asyncify.mjs',
  'ort-wasm-simd-threaded.asyncify.wasm',
];

const SCRIPT = `#!/bin/sh
# sh run.sh [FILTER...] [--rounds N] [--profile]
set -e
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
for archive in "$(dirname "$0")"/*.tar.xz; do tar -xJf "$archive" -C "$work"; done
"$work/node" "$work/main.js" "$@"
`;

/** @type {(archive: string, folder: string) => Promise<void>} */
async function compress(archive, folder) {
  await run('tar', ['-cJf', archive, '-C', folder, ...readdirSync(folder)]);
  rmSync(folder, { recursive: true });
}

/**
 * Node, Dawn and the peer take minutes to compress and seldom change, so their archive is kept.
 * @param {import('./index.js').Folders} folders
 */
async function runtimes({ peer, dawn }) {
  const [folder, peerFiles] = [inCache('gpu-pack'), PEER_FILES.map((name) => join(peer, name))];
  const [archive, files] = [join(folder, 'runtimes.tar.xz'), join(folder, 'files')];
  await ensureFolder(folder, fingerprint([...peerFiles, join(dawn, '.stamp')], process.version), async () => {
    say('Compressing Node, Dawn and onnxruntime-web (a few minutes, once)');
    const isForAnotherSystem = (/** @type {string} */ path) =>
      /\.(node|dll)$/.test(path) &&
      !path.includes(process.platform === 'darwin' ? 'darwin' : `${process.platform}-${process.arch}`);
    cpSync(dawn, join(files, 'dawn'), { recursive: true, filter: (path) => !isForAnotherSystem(path) });
    peerFiles.forEach((path) => cpSync(path, join(files, 'peer', basename(path))));
    copyFileSync(process.execPath, join(files, 'node'));
    await compress(archive, files);
  });
  return archive;
}

/**
 * @param {string} out
 * @param {import('./index.js').Folders} folders
 */
export async function pack(out, folders) {
  const files = join(out, 'files');
  mkdirSync(files, { recursive: true });
  copyFileSync(await runtimes(folders), join(out, 'runtimes.tar.xz'));
  // The benchmark runs on one thread, and needs no types.
  const isNeeded = (/** @type {string} */ path) =>
    !/threads|tract|types/.test(basename(path)) || dirname(path) !== folders.weft;
  cpSync(folders.weft, join(files, 'weft'), { recursive: true, filter: isNeeded });
  const entryPoints = [inRoot('bench', 'gpu', 'main.js'), inRoot('bench', 'device-process.js')];
  await build({ entryPoints, entryNames: '[name]', outdir: files, bundle: true, platform: 'node', format: 'esm' });
  writeFileSync(join(files, 'package.json'), '{ "type": "module" }\n');
  await compress(join(out, 'weft.tar.xz'), files);
  writeFileSync(join(out, 'run.sh'), SCRIPT);
  const bytes = readdirSync(out).reduce((sum, name) => sum + statSync(join(out, name)).size, 0);
  say(`Wrote ${Math.round(bytes / 1e6)} MB. Copy ${out} to a machine with a GPU, and there run: sh run.sh`);
}
