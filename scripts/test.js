// npm test [-- STEP...] and npm run test:full: every check of the project, each with its own set-up.
import { execFile } from 'node:child_process';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { parseArgs, promisify } from 'node:util';

import { buildPackage } from './build/package.js';
import { cargoEnvironment, VARIANTS } from './build/wasm.js';
import { inRoot } from './lib/paths.js';
import { main, run, say } from './lib/process.js';
import { setUpNpm } from './setup/npm.js';
import { lacksPrograms, setUpPrograms } from './setup/programs.js';
import { python, setUpPython } from './setup/python.js';
import { setUpRust, setUpWasmPack, WASM_TARGET } from './setup/rust.js';
import { lacksWebnn, setUpWebnn } from './setup/webnn.js';

const { values, positionals } = parseArgs({ options: { full: { type: 'boolean' } }, allowPositionals: true });
const full = values.full ?? false;
const minutesForAFile = full ? 60 : 20;

const BROWSERS = /** @type {const} */ (['chromium', 'chromedriver', 'firefox']);
const TRACT = ['--manifest-path', inRoot('crates', 'tract', 'Cargo.toml')];
const DENY_WARNINGS = ['--', '--deny', 'warnings'];

/** @type {Promise<void> | undefined} */
let building;
const build = () => (building ??= buildPackage({ tract: full ? 'release' : undefined }));

/**
 * @param {string} name
 * @param {string[]} args
 */
async function npmTool(name, ...args) {
  await setUpNpm();
  await run(inRoot('node_modules', '.bin', name), args);
}

/** @param {string[]} args */
async function cargo(...args) {
  await setUpRust();
  await run('cargo', args);
}

async function checkFormat() {
  await cargo('fmt', '--all', '--check');
  await cargo('fmt', ...TRACT, '--check');
}

async function clippy() {
  await cargo('clippy', '--workspace', '--all-targets', ...DENY_WARNINGS);
  await cargo('clippy', '--workspace', '--all-targets', '--target', WASM_TARGET, ...DENY_WARNINGS);
  if (!full) return;
  // Only the kernels have code that differs without relaxed SIMD.
  const env = cargoEnvironment(VARIANTS.simd);
  await run('cargo', ['clippy', '--package', 'weft-kernels', '--target', WASM_TARGET, ...DENY_WARNINGS], { env });
  await cargo('clippy', ...TRACT, '--target', WASM_TARGET, ...DENY_WARNINGS);
}

async function checkTypes() {
  // The build checks pkg-template, and writes the declarations that the demo page is checked against.
  await build();
  await npmTool('tsc', '--project', '.');
}

async function wasmPackTest() {
  await Promise.all([setUpWasmPack(), setUpNpm()]);
  const [chromium, driver] = await setUpPrograms('chromium', 'chromedriver');
  const { WEBDRIVER } = await import('./lib/browser.js');
  const capabilities = inRoot('node_modules', '.webdriver.json');

  const crates = readdirSync(inRoot('crates'))
    .map((name) => inRoot('crates', name))
    .filter((crate) => readFileSync(`${crate}/Cargo.toml`, 'utf8').includes('wasm-bindgen-test'));
  for (const variant of full ? [VARIANTS.relaxed, VARIANTS.simd] : [VARIANTS.relaxed]) {
    const env = {
      // .cargo/config.toml selects relaxed SIMD, in the target folder where clippy has compiled the macros.
      ...(variant !== VARIANTS.relaxed && cargoEnvironment(variant)),
      WASM_BINDGEN_TEST_WEBDRIVER_JSON: capabilities,
      WASM_BINDGEN_TEST_TIMEOUT: String(minutesForAFile * 60),
      // The browser with WebNN need not be of the driver's version.
      CHROMEDRIVER_ARGS: '--disable-build-check',
    };
    const browser = ['--headless', '--chrome', '--chromedriver', driver];
    for (const crate of crates) {
      const needsWebnn = crate === inRoot('crates', 'webnn');
      if (needsWebnn && lacksWebnn) say(`SKIPPED the tests of crates/webnn: ${lacksWebnn}`);
      // The backend has no code that differs between the two builds.
      if (needsWebnn && (lacksWebnn || variant === VARIANTS.simd)) continue;
      if (crate === inRoot('crates', 'webgpu') && variant === VARIANTS.simd) continue;
      const options = { ...WEBDRIVER['goog:chromeOptions'], binary: needsWebnn ? await setUpWebnn() : chromium };
      writeFileSync(capabilities, JSON.stringify({ 'goog:chromeOptions': options }));
      await run('wasm-pack', ['test', ...browser, '--mode', 'no-install', crate], { env });
    }
  }
}

