// The manual's recipe for each package manager puts Weft under a library that asks for onnxruntime-web.
import assert from 'node:assert/strict';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { SAMPLES } from '../docs/pages.js';
import { emptyApp, NPM_INSTALL, packInto } from '../support/app.js';
import { capture, run } from '../support/index.js';
import { npmProgram } from '../support/installs.js';
import { addModel, RESULT } from './fixture.js';

/** Like @gutenye/ocr-common, it takes `Tensor` from a package that it does not declare. */
const LIBRARY = `
  import { Tensor } from 'onnxruntime-common';
  import { env, InferenceSession } from 'onnxruntime-web';

  env.wasm.numThreads = 2;
  console.warn = console.log;
  const session = await InferenceSession.create('models/model.onnx');
  const { y } = await session.run({ x: new Tensor('float32', [2, 3], [1, 2]) });
  console.log(JSON.stringify({ isWeft: 'weft' in env.versions, result: [...y.data] }));`;

async function packLibrary() {
  const folder = emptyApp();
  const dependencies = { 'onnxruntime-web': '1.31.1' };
  const manifest = { name: 'library', version: '1.0.0', type: 'module', exports: './index.js', dependencies };
  writeFileSync(join(folder, 'package.json'), JSON.stringify(manifest));
  writeFileSync(join(folder, 'index.js'), LIBRARY);
  return join(folder, (await capture('npm', ['pack', '--silent'], { cwd: folder })).trim());
}

const [tarball, library] = [await packInto(emptyApp()), await packLibrary()];

/** The first sample of the manual that has `word`, with the tarball in place of the published package. */
function recipe(language, word) {
  const { code } = SAMPLES.find((sample) => sample.language === language && sample.code.includes(word));
  return code.replace(/npm:weft-onnx@[\^\d.]+/g, `file:${tarball}`);
}

const yarn = (specifier) => () => npmProgram(specifier, 'yarn');
const resolutions = recipe('json', 'resolutions');

const MANAGERS = {
  npm: { program: () => 'npm', install: NPM_INSTALL, manifest: recipe('json', 'overrides') },
  pnpm: {
    program: () => npmProgram('pnpm@12.31.0', 'pnpm'),
    files: { 'pnpm-workspace.yaml': recipe('yaml', 'overrides') },
  },
  'Yarn 1': { program: yarn('yarn@1.22.22'), manifest: resolutions },
  "Yarn 4, with Plug'n'Play": { program: yarn('@yarnpkg/cli-dist@4.19.0'), manifest: resolutions, isLoader: true },
};

// Yarn has a registry of its own, and takes `CI` as an order to leave the lock file alone.
const registry = (await capture('npm', ['config', 'get', 'registry'])).trim();
const yarnSettings = { YARN_NPM_REGISTRY_SERVER: registry, YARN_ENABLE_IMMUTABLE_INSTALLS: '0' };

for (const [title, { program, install = ['install'], manifest = '{}', files, isLoader }] of Object.entries(MANAGERS)) {
  test(title, async () => {
    const folder = emptyApp();
    const settings = JSON.parse(manifest);
    settings.dependencies = { ...settings.dependencies, library: `file:${library}` };
    const contents = { 'package.json': JSON.stringify(settings), 'main.mjs': "import 'library';", ...files };
    for (const [name, text] of Object.entries(contents)) writeFileSync(join(folder, name), text);
    await addModel(folder);
    // Yarn 1 would know an earlier tarball by its name and version.
    mkdirSync(join(folder, 'cache'));
    const env = isLoader ? yarnSettings : { YARN_REGISTRY: registry, YARN_CACHE_FOLDER: join(folder, 'cache') };
    const manager = await program();
    await run(manager, install, { cwd: folder, env });
    const [starter, ...args] = isLoader ? [manager, 'node'] : [process.execPath];
    const output = await capture(starter, [...args, 'main.mjs'], { cwd: folder, env });
    assert.equal(output.trim(), JSON.stringify({ isWeft: true, result: RESULT }));
  });
}
