// The engine's files. One compile gives a complete binary, a base and its parts, with and without relaxed SIMD.
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { ensureFolder, fingerprint } from '../lib/fresh.js';
import { withFixedSimd } from './postlink/fixed-simd.js';
import { findOwnership } from './postlink/ownership.js';
import { split } from './postlink/split.js';
import { cargoEnvironment, compile } from './wasm.js';

/** What the crates' statics named `PART_NAME` lead to. The package's script has a URL for each. */
const PARTS = ['operators', 'webgpu', 'webnn'];

const EMPTY_MODULE = Buffer.from('\0asm\x01\0\0\0');

/**
 * @param {import('./wasm.js').Compiled} compiled
 * @param {import('./wasm.js').Profile} profile
 * @returns {Record<string, Buffer>}
 */
function deriveFiles({ linked, wasm }, profile) {
  // A quick build is not split. Its parts are never fetched, but bundlers look for them.
  const unsplit = { base: wasm, ...Object.fromEntries(PARTS.map((part) => [part, EMPTY_MODULE])) };
  const { base, ...parts } = profile === 'release' ? split(wasm, findOwnership(readFileSync(linked))) : unsplit;
  const found = Object.keys(parts);
  if (String(found) !== String(PARTS)) throw new Error(`The engine has the parts ${found}, and should have ${PARTS}.`);
  const fixed = withFixedSimd(wasm);
  return {
    relaxed: wasm,
    simd: fixed,
    'relaxed.base': base,
    'simd.base': base === wasm ? fixed : withFixedSimd(base),
    // The kernels are all in the base, so its two forms can share their parts.
    ...Object.fromEntries(Object.entries(parts).map(([name, part]) => [`${name}.part`, withFixedSimd(part)])),
  };
}

/**
 * @param {import('./wasm.js').Variant} variant
 * @param {import('./wasm.js').Profile} profile
 */
export async function buildEngine(variant, profile) {
  const compiled = await compile(variant, profile);
  const folder = join(cargoEnvironment(variant).CARGO_TARGET_DIR, `files-${profile}`);
  await ensureFolder(folder, fingerprint([compiled.linked, import.meta.dirname]), async () => {
    mkdirSync(folder);
    for (const [name, wasm] of Object.entries(deriveFiles(compiled, profile))) {
      writeFileSync(join(folder, `${name}.wasm`), wasm);
    }
  });
  const names = readdirSync(folder).filter((name) => name.endsWith('.wasm'));
  return { ...compiled, files: new Map(names.map((name) => [name, readFileSync(join(folder, name))])) };
}
