// llama.cpp as wasm, and the benchmark's language model in its format.
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';

import { ensureFolder, fingerprint } from '../../scripts/lib/fresh.js';
import { inCache, inRoot } from '../../scripts/lib/paths.js';
import { capture, run, say } from '../../scripts/lib/process.js';
import { hubFile } from '../../scripts/setup/hub.js';
import { SMOLLM } from '../../tests/models/catalog.js';

/** The fastest release: 2.4 and 3.13 are two to five times slower. */
export const RELEASE = '@wllama/wllama@2.3.1';

const REQUIREMENTS = inRoot('bench', 'llama', 'requirements.txt');
const EXPORT = inRoot('bench', 'llama', 'export.py');

/** A cache folder with the library in `package/`, and `model.gguf`. */
export function setUpLlama() {
  const folder = inCache('llama');
  return ensureFolder(folder, fingerprint([REQUIREMENTS, EXPORT], RELEASE), async () => {
    say(`Installing ${RELEASE} and a model for it into ${folder}`);
    mkdirSync(folder);
    const tarball = await capture('npm', ['pack', '--silent', '--no-dry-run', RELEASE], { cwd: folder });
    await run('tar', ['-xzf', tarball.trim()], { cwd: folder });

    const python = join(folder, 'python', 'bin', 'python');
    await run(process.env.WEFT_PYTHON || 'python3', ['-m', 'venv', join(folder, 'python')]);
    await run(python, ['-m', 'pip', 'install', '--no-compile', '--requirement', REQUIREMENTS]);
    const sources = [await hubFile(SMOLLM, 'config.json'), await hubFile(SMOLLM, 'model.safetensors')];
    await run(python, [EXPORT, join(folder, 'model.gguf'), ...sources]);
  });
}
