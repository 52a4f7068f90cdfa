// transformers.js for the demo's chat. Its browser build is one file, so its native dependencies are never installed.
import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { ensureFolder } from '../lib/fresh.js';
import { inCache } from '../lib/paths.js';
import { capture, run, say } from '../lib/process.js';

const RELEASE = '@huggingface/transformers@4.3.2';
const RUNTIME_IMPORT = /from"onnxruntime-(?:web\/webgpu|common)"/g;

export const TRANSFORMERS = inCache('transformers');

/** A copy for each runtime, with the alias that a bundler would apply: workers do not read a page's import map. */
export const ALIASES = {
  'on-weft.js': '../pkg/index.js',
  'on-ort-wasm.js': '../onnxruntime-web/ort.wasm.min.mjs',
  'on-ort-webgpu.js': '../onnxruntime-web/ort.webgpu.min.mjs',
};

export function setUpTransformers() {
  return ensureFolder(TRANSFORMERS, JSON.stringify([RELEASE, ALIASES]), async () => {
    say(`Fetching ${RELEASE} into ${TRANSFORMERS}`);
    const unpacked = join(TRANSFORMERS, 'unpacked');
    mkdirSync(unpacked, { recursive: true });
    const tarball = await capture('npm', ['pack', '--silent', '--no-dry-run', RELEASE], { cwd: unpacked });
    await run('tar', ['-xzf', tarball.trim(), '--strip-components=1'], { cwd: unpacked });
    const source = readFileSync(join(unpacked, 'dist', 'transformers.web.min.js'), 'utf8');
    if (source.match(RUNTIME_IMPORT)?.length !== 2) throw new Error(`${RELEASE} imports its runtime in a new way.`);
    for (const [file, entry] of Object.entries(ALIASES)) {
      writeFileSync(join(TRANSFORMERS, file), source.replace(RUNTIME_IMPORT, `from"${entry}"`));
    }
    writeFileSync(join(TRANSFORMERS, 'LICENSE'), readFileSync(join(unpacked, 'LICENSE')));
    rmSync(unpacked, { recursive: true });
  });
}
