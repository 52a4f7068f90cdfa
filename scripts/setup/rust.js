// The pinned Rust toolchain and its wasm tools, kept in the cache and put on PATH. The user's own are not touched.
import { existsSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';

import { ensureFolder } from '../lib/fresh.js';
import { inCache } from '../lib/paths.js';
import { capture, prependToPath, run, say, which } from '../lib/process.js';

const RUST = '1.96.0';
/** The same as the `wasm-bindgen` crate's version, or the command refuses our binaries. */
const WASM_BINDGEN = '0.2.130';
const WASM_PACK = '0.14.0';

export const WASM_TARGET = 'wasm32-unknown-unknown';

const toolchain = inCache(`rust-${RUST}`);

async function installWithMicromamba() {
  const packages = [`rust=${RUST}`, `rust-std-${WASM_TARGET}=${RUST}`, `rust-src=${RUST}`, `wasm-pack=${WASM_PACK}`];
  await run('micromamba', ['create', '--yes', '--prefix', toolchain, '--channel', 'conda-forge', ...packages]);
}

async function installWithRustup() {
  const env = { RUSTUP_HOME: inCache('rustup') };
  const parts = ['--profile', 'minimal', '--target', WASM_TARGET, '--component', 'clippy,rustfmt,rust-src'];
  await run('rustup', ['toolchain', 'install', RUST, ...parts, '--no-self-update'], { env });
  const sysroot = await capture('rustup', ['run', RUST, 'rustc', '--print', 'sysroot'], { env });
  symlinkSync(sysroot.trim(), toolchain);
}

async function installToolchain() {
  const installers = { micromamba: installWithMicromamba, rustup: installWithRustup };
  for (const [program, install] of Object.entries(installers)) {
    if (!which(program)) continue;
    say(`Installing Rust ${RUST} with the ${WASM_TARGET} target into ${toolchain}, using ${program}`);
    try {
      return await install();
    } catch (error) {
      say(`That did not work: ${error}`);
      rmSync(toolchain, { recursive: true, force: true });
    }
  }
  throw new Error(`Installing Rust ${RUST} needs a working rustup (https://rustup.rs) or micromamba on PATH.`);
}

/**
 * @param {string} folderName
 * @param {string} crate
 * @param {string} version
 * @param {string[]} options
 */
async function installCommand(folderName, crate, version, ...options) {
  await setUpRust();
  const folder = inCache(`${folderName}-${version}`);
  await ensureFolder(folder, version, async () => {
    say(`Compiling ${crate} ${version} into ${folder} (once)`);
    // Unoptimised, it compiles in a third of the time and is still quick enough.
    const env = { CARGO_PROFILE_DEV_DEBUG: 'false' };
    await run('cargo', ['install', crate, '--version', version, '--debug', '--root', folder, ...options], { env });
  });
  prependToPath(join(folder, 'bin'));
}

/** Puts cargo, clippy and rustfmt on PATH. */
export async function setUpRust() {
  await ensureFolder(toolchain, RUST, installToolchain);
  prependToPath(join(toolchain, 'bin'));
}

/** Its one default feature is TLS for remote WebDriver servers, which would double the time to compile it. */
export const setUpBindgen = () =>
  installCommand('wasm-bindgen', 'wasm-bindgen-cli', WASM_BINDGEN, '--no-default-features');

/** Only the tests need it. */
export async function setUpWasmPack() {
  await setUpBindgen();
  if (!existsSync(join(toolchain, 'bin', 'wasm-pack'))) await installCommand('wasm-pack', 'wasm-pack', WASM_PACK);
}
