// What the tools of the npm world make of the packed tarball: its manifest and its types.
import assert from 'node:assert/strict';
import { copyFileSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import ts from 'typescript';

import { appPackages } from '../support/app.js';
import { capture, inRoot } from '../support/index.js';
import { createPackagingApp } from './fixture.js';

const { folder, tarball } = await createPackagingApp({ names: ['onnxruntime-web'] });

const lint = async (tool, ...args) => capture(join(await appPackages(), '.bin', tool), args, { cwd: folder });

test('publint has nothing to say', async () => {
  assert.match(await lint('publint', 'run', '--strict', tarball), /All good/);
});

test('the types resolve in every module system', async () => {
  const binaries = ['relaxed', 'simd', 'relaxed-threads', 'simd-threads'].map((name) => `weft-${name}.wasm`);
  assert.match(await lint('attw', tarball, '--exclude-entrypoints', ...binaries), /No problems found/);
});

test("the checkout's manifest, which a git install reads, leads where the package's does", () => {
  const [root, template] = ['.', 'pkg-template'].map((name) => JSON.parse(readFileSync(inRoot(name, 'package.json'))));
  const fields = [
    'name',
    'version',
    'type',
    'engines',
    'dependencies',
    'sideEffects',
    'main',
    'module',
    'types',
    'typesVersions',
    'exports',
  ];
  const movedIntoPkg = (_, value) => (typeof value === 'string' ? value.replace(/^\.\//, './pkg/') : value);
  for (const field of fields) {
    assert.deepEqual(root[field], JSON.parse(JSON.stringify(template[field], movedIntoPkg)), field);
  }
});

function typeErrors(file, options) {
  const { options: parsed } = ts.convertCompilerOptionsFromJson(
    { strict: true, noEmit: true, target: 'es2022', types: [], ...options },
    folder,
  );
  return ts.formatDiagnostics(
    ts.getPreEmitDiagnostics(ts.createProgram([file], parsed)),
    ts.createCompilerHost(parsed),
  );
}

const PROGRAM = inRoot('tests', 'packaging', 'typed-program.ts');
const BUNDLER = { module: 'esnext', moduleResolution: 'bundler' };

test('the typed program compiles against onnxruntime-web', () => {
  assert.equal(typeErrors(PROGRAM, { ...BUNDLER, skipLibCheck: true }), '');
});

for (const [title, name, options] of [
  ['a bundler', 'program.ts', BUNDLER],
  ['an ES module', 'program.mts', { module: 'node16' }],
  ['CommonJS', 'program.cts', { module: 'node16' }],
]) {
  test(`the same program compiles against Weft, for ${title}`, () => {
    copyFileSync(PROGRAM, join(folder, name));
    assert.equal(typeErrors(join(folder, name), options), '');
  });
}

test("what `create` gives has Weft's additions, and passes for onnxruntime-common's session", () => {
  const program = `
    import type * as common from 'onnxruntime-common';
    import { env, InferenceSession } from 'onnxruntime-web';
    const session = await InferenceSession.create('model.onnx');
    export const lengths = [session.placement.length, session.endProfiling().length, env.versions.weft.length];
    export const difference = await session.findDifference({});
    export const plain: InferenceSession = session;
    export const theirs: common.InferenceSession = session;`;
  writeFileSync(join(folder, 'additions.ts'), program);
  assert.equal(typeErrors(join(folder, 'additions.ts'), { ...BUNDLER, skipLibCheck: true }), '');
});

test('each script has a map that leads to its source', () => {
  const installed = join(folder, 'node_modules', 'onnxruntime-web');
  for (const name of ['index.js', 'index.cjs', 'weft.global.js', 'worker.js', 'helper.js']) {
    const [, mapName] = /sourceMappingURL=(\S+)\s*$/.exec(readFileSync(join(installed, name), 'utf8'));
    const { sources, sourcesContent } = JSON.parse(readFileSync(join(installed, mapName), 'utf8'));
    const at = sources.findIndex((source) => source.startsWith('src/'));
    assert.equal(sourcesContent[at], readFileSync(inRoot('pkg-template', sources[at]), 'utf8'), name);
  }
});
