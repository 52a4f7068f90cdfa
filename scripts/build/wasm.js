// From a crate to a wasm binary and its JavaScript glue: cargo, wasm-bindgen, wasm-opt.
import { readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';

import { ensureFolder, fingerprint, withLock } from '../lib/fresh.js';
import { CACHE, inRoot } from '../lib/paths.js';
import { run, say } from '../lib/process.js';
import { WASM_TARGET } from '../setup/rust.js';

/**
 * @typedef {object} Variant
 * @property {string} name The binary is `weft-NAME.wasm`.
 * @property {string} crate A folder of `crates/`, whose package is `weft-CRATE`.
 * @property {boolean} relaxed Whether it may use relaxed SIMD.
 * @property {boolean} [threads] Whether its memory is shared.
 *
 * @typedef {{ wasm: Buffer, glue: string, types: string }} Compiled
 */

/** @type {Record<'relaxed' | 'simd' | 'relaxedThreads' | 'simdThreads' | 'tract', Variant>} */
export const VARIANTS = {
  relaxed: { name: 'relaxed', crate: 'core', relaxed: true },
  simd: { name: 'simd', crate: 'core', relaxed: false },
  relaxedThreads: { name: 'relaxed-threads', crate: 'core', relaxed: true, threads: true },
  simdThreads: { name: 'simd-threads', crate: 'core', relaxed: false, threads: true },
  tract: { name: 'tract', crate: 'tract', relaxed: false },
};

/** What rustc's wasm32 target uses by default, and SIMD. */
const FEATURES = [
  'bulk-memory',
  'multivalue',
  'mutable-globals',
  'nontrapping-float-to-int',
  'reference-types',
  'sign-ext',
  'simd',
];

/** A memory that the caller makes and shares, and the symbols with which wasm-bindgen gives a thread its own data. */
const SHARED_MEMORY = [
  '--shared-memory',
  '--import-memory',
  `--max-memory=${2 ** 32}`,
  ...['__wasm_init_tls', '__tls_size', '__tls_align', '__tls_base', '__heap_base'].map((name) => `--export=${name}`),
];

/**
 * The environment in which cargo builds a variant. Each has a target folder of its own, so none invalidates another.
 * @param {Variant} variant
 */
export function cargoEnvironment({ name, crate, relaxed, threads }) {
  const flags = [
    `-Ctarget-feature=+simd128${relaxed ? ',+relaxed-simd' : ''}`,
    ...(threads ? ['-Ctarget-feature=+atomics', ...SHARED_MEMORY.map((flag) => `-Clink-arg=${flag}`)] : []),
    // web-sys keeps WebGPU behind this.
    ...(crate === 'core' ? ['--cfg=web_sys_unstable_apis'] : []),
    // Panic messages carry source paths, which should not name the builder's home.
    `--remap-path-prefix=${process.env.CARGO_HOME ?? join(homedir(), '.cargo')}=cargo`,
    `--remap-path-prefix=${CACHE}=tools`,
  ];
  return {
    CARGO_ENCODED_RUSTFLAGS: flags.join('\x1f'),
    CARGO_TARGET_DIR: inRoot('target', `wasm-${name}`),
    // The standard library ships without atomics, and compiling it afresh is not yet stable.
    ...(threads && { RUSTC_BOOTSTRAP: '1', CARGO_UNSTABLE_BUILD_STD: 'std,panic_abort' }),
  };
}

/** @param {Variant} variant */
function optimiserArguments({ relaxed, threads }) {
  return [
    '-O2',
    // A browser compiles a whole function at a time and never swaps one that is running, so a kernel merged into
    // its only caller would stay longer in the baseline compiler's code and compete for registers.
    '--one-caller-inline-max-function-size=30',
    // Related functions then lie together, and compress 5% better.
    '--reorder-functions-by-name',
    '--strip-producers',
    ...FEATURES.map((feature) => `--enable-${feature}`),
    ...(relaxed ? ['--enable-relaxed-simd'] : []),
    ...(threads ? ['--enable-threads'] : []),
  ];
}

/**
 * @param {Variant} variant
 * @param {boolean} dev Quick to build, with function names for the profiler.
 * @returns {Promise<Compiled>}
 */
export function compile(variant, dev) {
  const { name, crate } = variant;
  const env = cargoEnvironment(variant);
  const profile = dev ? 'quick' : 'release';
  return withLock(join(env.CARGO_TARGET_DIR, profile), async () => {
    say(`Building weft-${name}.wasm (${profile})`);
    const manifest = inRoot('crates', crate, 'Cargo.toml');
    await run('cargo', ['build', '--manifest-path', manifest, '--target', WASM_TARGET, '--profile', profile], { env });

    const linked = join(env.CARGO_TARGET_DIR, WASM_TARGET, profile, `weft_${crate}.wasm`);
    const folder = join(env.CARGO_TARGET_DIR, `bound-${profile}`);
    const binary = join(folder, `${crate}_bg.wasm`);
    const binding = ['--target', 'web', '--omit-default-module-path', '--out-name', crate];
    const optimising = optimiserArguments(variant);
    await ensureFolder(folder, fingerprint([linked], [binding, optimising]), async () => {
      await run('wasm-bindgen', [linked, ...binding, '--out-dir', folder]);
      if (dev) return;
      say(`Optimising weft-${name}.wasm`);
      await run(process.execPath, [inRoot('node_modules/binaryen/bin/wasm-opt'), binary, ...optimising, '-o', binary]);
    });
    return {
      wasm: readFileSync(binary),
      glue: readFileSync(join(folder, `${crate}.js`), 'utf8'),
      types: readFileSync(join(folder, `${crate}.d.ts`), 'utf8'),
    };
  });
}
