// esbuild leaves the package's files behind, and its default format has no `import.meta`.
import assert from 'node:assert/strict';
import { cpSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { after, test } from 'node:test';

import { build } from 'esbuild';

import { capture, ISOLATION, launch, PACKAGE, serve } from '../support/index.js';
import { createPackagingApp, RESULT } from './fixture.js';

const { folder, model } = await createPackagingApp();

/** Bundles `code`, which has `ort` and check.js, into `out`/main.js. */
async function bundle(out, code, { withFiles, ...options }) {
  const contents = `import * as ort from 'weft-onnx'; import { check, runModel } from './check.js'; ${code}`;
  const outfile = join(folder, out, 'main.js');
  await build({ stdin: { contents, resolveDir: folder }, bundle: true, outfile, logLevel: 'error', ...options });
  const isOwn = (path) => path === PACKAGE || /(\.wasm|worker\.js|helper\.js)$/.test(path);
  if (withFiles) cpSync(PACKAGE, join(folder, out), { recursive: true, filter: isOwn });
  return join(folder, out);
}

const host = await serve({ mounts: { '/': folder }, headers: ISOLATION });
const browser = await launch('chromium', { extensions: true });
after(() => (host.close(), browser.close()));

for (const [title, out, setUp, options] of [
  ['the default format, with wasmPaths', 'paths', "ort.env.wasm.wasmPaths = '/node_modules/weft-onnx/';", {}],
  ['the default format, with the files copied', 'copied', '', { withFiles: true }],
  ['a module, with the files copied', 'module', '', { withFiles: true, format: 'esm' }],
]) {
  test(title, async (t) => {
    const built = await bundle(out, `${setUp} globalThis.inPage = (options) => check(ort, options);`, options);
    writeFileSync(
      join(built, 'index.html'),
      `<script src="main.js" ${options.format ? 'type="module"' : ''}></script>`,
    );
    const page = await browser.newPage();
    t.after(() => page.close());
    await page.goto(`${host.url}/${out}/`);
    const inPage = (options) => page.evaluate((options) => globalThis.inPage(options), options);
    assert.deepEqual(await inPage({ numThreads: 2 }), { threads: 2 });
    assert.deepEqual(await inPage({ proxy: true }), { result: RESULT, workers: 1 });
  });
}

test("an extension's content script", async () => {
  const code = "runModel(ort, '/models/model.onnx').catch(String).then((y) => (document.title = JSON.stringify(y)))";
  const extension = await bundle('extension', code, { withFiles: true });
  const matches = ['http://127.0.0.1/*'];
  const manifest = {
    manifest_version: 3,
    name: 'Test',
    version: '1',
    content_scripts: [{ matches, js: ['main.js'] }],
    web_accessible_resources: [{ matches, resources: ['*.wasm', 'worker.js', 'helper.js'] }],
  };
  writeFileSync(join(extension, 'manifest.json'), JSON.stringify(manifest));
  writeFileSync(join(folder, 'empty.html'), '<!doctype html>');
  await browser.installExtension(extension);
  const page = await browser.newPage();
  await page.goto(`${host.url}/empty.html`);
  await page.waitForFunction(() => document.title, { timeout: 120_000 });
  assert.deepEqual(JSON.parse(await page.title()), RESULT);
});

test('a CommonJS bundle for Node, with the files copied', async () => {
  const code = `runModel(ort, ${JSON.stringify(model)}).then((y) => console.log(JSON.stringify(y)))`;
  const built = await bundle('server', code, { withFiles: true, platform: 'node' });
  writeFileSync(join(built, 'package.json'), '{ "type": "commonjs" }');
  assert.deepEqual(JSON.parse(await capture(process.execPath, [join(built, 'main.js')])), RESULT);
});
