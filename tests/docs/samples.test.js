// Every code sample of the manual is run or, where it is a quotation or a long command, checked against the source.
import assert from 'node:assert/strict';
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { pathToFileURL } from 'node:url';

import { startSite } from '../../scripts/lib/site.js';
import { createApp, emptyApp, viteBuild, webpackBuild } from '../support/app.js';
import { cacheUrl, capture, generated, hubFile, inRoot, lacksWebnn, PACKAGE } from '../support/index.js';
import { SAMPLES } from './pages.js';

const standIns = cacheUrl(await generated('docs', inRoot('tests', 'docs', 'stand_ins.py')));
const manifest = JSON.parse(readFileSync(inRoot('package.json')));
const { folder: app } = await createApp(emptyApp());

const sites = {};
after(() => Promise.all(Object.values(sites).map((site) => site.close())));

/** The model that has the inputs which a sample feeds. */
const standInFor = (code) => (/\bstate\b/.test(code) ? 'recurrent' : /\bx\b/.test(code) ? 'plain' : 'classifier');

/** A page in which Hugging Face is the model cache, and any other model or picture is a stand-in. */
async function openPage(t, { code }, browser = 'chromium') {
  const mounts = { '/app': app, '/weft-onnx': PACKAGE };
  const site = (sites[browser] ??= await startSite({
    browser,
    mounts,
    headers: { 'access-control-allow-origin': '*' },
  }));
  const page = await site.open();
  t.after(() => page.close());

  async function pathFor(url) {
    const [, repository, file] = /^https:\/\/huggingface\.co\/(.*)\/resolve\/main\/(.*)/.exec(url) ?? [];
    if (repository) return cacheUrl(await hubFile(repository, file));
    if (url.includes('/cache/')) return undefined;
    if (url.endsWith('.onnx')) return `${standIns}/${standInFor(code)}.onnx`;
    return url.endsWith('.jpg') ? `${standIns}/picture.jpg` : undefined;
  }
  await page.setRequestInterception(true);
  page.on('request', async (request) => {
    const path = await pathFor(request.url());
    const headers = { location: site.url + path, 'access-control-allow-origin': '*' };
    await (path ? request.respond({ status: 302, headers }) : request.continue());
  });
  return page;
}

async function runInPage(t, sample) {
  const provider = /webgpu|webnn/.exec(sample.path)?.[0] ?? 'wasm';
  const needsWebnn = provider === 'webnn' || sample.code.includes('webnn');
  if (needsWebnn && lacksWebnn) return t.skip(lacksWebnn);
  const page = await openPage(t, sample, needsWebnn ? 'webnn' : 'chromium');
  const run = async (...args) => (await import('/tests/docs/scope.js')).runSample(...args);
  // A dropped provider is a warning, so a sample for a device has run on it.
  const warnings = await page.evaluate(run, sample.code, standIns, provider);
  assert.deepEqual(
    warnings.filter((line) => !line.includes('adapter is software')),
    [],
  );
}

/** Bundles `main` in an app that has the tarball, and gives the first thing that it logs in a browser. */
async function firstLog(t, sample, main, bundle) {
  const name = sample.name.replace(/\W/g, '-');
  const root = join(app, name);
  mkdirSync(root);
  writeFileSync(join(root, 'main.js'), main);
  writeFileSync(join(root, 'index.html'), '<!doctype html><script type="module" src="./main.js"></script>');
  assert.deepEqual(await bundle(root), []);
  const page = await openPage(t, sample);
  const logged = new Promise((resolve, reject) => {
    page.on('console', (message) => message.type() === 'log' && resolve(message.args()[0].jsonValue()));
    page.on('pageerror', reject);
  });
  return (await Promise.all([logged, page.goto(new URL(`/app/${name}/dist/`, page.url()).href)]))[0];
}

