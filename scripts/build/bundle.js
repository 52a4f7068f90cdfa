// From pkg-template's TypeScript to the package's scripts and type declarations.
import { cpSync, mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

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

/** @type {BuildOptions} */
const COMMON_JS = {
  format: 'cjs',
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
 * @param {string} folder
 * @param {{ version: string, dev: boolean, tract: boolean }} options
 */
export async function writeScripts(folder, { version, dev, tract }) {
  /** @type {[string, BuildOptions][]} */
  const bundles = [
    ['index', ESM],
    ['index', COMMON_JS],
    ['index', GLOBAL],
    ['worker', ESM],
  ];
  if (tract) {
    bundles.push(['tract', { ...ESM, plugins: [mainEntryAt('./index.js')] }]);
    bundles.push(['tract', { ...COMMON_JS, plugins: [mainEntryAt('./index.cjs')] }]);
  }
  for (const [entry, options] of bundles) {
    await build({
      ...options,
      entryPoints: [source(entry)],
      outdir: folder,
      bundle: true,
      target: 'es2022',
      external: ['node:*'],
      // Whitespace stays, and with it the comments that tell users' bundlers to leave Node's imports alone.
      minifySyntax: !dev,
      minifyWhitespace: !dev && options === GLOBAL,
      define: { ...options.define, __VERSION__: JSON.stringify(version) },
      logLevel: 'warning',
    });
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
  const faults = [...ts.getPreEmitDiagnostics(program), ...program.emit().diagnostics];
  if (faults.length) throw new Error(ts.formatDiagnostics(faults, ts.createCompilerHost(options)));

  const names = readdirSync(types);
  mkdirSync(join(types, 'cjs'));
  for (const name of names) cpSync(join(types, name), join(types, 'cjs', name), { recursive: true });
  writeFileSync(join(types, 'cjs', 'package.json'), '{ "type": "commonjs" }\n');
}
