// An app as a user would have it: outside the checkout, with the packed tarball installed, and built by real bundlers.
import {
  cpSync,
  existsSync,
  mkdtempSync,
  readdirSync,
  realpathSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { promisify } from 'node:util';

import { ensureFolder, fingerprint } from '../../scripts/lib/fresh.js';
import { inCache, inRoot } from '../../scripts/lib/paths.js';
import { capture, run, say } from '../../scripts/lib/process.js';
import { PACKAGE } from '../../scripts/lib/site.js';

/** @typedef {{ alias?: Record<string, string>, release?: string, headers?: Record<string, string> }} ViteOptions */

/** The node_modules folder, in the cache, that holds the bundlers, package linters and real clients. */
export async function appPackages() {
  const manifests = inRoot('tests', 'support', 'app-packages');
  const folder = inCache('app-packages');
  await ensureFolder(folder, fingerprint([manifests]), async () => {
    say(`Installing the npm packages of tests/support/app-packages into ${folder}`);
    cpSync(manifests, folder, { recursive: true });
    await run('npm', ['ci', '--ignore-scripts'], { cwd: folder });
  });
  return join(folder, 'node_modules');
}

/** @param {string} name */
export async function importAppPackage(name) {
  return import(pathToFileURL(createRequire(await appPackages()).resolve(name)).href);
}

/** An empty npm project that is removed when the process ends. */
export function emptyApp() {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), 'weft-app-')));
  process.once('exit', () => rmSync(folder, { recursive: true, force: true }));
  writeFileSync(join(folder, 'package.json'), JSON.stringify({ private: true, type: 'module' }));
  return folder;
}

export const NPM_INSTALL = ['install', '--loglevel=error', '--prefer-offline', '--no-audit', '--no-fund'];

/**
 * Gives the path of the package's tarball.
 * @param {string} folder
 */
export async function packInto(folder) {
  return join(folder, (await capture('npm', ['pack', '--silent', PACKAGE], { cwd: folder })).trim());
}

/**
 * A project with a copy of the folder `sources`, and the tarball installed under each of `names`.
 * `withClients` links the app packages into it too.
 * @param {string} sources
 */
export async function createApp(sources, { names = ['weft-onnx'], withClients = false } = {}) {
  const folder = emptyApp();
  cpSync(sources, folder, { recursive: true });
  const tarball = await packInto(folder);
  await run('npm', [...NPM_INSTALL, ...names.map((name) => `${name}@file:${tarball}`)], { cwd: folder });
  if (withClients) {
    const packages = await appPackages();
    for (const name of readdirSync(packages).filter((name) => !name.startsWith('.'))) {
      const link = join(folder, 'node_modules', name);
      if (!existsSync(link)) symlinkSync(join(packages, name), link);
    }
  }
  return { folder, tarball };
}

/**
 * Vite with no setting that bears on how a package loads. Links are kept, so that clients find the app's packages.
 * @param {string} root
 * @param {ViteOptions} [options]
 */
async function viteFor(root, { alias, release = 'vite' } = {}) {
  const vite = await importAppPackage(release);
  /** @type {string[]} */
  const warnings = [];
  /** @param {string} text */
  const note = (text) => void warnings.push(text);
  const customLogger = { ...vite.createLogger('silent'), warn: note, warnOnce: note, error: note };
  const resolve = { alias, preserveSymlinks: true };
  return { vite, warnings, config: { root, resolve, customLogger, base: './', configFile: false, logLevel: 'warn' } };
}

/**
 * Starts Vite's development server.
 * @param {string} root
 * @param {ViteOptions} [options]
 */
export async function viteDev(root, { headers, ...options } = {}) {
  const { vite, warnings, config } = await viteFor(root, options);
  const server = await vite.createServer({ ...config, server: { host: '127.0.0.1', port: 0, watch: null, headers } });
  await server.listen();
  return { url: server.resolvedUrls.local[0], warnings, close: () => server.close() };
}

/**
 * Builds index.html into the app's folder `out`, and gives the warnings.
 * @param {string} root
 * @param {string} out
 * @param {ViteOptions} [options]
 */
export async function viteBuild(root, out, options) {
  const { vite, warnings, config } = await viteFor(root, options);
  await vite.build({ ...config, build: { outDir: out } });
  return warnings;
}

/**
 * Builds `entry` and a page that loads it into the app's folder `out`, and gives the warnings.
 * @param {string} root
 * @param {string} out
 * @param {{ entry?: string, alias?: Record<string, string>, minimize?: boolean }} [options]
 */
export async function webpackBuild(root, out, { entry = './main.js', alias, minimize = true } = {}) {
  const { default: webpack } = await importAppPackage('webpack');
  const stats = await promisify(webpack)({
    mode: 'production',
    context: root,
    entry,
    output: { path: join(root, out) },
    resolve: { alias, symlinks: false },
    optimization: { minimize },
    // Its advice on sizes applies to any wasm file.
    performance: false,
  });
  if (stats.hasErrors()) throw new Error(stats.toString('errors-only'));
  writeFileSync(join(root, out, 'index.html'), '<!doctype html><meta charset="utf-8"><script src="main.js"></script>');
  return stats.compilation.warnings.map(String);
}
