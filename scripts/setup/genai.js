// ONNX Runtime GenAI's model builder, in a Python environment of its own: it needs PyTorch, which is large.
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';

import { ensureFolder, fingerprint } from '../lib/fresh.js';
import { inCache, inRoot } from '../lib/paths.js';
import { run, say, which } from '../lib/process.js';

const REQUIREMENTS = inRoot('tests', 'genai', 'requirements.txt');
const EXPORT = inRoot('tests', 'genai', 'export.py');
const PREFIX = inCache('python-genai');
const INTERPRETER = join(PREFIX, 'bin', 'python');

async function install() {
  say(`Installing PyTorch and the packages of tests/genai/requirements.txt into ${PREFIX}`);
  if (which('micromamba')) {
    // On Linux, the PyTorch that pip finds brings gigabytes of CUDA with it.
    const packages = ['python=3.11', 'pip', 'pytorch-cpu=2.13.0'];
    await run('micromamba', ['create', '--yes', '--prefix', PREFIX, '--channel', 'conda-forge', ...packages]);
  } else {
    await run(process.env.WEFT_PYTHON || 'python3', ['-m', 'venv', PREFIX]);
  }
  await run(INTERPRETER, ['-m', 'pip', 'install', '--no-compile', '--requirement', REQUIREMENTS]);
}

/** The cache folder that tests/genai/export.py filled. */
export function builtModels() {
  const folder = inCache('generated', 'genai');
  return ensureFolder(folder, fingerprint([REQUIREMENTS, EXPORT]), async () => {
    await ensureFolder(PREFIX, fingerprint([REQUIREMENTS]), install);
    say(`Generating ${folder}`);
    mkdirSync(folder);
    // conda-forge's PyTorch needs its own C++ library, even when another package loads one first.
    await run(INTERPRETER, [EXPORT, folder], { env: { LD_LIBRARY_PATH: join(PREFIX, 'lib') } });
  });
}
