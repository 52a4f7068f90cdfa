// From pkg-template's TypeScript to the package's scripts and type declarations.
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';

import { build } from 'esbuild';

import { inRoot } from '../lib/paths.js';

/** @typedef {import('esbuild').BuildOptions} BuildOptions */

/** @param {string} name */
const source = (name) => inRoot('pkg-template', 'src', `${name}.ts`);

/**
 * Formats without `import.meta` find the wasm beside the script's own address.
 * @param {string} address An expression, evaluated once as the script loads.
 * @returns {BuildOptions}
 */
const locatedAt = (address) => ({
  define: { 'import.meta.url': '__weftUrl' },
  banner: { js: `"use strict";var __weftUrl=${address};` },
});

/** @type {BuildOptions} */
const ESM = { format: 'esm' };

/**
 * The package tells its workers' scripts from an app's files of the same names by this line. It is a statement,
 * since a bundler may minify its copy.
 * @param {string} name
 * @param {string} version
 * @returns {BuildOptions}
 */
const signed = (name, version) => ({ ...ESM, banner: { js: `globalThis.weft="weft-onnx ${version} ${name}";` } });

/** @type {BuildOptions} */
const COMMON_JS = {
  format: 'cjs',
  platform: 'node',
  outExtension: { '.js': '.cjs' },
  ...locatedAt('require("node:url").pathToFileURL(__filename).href'),
};

/** @type {BuildOptions} */
const GLOBAL = {
  format: 'iife',
  globalName: 'ort',
  entryNames: 'weft.global',
  // Under `importScripts`, only a stack trace knows the script's address.
  ...locatedAt('globalThis.document?.currentScript?.src||/(https?:.+?):\\d+:\\d+/.exec(Error().stack)?.[1]'),
};

/**
 * An add-on registers itself with the main entry, so it must not carry a copy of that entry.
 * @param {string} path
 * @returns {import('esbuild').Plugin}
 */
const mainEntryAt = (path) => ({
  name: 'main-entry',
  setup: (bundler) => bundler.onResolve({ filter: /^\.\/index\.js$/ }, () => ({ path, external: true })),
});

/**
 * A map holds its sources' text. Their names would otherwise depend on where the package was built.
 * @param {string} text
 */
function withOwnPaths(text) {
  /** @type {{ sources: string[] }} */
  const map = JSON.parse(text);
  return JSON.stringify({ ...map, sources: map.sources.map((path) => path.replace(/^.*pkg-template\//, '')) });
}

/**
 * @param {string} folder
 * @param {{ version: string, dev: boolean, tract: boolean }} options
 */
export async function writeScripts(folder, { version, dev, tract }) {
  /** @type {[string, BuildOptions][]} */
  const bundles = [
    ['index', ESM],
    ['index', COMMON_JS],
    ['index', GLOBAL],
    ['worker', signed('worker.js', version)],
    ['helper', signed('helper.js', version)],
  ];
  if (tract) {
    bundles.push(['tract', { ...ESM, plugins: [mainEntryAt('./index.js')] }]);
    bundles.push(['tract', { ...COMMON_JS, plugins: [mainEntryAt('./index.cjs')] }]);
  }
  for (const [entry, options] of bundles) {
    const { outputFiles } = await build({
      ...options,
      entryPoints: [source(entry)],
      outdir: folder,
      bundle: true,
      target: 'es2022',
      external: ['node:*'],
      minify: !dev,
      sourcemap: true,
      define: { ...options.define, __VERSION__: JSON.stringify(version) },
      logLevel: 'warning',
      write: false,
    });
    for (const { path, text } of outputFiles) writeFileSync(path, path.endsWith('.map') ? withOwnPaths(text) : text);
  }
}

/**
 * Checks the types, and writes declarations for `import` into types/ and for `require` into types/cjs/.
 * @param {string} folder
 * @param {{ tract: boolean }} options
 */
export async function writeTypes(folder, { tract }) {
  const { default: ts } = await import('typescript');
  const template = inRoot('pkg-template');
  const { config } = ts.readConfigFile(join(template, 'tsconfig.json'), ts.sys.readFile);
  const { options, fileNames } = ts.parseJsonConfigFileContent(config, ts.sys, template);
  const types = join(folder, 'types');
  const program = ts.createProgram(
    fileNames.filter((file) => tract || file !== source('tract')),
    {
      ...options,
      noEmit: false,
      declaration: true,
      emitDeclarationOnly: true,
      stripInternal: true,
      rootDir: join(template, 'src'),
      outDir: types,
    },
  );
  /** @type {Map<string, string>} */
  const emitted = new Map();
  const { diagnostics } = program.emit(undefined, (path, text) => emitted.set(relative(types, path), text));
  const faults = [...ts.getPreEmitDiagnostics(program), ...diagnostics];
  if (faults.length) throw new Error(ts.formatDiagnostics(faults, ts.createCompilerHost(options)));

  // Only what the entries lead to is shipped. The loop also visits the names that it adds.
  const shipped = new Set(tract ? ['index.d.ts', 'tract.d.ts'] : ['index.d.ts']);
  for (const name of shipped) {
    const text = emitted.get(name);
    if (text === undefined) throw new Error(`The public types lead to ${name}. Mark what uses it as @internal.`);
    for (const { fileName } of ts.preProcessFile(text).importedFiles) {
      shipped.add(join(dirname(name), fileName.replace(/\.js$/, '.d.ts')));
    }
    for (const path of [join(types, name), join(types, 'cjs', name)]) {
      mkdirSync(dirname(path), { recursive: true });
      writeFileSync(path, text);
    }
  }
  writeFileSync(join(types, 'cjs', 'package.json'), '{ "type": "commonjs" }\n');
}