/** @param {string} folder */
async function nodeSuites(folder) {
  await Promise.all([build(), setUpPython()]);
  const suffixes = full ? ['.test.js', '.full.js'] : ['.test.js'];
  const files = readdirSync(inRoot(folder), { recursive: true, encoding: 'utf8' })
    .filter((file) => suffixes.some((suffix) => file.endsWith(suffix)))
    .map((file) => `${folder}/${file}`);
  if (files.length === 0) throw new Error(`${folder} has no tests to run.`);
  const options = ['--test-reporter=spec', '--test-concurrency=2', `--test-timeout=${minutesForAFile * 60_000}`];
  await run(process.execPath, ['--test', ...options, ...files.sort()]);
}

/** @type {Record<string, () => Promise<unknown>>} */
const STEPS = {
  eslint: () => npmTool('eslint', '--max-warnings', '0', '.'),
  prettier: () => npmTool('prettier', '--check', '--log-level', 'warn', '.'),
  ruff: () => python('-m', 'ruff', 'check', '.'),
  rustfmt: checkFormat,
  clippy,
  native: () => cargo('test', '--workspace'),
  'wasm-pack': wasmPackTest,
  build,
  types: checkTypes,
  suites: () => nodeSuites('tests'),
};

/** @param {string} name A step, or a folder of suites such as `tests/api`. */
function stepNamed(name) {
  if (name.startsWith('tests/')) return () => nodeSuites(name);
  if (Object.hasOwn(STEPS, name)) return STEPS[name];
  throw new Error(`There is no step "${name}". Name a folder of tests/, or any of: ${Object.keys(STEPS).join(', ')}.`);
}

/** The steps that need the package. The others run beside them, since each leaves a core idle much of the time. */
const WITH_PACKAGE = ['build', 'types', 'suites'];

/**
 * Runs a step in a process of its own, and shows its output in one piece when it ends.
 * @param {string} name
 */
async function inBackground(name) {
  const args = [import.meta.filename, name, ...(full ? ['--full'] : [])];
  const { stderr, code } = await promisify(execFile)(process.execPath, args, { maxBuffer: Infinity }).catch((e) => e);
  process.stderr.write(stderr);
  if (code !== undefined) throw new Error(`The step ${name} failed.`);
}

/** @param {{ name: string, step: () => Promise<unknown> }[]} steps */
async function inTurn(steps) {
  const results = [];
  for (const { name, step } of steps) {
    say(`Step: ${name}`);
    const start = Date.now();
    const error = await step().then(() => undefined, String);
    if (error) say(error);
    results.push({ name, error, seconds: Math.round((Date.now() - start) / 1000) });
  }
  return results;
}

/** @param {string[]} names */
const stepsNamed = (names) => names.map((name) => ({ name, step: stepNamed(name) }));

async function everyStep() {
  // A missing browser is reported before any long wait.
  const missing = lacksPrograms(...BROWSERS);
  if (missing) throw new Error(missing);
  const others = Object.keys(STEPS).filter((name) => !WITH_PACKAGE.includes(name));
  const lanes = await Promise.all([
    inTurn([{ name: 'downloads', step: () => Promise.all([setUpPrograms(...BROWSERS), setUpPython()]) }]),
    inTurn(others.map((name) => ({ name, step: () => inBackground(name) }))),
    inTurn(stepsNamed(WITH_PACKAGE)),
  ]);
  return lanes.flat();
}

await main(async () => {
  if (full) process.env.WEFT_FULL = '1';
  const results = await (positionals.length ? inTurn(stepsNamed(positionals)) : everyStep());
  for (const { name, error, seconds } of results) say(`${error ? 'FAILED' : 'passed'}  ${name} (${seconds} s)`);
  if (results.some(({ error }) => error)) process.exitCode = 1;
});
