// A Next.js app with the alias and no configuration runs a real model: in the page, in a worker and on the server.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { basename, join } from 'node:path';
import { after, before, describe, test } from 'node:test';

import { inRoot, launch, run } from '../support/index.js';
import { installApp } from '../support/installs.js';
import { assertEmbedding, MINILM_FILE } from '../support/minilm.js';

const packages = { next: '16.5.3', react: '19.3.1', 'react-dom': '19.3.1' };
const folder = await installApp(inRoot('tests', 'packaging', 'next-app'), packages);
cpSync(MINILM_FILE, join(folder, 'public', 'model.onnx'));
const next = join(folder, 'node_modules', '.bin', 'next');

const browser = await launch();
after(() => browser.close());

async function startNext(...args) {
  const server = spawn(next, [...args, '--hostname', '127.0.0.1', '--port', '0'], {
    cwd: folder,
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  const ended = once(server, 'exit');
  const url = await new Promise((resolve, reject) => {
    let output = '';
    server.stdout.on('data', (text) => {
      const [, address] = /(http:\/\/127\.0\.0\.1:\d+)[^]*Ready/.exec((output += text)) ?? [];
      if (address) resolve(address);
    });
    ended.then(() => reject(new Error(`next ${args[0]} ended: ${output}`)));
  });
  return { url, close: () => (server.kill(), ended) };
}

function assertRan({ embedding, ...rest }, threads) {
  assert.deepEqual(rest, { warnings: [], threads, isWeft: true });
  assertEmbedding(embedding);
}

test("the tracer behind `output: 'standalone'` and serverless hosts takes the package's files along", async () => {
  const { nodeFileTrace } = createRequire(join(folder, 'package.json'))('next/dist/compiled/@vercel/nft');
  const { fileList } = await nodeFileTrace([join(folder, 'node_modules/onnxruntime-web/index.js')], { base: folder });
  const taken = [...fileList].map((file) => basename(file));
  for (const name of ['weft-relaxed-threads.base.wasm', 'weft-simd.base.wasm', 'weft-operators.part.wasm', 'helper.js'])
    assert.ok(taken.includes(name), name);
});

for (const command of ['start', 'dev']) {
  for (const bundler of ['--turbopack', '--webpack']) {
    describe(`next ${command} ${bundler}`, () => {
      let server;
      before(async () => {
        rmSync(join(folder, '.next'), { recursive: true, force: true });
        if (command === 'start') await run(next, ['build', bundler], { cwd: folder });
        server = await (command === 'start' ? startNext(command) : startNext(command, bundler));
      });
      after(() => server?.close());

      test('a route on the server, on two threads', async () => {
        const body = JSON.stringify({ model: MINILM_FILE, settings: { numThreads: 2 } });
        assertRan(await (await fetch(`${server.url}/embed`, { method: 'POST', body })).json(), 2);
      });

      for (const [way, settings] of [
        ['inPage', {}],
        ['inPage', { proxy: true, numThreads: 2 }],
        ['inWorker', { numThreads: 2 }],
      ]) {
        test(`${way}, with ${JSON.stringify(settings)}`, async (t) => {
          const context = await browser.createBrowserContext();
          t.after(() => context.close());
          if (settings.numThreads) await context.setCookie({ name: 'isolated', value: '1', domain: '127.0.0.1' });
          const page = await context.newPage();
          await page.goto(server.url, { timeout: 0 });
          await page.waitForFunction(() => globalThis.app, { timeout: 120_000 });
          const outcome = await page.evaluate((way, settings) => globalThis.app[way](settings), way, settings);
          assertRan(outcome, settings.numThreads ?? 1);
        });
      }
    });
  }
}
