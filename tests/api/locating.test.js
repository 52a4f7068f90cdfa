// Finding the wasm and the workers' scripts after a bundler has moved them. tests/packaging runs the real bundlers.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { ISOLATION, PACKAGE } from '../support/index.js';
import { usePages } from './support.js';

/* global helpers */

const ENTRY = readFileSync(join(PACKAGE, 'index.js'), 'utf8');
const script = (text) => (_, response) => response.setHeader('content-type', 'text/javascript').end(text);
const absent = (_, response) => response.writeHead(404).end();

const ALIASED = '/node_modules/onnxruntime-web/';
const FOLDERS = ['/copy/', '/media/', '/wasm-only/', '/taken/', ALIASED];

const inPage = usePages({
  headers: ISOLATION,
  mounts: Object.fromEntries(FOLDERS.map((folder) => [folder.slice(0, -1), PACKAGE])),
  routes: {
    // What Next.js leaves of `new URL`, and esbuild's default format of `import.meta`.
    '/relative/main.js': script(
      ENTRY.replace(/new URL\("\.\/([\w.-]+)", ?import\.meta\.url\)/g, '({href:"/media/$1"})'),
    ),
    '/alone/main.js': script(ENTRY.replaceAll('import.meta', '({})')),
    '/copy/main.js': script(ENTRY.replaceAll('import.meta', '({})')),
    '/wasm-only/worker.js': absent,
    '/wasm-only/helper.js': absent,
    '/taken/worker.js': script("// The app's own."),
    '/taken/helper.js': script("// The app's own."),
  },
});

/** Runs a model in place on two threads and then by proxy. Gives the folders of the wasm and both workers. */
const foldersUsed = (entry, wasmPaths) =>
  inPage(
    async (entry, wasmPaths) => {
      globalThis.ort = await import(entry);
      const [lines, urls] = [helpers.watchConsole(), []];
      globalThis.fetch = new Proxy(fetch, {
        apply: (real, _, [url, init]) => (/\.wasm$|^https:/.test(url) && urls.push(url), real(url, init)),
      });
      globalThis.Worker = new Proxy(Worker, { construct: (Real, args) => (urls.push(args[0]), new Real(...args)) });
      const sums = [];
      for (const proxy of [false, true]) {
        Object.assign(ort.env.wasm, { wasmPaths, proxy, numThreads: 2 });
        sums.push(await helpers.works());
      }
      return { sums, lines, folders: urls.map((url) => new URL('.', new URL(url, location)).pathname) };
    },
    entry,
    wasmPaths,
  );

const OWN = '/pkg/index.js';
const CDN = 'https://cdn.example/npm';

for (const [title, entry, wasmPaths, wasmFolder, scriptFolder = wasmFolder] of [
  ['URLs that a bundler made relative', '/relative/main.js', undefined, '/media/'],
  ['no import.meta, and the files beside the bundle', '/copy/main.js', undefined, '/copy/'],
  ['no import.meta, and wasmPaths', '/alone/main.js', '/copy/', '/copy/'],
  ['wasmPaths moves the scripts too', OWN, 'copy/', '/copy/'],
  ['also when it names the wasm', OWN, { wasm: '/copy/weft-relaxed-threads.wasm' }, '/copy/'],
  ['wasmPaths may be the folder that the alias installs', OWN, ALIASED, ALIASED],
  ['scripts that it lacks come from the package', OWN, '/wasm-only/', '/wasm-only/', '/pkg/'],
  ["an app's scripts of the same names are not started", OWN, '/taken/', '/taken/', '/pkg/'],
  ["transformers.js 2's default is not tried", OWN, `${CDN}/@xenova/transformers@2.17.2/dist/`, '/pkg/'],
  ["nor is version 3's", OWN, `${CDN}/@huggingface/transformers@3.8.1/dist/`, '/pkg/'],
]) {
  test(title, async () => {
    const [sum, folders] = [
      [2, 0, 6],
      [wasmFolder, scriptFolder, scriptFolder],
    ];
    assert.deepEqual(await foldersUsed(entry, wasmPaths), { sums: [sum, sum], lines: [], folders });
  });
}

test('scripts that are nowhere cost only the proxy and the threads, with advice', async () => {
  const { sums, lines } = await foldersUsed('/alone/main.js', '/wasm-only/');
  assert.deepEqual(sums.flat(), [2, 0, 6, 2, 0, 6]);
  assert.match(lines[0], /fewer threads.*helper\.js was not found.*wasmPaths/);
  assert.match(lines[1], /proxy is passed over: worker\.js was not found.*wasmPaths/);
});

test('a wasm that is nowhere is an error, with advice', async () => {
  await assert.rejects(
    foldersUsed('/alone/main.js'),
    /alone\/weft-relaxed-threads\.base\.wasm": status 404.*wasmPaths/,
  );
});
