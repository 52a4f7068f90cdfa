// A Python environment in the cache, for the oracles and model generators of the tests and the benchmark.
import { mkdirSync, readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';

import { ensureFolder, fingerprint } from '../lib/fresh.js';
import { inCache, inRoot } from '../lib/paths.js';
import { capture, run, say, which } from '../lib/process.js';

const REQUIREMENTS = inRoot('tests', 'requirements.txt');
const VENV = inCache('python');
const INTERPRETER = join(VENV, 'bin', 'python');

export async function setUpPython() {
  const install = async () => {
    const system = process.env.WEFT_PYTHON || which('python3');
    if (!system) throw new Error('The tests need Python 3.11 or later: put python3 on PATH, or set WEFT_PYTHON.');
    say(`Installing the Python packages of tests/requirements.txt into ${VENV}`);
    await run(system, ['-m', 'venv', VENV]);
    await run(INTERPRETER, ['-m', 'pip', 'install', '--no-compile', '--requirement', REQUIREMENTS]);
  };
  await ensureFolder(VENV, fingerprint([REQUIREMENTS]), install, { keep: true });
}

/**
 * Runs Python and returns what it printed.
 * @param {string[]} args
 */
export async function python(...args) {
  await setUpPython();
  return capture(INTERPRETER, args, { env: { PYTHONPYCACHEPREFIX: join(VENV, 'bytecode') } });
}

/**
 * The cache folder that `script FOLDER ...args` filled. It is made again when Python source beside the script changes.
 * @param {string} name
 * @param {string} script
 * @param {string[]} args
 */
export function generated(name, script, ...args) {
  const sources = readdirSync(dirname(script)).filter((file) => file.endsWith('.py'));
  const key = fingerprint([REQUIREMENTS, ...sources.sort().map((file) => join(dirname(script), file))], args);
  const folder = inCache('generated', name);
  return ensureFolder(folder, key, async () => {
    say(`Generating ${folder}`);
    mkdirSync(folder);
    await python(script, folder, ...args);
  });
}
