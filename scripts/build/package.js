// Assembles the npm package, and swaps it in whole so that nothing ever reads half of one.
import { createHash } from 'node:crypto';
import {
  copyFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { basename, dirname, join } from 'node:path';

import { fingerprint, withLock } from '../lib/fresh.js';
import { inRoot } from '../lib/paths.js';
import { say } from '../lib/process.js';
import { setUpNpm } from '../setup/npm.js';
import { setUpRust } from '../setup/rust.js';
import { buildEngine } from './engine.js';
import { compile, VARIANTS } from './wasm.js';

/**
 * @typedef {import('./wasm.js').Compiled} Compiled
 * @typedef {import('./wasm.js').Profile} Profile
 *
 * @typedef {object} Options
 * @property {string} [out]
 * @property {boolean} [dev] A quick build, with no type declarations. One engine stands in for both.
 * @property {boolean} [threads] The engine with threads stands in for both.
 * @property {Profile} [tract] How to build tract, if at all.
 */

const TEMPLATE = inRoot('pkg-template');
const DOCUMENTS = ['README.md', 'LICENSE-MIT', 'LICENSE-APACHE'].map((name) => inRoot(name)).filter(existsSync);

/** @param {string} folder */
const manifestOf = (folder) => JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));

/** @param {string} folder */
function checkReplaceable(folder) {
  if (!existsSync(folder) || readdirSync(folder).length === 0) return;
  if (existsSync(join(folder, 'weft-simd.wasm'))) return;
  throw new Error(`${folder} would be replaced, but it holds something other than a build of Weft.`);
}

/** @param {Options} options */
async function compileAll({ dev, threads, tract }) {
  /** @param {import('./wasm.js').Variant} variant */
  const build = (variant) => buildEngine(variant, dev ? 'quick' : 'release');
  const first = build(threads ? VARIANTS.relaxedThreads : VARIANTS.relaxed);
  const [core, threaded, addOn] = await Promise.all([
    first,
    dev || threads ? first : build(VARIANTS.relaxedThreads),
    tract && compile(VARIANTS.tract, tract),
  ]);
  /** @type {Map<string, Buffer>} */
  const files = new Map(addOn && [['weft-tract.wasm', addOn.wasm]]);
  for (const [name, wasm] of core.files) files.set(`weft-${name}`, wasm);
  for (const [name, wasm] of threaded.files) files.set(`weft-${name.replace('.', '-threads.')}`, wasm);
  return { files, glues: { core, threaded, ...(addOn && { tract: addOn }) } };
}

/**
 * @param {string} name
 * @param {Pick<Compiled, 'glue' | 'types'>} compiled
 */
function writeGlue(name, { glue, types }) {
  mkdirSync(join(TEMPLATE, 'generated'), { recursive: true });
  writeFileSync(join(TEMPLATE, 'generated', `${name}.js`), glue);
  writeFileSync(join(TEMPLATE, 'generated', `${name}.d.ts`), types);
}

/**
 * wasm-bindgen's glue keeps its instance in module state. Inside a function, each call makes the glue for another
 * instance, which is how the package starts afresh after a trap.
 * @param {string} name
 * @param {Compiled} compiled
 */
async function writeGlueAndFactory(name, compiled) {
  writeGlue(name, compiled);
  const { transform } = await import('esbuild');
  const { code } = await transform(compiled.glue, { format: 'iife', globalName: 'glue' });
  writeGlue(`${name}-factory`, {
    glue: `export default function makeGlue() {\n${code}return glue;\n}\n`,
    types: `export default function makeGlue(): typeof import('./${name}.js');\n`,
  });
}

/**
 * @param {string} folder
 * @param {Map<string, Buffer>} binaries
 * @param {{ dev: boolean, tract: boolean }} options
 */
async function assemble(folder, binaries, { dev, tract }) {
  // esbuild is there only after set-up.
  const { writeScripts, writeTypes } = await import('./bundle.js');
  const manifest = manifestOf(TEMPLATE);
  if (!tract) delete manifest.exports['./tract'];
  await writeScripts(folder, { version: manifest.version, dev, tract });
  if (!dev) await writeTypes(folder, { tract });
  writeFileSync(join(folder, 'package.json'), `${JSON.stringify(manifest, null, 2)}\n`);
  for (const [name, wasm] of binaries) writeFileSync(join(folder, name), wasm);
  for (const document of DOCUMENTS) copyFileSync(document, join(folder, basename(document)));
}

/**
 * @param {string} folder
 * @param {(staging: string) => Promise<void>} fill
 */
async function replaceFolder(folder, fill) {
  const work = join(dirname(folder), `.${basename(folder)}.staging`);
  rmSync(work, { recursive: true, force: true });
  mkdirSync(join(work, 'new'), { recursive: true });
  try {
    await fill(join(work, 'new'));
    if (existsSync(folder)) renameSync(folder, join(work, 'old'));
    renameSync(join(work, 'new'), folder);
  } finally {
    rmSync(work, { recursive: true, force: true });
  }
}

/**
 * Sets up what a build needs and builds whatever is out of date.
 * @param {Options} [options]
 */
export async function buildPackage({ out = inRoot('pkg'), dev = false, threads = false, tract } = {}) {
  checkReplaceable(out);
  await Promise.all([setUpNpm(), setUpRust()]);
  const { files, glues } = await compileAll({ dev, threads, tract });

  await withLock(inRoot('target', 'bundle'), async () => {
    for (const [name, compiled] of Object.entries(glues)) await writeGlueAndFactory(name, compiled);
    const digests = [...files.values()].map((wasm) => createHash('sha256').update(wasm).digest('hex'));
    const inputs = [TEMPLATE, inRoot('scripts', 'build'), inRoot('package-lock.json'), ...DOCUMENTS];
    // The key covers the output too, and is kept outside it: the package holds only what users get.
    const stamp = inRoot('target', `bundle-${fingerprint([], out).slice(0, 16)}.stamp`);
    const key = () => fingerprint([...inputs, out], [digests, dev, tract]);
    if (existsSync(out) && existsSync(stamp) && readFileSync(stamp, 'utf8') === key()) return;
    await replaceFolder(out, (staging) => assemble(staging, files, { dev, tract: tract !== undefined }));
    writeFileSync(stamp, key());
  });
  say(`${out} is up to date`);
}
