// `npm install` of the repository's git URL builds the package from the last commit.
import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';

import { emptyApp } from '../support/app.js';
import { PACKAGE, ROOT, run } from '../support/index.js';
import { runModel } from './app/check.js';
import { addModel, RESULT } from './fixture.js';

test('a git install holds the same files as the tarball, and runs a model', async () => {
  const folder = emptyApp();
  await run('npm', ['install', `git+${pathToFileURL(ROOT)}`], { cwd: folder });
  const filesOf = (path) => readdirSync(path, { recursive: true }).sort();
  assert.deepEqual(filesOf(join(folder, 'node_modules', 'weft-onnx', 'pkg')), filesOf(PACKAGE));
  const ort = createRequire(join(folder, 'package.json'))('weft-onnx');
  assert.deepEqual(await runModel(ort, await addModel(folder)), RESULT);
});