/** A program that ends by logging a value, with that value in a comment. */
async function runInViteApp(t, sample) {
  const expected = JSON.parse(/\/\/ (.*)\n$/.exec(sample.code)[1]);
  assert.deepEqual(await firstLog(t, sample, sample.code, (root) => viteBuild(root, 'dist')), expected);
}

async function useAsBundlerSettings(t, sample) {
  const isWebpack = sample.code.startsWith('module.exports');
  const file = join(app, isWebpack ? 'settings.cjs' : 'settings.mjs');
  writeFileSync(file, sample.code);
  const { resolve } = isWebpack ? createRequire(file)(file) : (await import(pathToFileURL(file))).default;
  const bundle = (root) => (isWebpack ? webpackBuild : viteBuild)(root, 'dist', { ...resolve, minimize: false });
  const main = "import { env } from 'onnxruntime-web/webgpu'; console.log(env.versions.weft);";
  assert.equal(await firstLog(t, sample, main, bundle), manifest.version);
}

async function runAsTest(_, { code }) {
  const options = { cwd: inRoot('tests', 'docs'), env: { NODE_TEST_CONTEXT: undefined } };
  assert.match(await capture(process.execPath, ['--input-type=module', '--eval', code], options), /pass 1\b/);
}

async function loadAsPage(t, sample) {
  writeFileSync(join(app, 'sample.html'), sample.code);
  const page = await openPage(t, sample);
  await page.goto(new URL('/app/sample.html', page.url()).href);
  assert.equal(await page.evaluate(() => ort.env.versions.weft), manifest.version);
}

/** Commands that install, publish or take minutes cannot run here. They must parse, and name what exists. */
async function checkCommands(_, { code }) {
  await capture('sh', ['-n', '-c', code]);
  for (const [, name, rest] of code.matchAll(/npm (?:run |(?=start|test))(\S+)([^#\n]*)/g)) {
    assert.ok(name in manifest.scripts, `There is no script "${name}".`);
    const source = readFileSync(inRoot(manifest.scripts[name].split(' ')[1]), 'utf8');
    for (const [, option] of rest.matchAll(/--([\w-]+)/g)) assert.match(source, new RegExp(`${option}'?: \\{ type`));
  }
}

/** `cargo test` and the conformance suite run what these quote. */
function quotationOf(folder, suffix) {
  const squeeze = (text) => text.replace(/\s+/g, '');
  const files = readdirSync(inRoot(folder), { recursive: true }).filter((file) => file.endsWith(suffix));
  const holds = (file, code) => squeeze(readFileSync(inRoot(folder, file), 'utf8')).includes(squeeze(code));
  return (_, { code }) =>
    assert.ok(
      files.some((file) => holds(file, code)),
      `No file of ${folder} has this code.`,
    );
}

/** tests/packaging/managers.full.js installs by these recipes. */
function checkAlias(_, { language, code }) {
  if (language === 'json') JSON.parse(code);
  assert.deepEqual([...new Set(code.match(/npm:[^"\s]+/g))], [`npm:${manifest.name}@^${manifest.version}`]);
}

function checkerOf({ path, language, code }) {
  if (language !== 'js') return OTHER_LANGUAGES[language] ?? (() => assert.fail(`Nothing checks ${language} samples.`));
  if (path === 'README.md') return runInViteApp;
  if (code.includes("'node:test'")) return runAsTest;
  return code.includes('resolve: { alias') ? useAsBundlerSettings : runInPage;
}

const OTHER_LANGUAGES = {
  html: loadAsPage,
  json: checkAlias,
  python: quotationOf('tests', '.py'),
  rust: quotationOf('crates', '.rs'),
  sh: checkCommands,
  yaml: checkAlias,
};

/** Diagrams, headers and output are not code. */
const isCode = ({ language }) => !['', 'text', 'http', 'mermaid'].includes(language);

for (const sample of SAMPLES.filter(isCode))
  test(`${sample.name} (${sample.language})`, (t) => checkerOf(sample)(t, sample));
