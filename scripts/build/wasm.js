// From a crate to a wasm binary and its JavaScript glue: cargo, wasm-bindgen, wasm-opt.
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';

import { ensureFolder, fingerprint, withLock } from '../lib/fresh.js';
import { CACHE, inRoot } from '../lib/paths.js';
import { run, say } from '../lib/process.js';
import { setUpBindgen, WASM_TARGET } from '../setup/rust.js';
import { without } from './postlink/binary.js';

/**
 * @typedef {object} Variant
 * @property {string} name The binary is `weft-NAME.wasm`.
 * @property {string} crate A folder of `crates/`, whose package is `weft-CRATE`.
 * @property {boolean} relaxed Whether it may use relaxed SIMD.
 * @property {boolean} [threads] Whether its memory is shared.
 *
 * @typedef {'release' | 'quick'} Profile A quick build skips wasm-opt, and the engine's keeps its function names.
 * @typedef {{ linked: string, wasm: Buffer, glue: string, types: string }} Compiled `linked` is the linker's file.
 */

/**
 * Only tests compile `simd`. The package's binaries without relaxed SIMD are rewritten from those with it.
 * @type {Record<'relaxed' | 'simd' | 'relaxedThreads' | 'tract', Variant>}
 */
export const VARIANTS = {
  relaxed: { name: 'relaxed', crate: 'core', relaxed: true },
  simd: { name: 'simd', crate: 'core', relaxed: false },
  relaxedThreads: { name: 'relaxed-threads', crate: 'core', relaxed: true, threads: true },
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
 * @param {Profile} [profile]
 */
export function cargoEnvironment({ name, crate, relaxed, threads }, profile) {
  const isShippedEngine = crate === 'core' && profile === 'release';
  const flags = [
    `-Ctarget-feature=+simd128${relaxed ? ',+relaxed-simd' : ''}`,
    ...(threads ? ['-Ctarget-feature=+atomics', ...SHARED_MEMORY.map((flag) => `-Clink-arg=${flag}`)] : []),
    // web-sys keeps WebGPU behind this.
    ...(crate === 'core' ? ['--cfg=web_sys_unstable_apis'] : []),
    // Loop strength reduction forgets that an address cannot wrap, so each offset of a load would become an addition.
    ...(crate === 'core' ? ['-Cllvm-args=-disable-lsr'] : []),
    // Each panic's line and column would add to the download. A quick build has them.
    ...(isShippedEngine ? ['-Zlocation-detail=file'] : []),
    // Panic messages carry source paths, which should not name the builder's home.
    `--remap-path-prefix=${process.env.CARGO_HOME ?? join(homedir(), '.cargo')}=cargo`,
    `--remap-path-prefix=${CACHE}=tools`,
  ];
  return {
    CARGO_ENCODED_RUSTFLAGS: flags.join('\x1f'),
    CARGO_TARGET_DIR: inRoot('target', `wasm-${name}`),
    // The standard library ships without atomics. Neither compiling it afresh nor `-Z` is stable yet.
    ...((threads || isShippedEngine) && { RUSTC_BOOTSTRAP: '1' }),
    ...(threads && { CARGO_UNSTABLE_BUILD_STD: 'std,panic_abort' }),
  };
}

/**
 * @param {Variant} variant
 * @param {string} binary
 */
async function optimise({ name, relaxed, threads }, binary) {
  say(`Optimising weft-${name}.wasm`);
  await run(process.execPath, [
    inRoot('node_modules/binaryen/bin/wasm-opt'),
    ...[binary, '-o', binary, '-O2'],
    // A browser compiles a whole function at a time and never swaps one that is running, so a kernel merged into
    // its only caller would stay longer in the baseline compiler's code and compete for registers.
    '--one-caller-inline-max-function-size=10',
    // The lowest addresses are the far end of the stack, so a small constant can become a load's offset.
    '--low-memory-unused',
    // Splitting finds the constants where the linker put them.
    '--skip-pass=memory-packing',
    '--strip-producers',
    ...FEATURES.map((feature) => `--enable-${feature}`),
    ...(relaxed ? ['--enable-relaxed-simd'] : []),
    ...(threads ? ['--enable-threads'] : []),
  ]);
}

/**
 * @param {Variant} variant
 * @param {Profile} profile
 * @returns {Promise<Compiled>}
 */
export function compile(variant, profile) {
  const { name, crate } = variant;
  const env = cargoEnvironment(variant, profile);
  const isRelease = profile === 'release';
  return withLock(join(env.CARGO_TARGET_DIR, profile), async () => {
    say(`Building weft-${name}.wasm (${profile})`);
    const manifest = inRoot('crates', crate, 'Cargo.toml');
    const options = ['--manifest-path', manifest, '--target', WASM_TARGET, '--profile', profile];
    // Splitting reads the relocations.
    const linking = isRelease && crate === 'core' ? ['--', '-Clink-arg=--emit-relocs'] : [];
    await Promise.all([run('cargo', ['rustc', ...options, ...linking], { env }), setUpBindgen()]);

    const linked = join(env.CARGO_TARGET_DIR, WASM_TARGET, profile, `weft_${crate}.wasm`);
    const folder = join(env.CARGO_TARGET_DIR, `bound-${profile}`);
    const binary = join(folder, `${crate}_bg.wasm`);
    await ensureFolder(folder, fingerprint([linked, import.meta.filename]), async () => {
      mkdirSync(folder);
      writeFileSync(binary, without(readFileSync(linked), /^(linking|reloc\.)/));
      const binding = ['--target', 'web', '--omit-default-module-path', '--out-name', crate];
      if (crate === 'tract') binding.push('--remove-name-section');
      await run('wasm-bindgen', [binary, ...binding, '--out-dir', folder]);
      if (isRelease) await optimise(variant, binary);
    });
    return {
      linked,
      wasm: readFileSync(binary),
      glue: readFileSync(join(folder, `${crate}.js`), 'utf8'),
      types: readFileSync(join(folder, `${crate}.d.ts`), 'utf8'),
    };
  });
}
