// scikit-learn, XGBoost, LightGBM and their converters, in a Python environment that only the full tests need.
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';

import { ensureFolder, fingerprint } from '../lib/fresh.js';
import { inCache, inRoot } from '../lib/paths.js';
import { run, say } from '../lib/process.js';

const REQUIREMENTS = inRoot('tests', 'classical', 'requirements.txt');
const EXPORT = inRoot('tests', 'classical', 'export.py');
const VENV = inCache('python-classical');
const INTERPRETER = join(VENV, 'bin', 'python');

async function install() {
  say(`Installing the Python packages of tests/classical/requirements.txt into ${VENV}`);
  await run(process.env.WEFT_PYTHON || 'python3', ['-m', 'venv', VENV]);
  await run(INTERPRETER, ['-m', 'pip', 'install', '--no-compile', '--requirement', REQUIREMENTS]);
}

/** The cache folder that tests/classical/export.py filled. */
export function classicalExports() {
  const folder = inCache('generated', 'classical');
  return ensureFolder(folder, fingerprint([REQUIREMENTS, EXPORT]), async () => {
    await ensureFolder(VENV, fingerprint([REQUIREMENTS]), install);
    say(`Generating ${folder}`);
    mkdirSync(folder);
    await run(INTERPRETER, [EXPORT, folder]);
  });
}
