// npm test [-- STEP...] and npm run test:full: every check of the project, each with its own set-up.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { parseArgs } from 'node:util';

import { buildPackage } from './build/package.js';
import { cargoEnvironment, VARIANTS } from './build/wasm.js';
import { inRoot } from './lib/paths.js';
import { main, run, say } from './lib/process.js';
import { setUpNpm } from './setup/npm.js';
import { setUpPrograms } from './setup/programs.js';
import { python, setUpPython } from './setup/python.js';
import { setUpRust, setUpWasmPack, WASM_TARGET } from './setup/rust.js';
import { lacksWebnn, setUpWebnn } from './setup/webnn.js';

const { values, positionals } = parseArgs({ options: { full: { type: 'boolean' } }, allowPositionals: true });
const full = values.full ?? false;
const minutesForAFile = full ? 60 : 20;

const TRACT = ['--manifest-path', inRoot('crates', 'tract', 'Cargo.toml')];
const DENY_WARNINGS = ['--', '--deny', 'warnings'];

/** @type {Promise<void> | undefined} */
let building;
const build = () => (building ??= buildPackage({ tract: full }));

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
  // Only the kernels have code that differs between the two builds.
  const env = cargoEnvironment(VARIANTS.simd);
  await run('cargo', ['clippy', '--package', 'weft-cpu', '--target', WASM_TARGET, ...DENY_WARNINGS], { env });
  if (full) await cargo('clippy', ...TRACT, '--target', WASM_TARGET, ...DENY_WARNINGS);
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
      ...cargoEnvironment(variant),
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

/** @type {Record<string, () => Promise<unknown>>} Quickest first. */
const STEPS = {
  eslint: () => npmTool('eslint', '--max-warnings', '0', '.'),
  ruff: () => python('-m', 'ruff', 'check', '.'),
  rustfmt: checkFormat,
  clippy,
  native: () => cargo('test', '--workspace'),
  build,
  types: checkTypes,
  'wasm-pack': wasmPackTest,
  suites: () => nodeSuites('tests'),
};

/** @param {string} name A step, or a folder of suites such as `tests/api`. */
function stepNamed(name) {
  if (name.startsWith('tests/')) return () => nodeSuites(name);
  if (Object.hasOwn(STEPS, name)) return STEPS[name];
  throw new Error(`There is no step "${name}". Name a folder of tests/, or any of: ${Object.keys(STEPS).join(', ')}.`);
}

await main(async () => {
  if (full) process.env.WEFT_FULL = '1';
  const names = positionals.length ? positionals : Object.keys(STEPS);
  const steps = names.map((name) => ({ name, step: stepNamed(name) }));
  if (positionals.length === 0) {
    // Downloads overlap with compiling the tools, and a missing browser is reported before any long wait.
    const programs = setUpPrograms('chromium', 'chromedriver', 'firefox');
    await Promise.all([programs, setUpWasmPack(), setUpNpm(), setUpPython()]);
  }

  const results = [];
  for (const { name, step } of steps) {
    say(`Step: ${name}`);
    const start = Date.now();
    const error = await step().then(() => undefined, String);
    if (error) say(error);
    results.push({ name, error, seconds: Math.round((Date.now() - start) / 1000) });
  }
  for (const { name, error, seconds } of results) say(`${error ? 'FAILED' : 'passed'}  ${name} (${seconds} s)`);
  if (results.some(({ error }) => error)) process.exitCode = 1;
});
