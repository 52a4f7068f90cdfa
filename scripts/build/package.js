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
import { gzipSync } from 'node:zlib';

import { fingerprint, withLock } from '../lib/fresh.js';
import { inRoot } from '../lib/paths.js';
import { say } from '../lib/process.js';
import { setUpNpm } from '../setup/npm.js';
import { setUpRust } from '../setup/rust.js';
import { compile, VARIANTS } from './wasm.js';

/**
 * @typedef {import('./wasm.js').Compiled} Compiled
 *
 * @typedef {object} Options
 * @property {string} [out]
 * @property {boolean} [dev] One quick build stands in for all four.
 * @property {boolean} [threads] Whether that one has threads.
 * @property {boolean} [tract]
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

/** The builds with and without relaxed SIMD share their glue. */
const PAIRS = [
  [VARIANTS.relaxed, VARIANTS.simd],
  [VARIANTS.relaxedThreads, VARIANTS.simdThreads],
];

/** @param {Compiled} compiled Its comments hold table indices, which may differ without harm. */
const bareGlue = ({ glue }) => glue.replace(/^ *\/\/.*/gm, '');

/**
 * @param {Required<Pick<Options, 'dev' | 'threads' | 'tract'>>} options
 * @returns {Promise<Record<string, Compiled>>} By variant name.
 */
async function compileAll({ dev, threads, tract }) {
  const standIn = dev ? compile(threads ? VARIANTS.relaxedThreads : VARIANTS.relaxed, true) : undefined;
  /** @type {Record<string, Compiled>} */
  const binaries = {};
  for (const pair of PAIRS) {
    const [first, second] = await Promise.all(pair.map((variant) => standIn ?? compile(variant, false)));
    if (bareGlue(first) !== bareGlue(second))
      throw new Error(`${pair[0].name} and ${pair[1].name} need the same glue.`);
    Object.assign(binaries, { [pair[0].name]: first, [pair[1].name]: second });
  }
  return { ...binaries, ...(tract && { tract: await compile(VARIANTS.tract, false) }) };
}

/**
 * @param {string} name
 * @param {Omit<Compiled, 'wasm'>} compiled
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
 * @param {Record<string, Compiled>} binaries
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
  for (const [name, { wasm }] of Object.entries(binaries)) writeFileSync(join(folder, `weft-${name}.wasm`), wasm);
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
export async function buildPackage({ out = inRoot('pkg'), dev = false, threads = false, tract = false } = {}) {
  checkReplaceable(out);
  await Promise.all([setUpNpm(), setUpRust()]);
  const binaries = await compileAll({ dev, threads, tract });

  await withLock(inRoot('target', 'bundle'), async () => {
    await writeGlueAndFactory('core', binaries.relaxed);
    await writeGlueAndFactory('threaded', binaries['relaxed-threads']);
    if (tract) await writeGlueAndFactory('tract', binaries.tract);
    const digests = Object.values(binaries).map(({ wasm }) => createHash('sha256').update(wasm).digest('hex'));
    const inputs = [TEMPLATE, inRoot('scripts', 'build'), inRoot('package-lock.json'), ...DOCUMENTS];
    // The key covers the output too, and is kept outside it: the package holds only what users get.
    const stamp = inRoot('target', `bundle-${fingerprint([], out).slice(0, 16)}.stamp`);
    const key = () => fingerprint([...inputs, out], [digests, dev, tract]);
    if (existsSync(out) && existsSync(stamp) && readFileSync(stamp, 'utf8') === key()) return;
    await replaceFolder(out, (staging) => assemble(staging, binaries, { dev, tract }));
    writeFileSync(stamp, key());
  });
  say(`${out} is up to date; its engine is ${Math.round(gzipSync(binaries.relaxed.wasm).length / 1024)} KB gzipped`);
}
