// The packed tarball under Node: by import, by require, under the name of onnxruntime-web, and during server rendering.
import assert from 'node:assert/strict';
import { test } from 'node:test';

import { capture } from '../support/index.js';
import { createPackagingApp, RESULT } from './fixture.js';

const { folder, model } = await createPackagingApp({ names: ['weft-onnx', 'onnxruntime-web'] });

/** Runs an async function body in a new Node process in the app, which must end by itself, and gives its result. */
async function inNode(type, body) {
  const program = `(async () => { ${body} })().then((result) => console.log(JSON.stringify(result)))`;
  return JSON.parse(await capture(process.execPath, [`--input-type=${type}`, '--eval', program], { cwd: folder }));
}

const LOADERS = {
  module: (name) => `(await import('${name}'))`,
  commonjs: (name) => `require('${name}')`,
};

for (const [type, load] of Object.entries(LOADERS)) {
  const runModel = (name, path, setUp = '') =>
    inNode(type, `const ort = ${load(name)}; ${setUp}; return (await import('./check.js')).runModel(ort, '${path}');`);

  test(`${type}: runs a model from an absolute or a relative path`, async () => {
    assert.deepEqual(await runModel('weft-onnx', model), RESULT);
    assert.deepEqual(await runModel('weft-onnx', 'models/model.onnx'), RESULT);
  });

  test(`${type}: runs under npm's alias, even with settings meant for a browser`, async () => {
    const settings = "ort.env.wasm.proxy = true; ort.env.wasm.numThreads = 4; ort.env.logLevel = 'error'";
    assert.deepEqual(await runModel('onnxruntime-web', model, settings), RESULT);
  });

  test(`${type}: shares work among threads, which let the process end`, async () => {
    const counting = `(await import('./check.js')).countThreads(ort, '${model}')`;
    assert.equal(
      await inNode(type, `const ort = ${load('weft-onnx')}; ort.env.wasm.numThreads = 2; return ${counting}`),
      2,
    );
  });

  test(`${type}: every entry, by name or as the default, gives the same classes`, async () => {
    const entries = ['', '/wasm', '/webgpu', '/all'].map((path) => load(`weft-onnx${path}`));
    const kinds = await inNode(
      type,
      `const classes = [${entries}].flatMap((entry) => [entry.Tensor, entry.default.Tensor]);
       return [...new Set(classes)].map((found) => typeof found);`,
    );
    assert.deepEqual(kinds, ['function']);
  });

  test(`${type}: importing, as server-side rendering does, starts nothing and defines nothing`, async () => {
    const effects = await inNode(
      type,
      `const effects = [];
       const spy = (name) => function () { effects.push(name); };
       for (const name of ['compile', 'compileStreaming', 'instantiate', 'instantiateStreaming', 'Module']) {
         WebAssembly[name] = spy(name);
       }
       for (const name of ['fetch', 'Worker', 'setTimeout', 'setInterval']) globalThis[name] = spy(name);
       for (const name of ['warn', 'error', 'info']) console[name] = spy(name);
       const before = Reflect.ownKeys(globalThis);
       ${load('weft-onnx')};
       await new Promise(setImmediate);
       return [...effects, ...Reflect.ownKeys(globalThis).filter((key) => !before.includes(key)).map(String)];`,
    );
    assert.deepEqual(effects, []);
  });
}
