// The view "Race". It runs on the static build, in a subfolder of a host that sends no special headers.
import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';

import { writeSite } from '../../scripts/demo/site.js';
import { sendFile } from '../../scripts/lib/server.js';
import { emptyApp } from '../support/app.js';
import { isFull, useSite } from '../support/index.js';
import {
  assertInView,
  assertUsable,
  chooseFiles,
  copyReport,
  fill,
  FIXTURES,
  outcome,
  PARTS,
  PHONE,
  press,
  textOf,
  textsOf,
  untilEnded,
  untilText,
  visit,
  workersOf,
} from './support.js';

const BASE = '/some/where';
const TASK = '#race-task';
const HOUR_MS = 3_600_000;
const inFull = { skip: !isFull && 'in npm run test:full' };

const folder = emptyApp();
await writeSite(isFull ? PARTS : PARTS.filter(({ onDemand }) => !onDemand), folder);

/** What the server does before it sends onnxruntime-web's wasm. */
let beforePeerWasm = () => {};
const peerWasm = readdirSync(join(folder, 'onnxruntime-web')).filter((file) => file.endsWith('.wasm'));
const routes = peerWasm.map((file) => [
  `${BASE}/onnxruntime-web/${file}`,
  async (_, response) => {
    await beforePeerWasm();
    await sendFile(join(folder, 'onnxruntime-web', file), response);
  },
]);
const site = useSite({
  mounts: { [BASE]: folder, [`${BASE}/files`]: FIXTURES },
  routes: { ...Object.fromEntries(routes), [`${BASE}/stalled.onnx`]: () => sleep(HOUR_MS, null, { ref: false }) },
});

test('racing', async (t) => {
  const page = await visit(t, site, `${BASE}/#race`, (page) => page.setViewport(PHONE));
  const race = (expected) => outcome(page, TASK, () => press(page, '#start'), expected);
  const figures = () => page.$$eval('#standings data', (all) => all.map(({ value }) => Number(value)));
  const peerFiles = () => site.requests.filter((path) => path.includes('onnxruntime-web'));
  const go = (view, ready) =>
    page.click(`a[href="#${view}"]`).then(() => page.waitForSelector(ready, { visible: true }));
  const loadUrl = (url) => fill(page, '#address', url).then(() => page.keyboard.press('Enter'));
  async function bring(action) {
    await go('inspect', '#sample-models button');
    await outcome(page, '#open-task', action);
    await go('race', '#race-model');
    await page.select('#race-model', 'own');
  }

  await t.test('says that it has one thread, and has not loaded onnxruntime-web', async () => {
    await untilText(page, '#race-backend small', /one thread/);
    assert.deepEqual(peerFiles(), []);
  });

  await t.test('races a tiny model from a URL, with its external data, over many runs', async () => {
    await bring(() => loadUrl('files/split/split.onnx'));
    // The worker's clock jumps by an hour while the wasm is on its way, as on the slowest of links.
    beforePeerWasm = async () => {
      beforePeerWasm = () => {};
      await workersOf(page, 'racer')
        .at(-1)
        .evaluate((hour) => {
          const now = performance.now.bind(performance);
          performance.now = () => now() + hour;
        }, HOUR_MS);
    };
    assert.equal(await race(), 'split.onnx: both ran on CPU.');
    assert.match(await textOf(page, '.agreement'), /^The outputs (agree|are identical)/);
    assert.deepEqual(await textsOf(page, '#standings .bars span'), Array(3).fill(['Weft', 'onnxruntime-web']).flat());
    for (const line of await textsOf(page, '#standings > .hint')) assert.match(line, /1 thread, [\d,]{3,} runs timed/);
    await assertInView(page, TASK, '#standings article:nth-of-type(3)');
  });

  await t.test('charges neither for its download, and weighs both', async () => {
    const [ourWarm, theirWarm, ourFirst, theirFirst, ourBytes, theirBytes] = await figures();
    assert.ok([ourWarm, theirWarm, ourFirst, theirFirst].every((ms) => ms > 0 && ms < HOUR_MS));
    // Either is far less without its wasm file.
    assert.ok(ourBytes > 3e5 && theirBytes > 2e6, `${ourBytes} and ${theirBytes} bytes`);
    await assertUsable(page);
  });

  await t.test('copies the result with the browser and the adapter', async () => {
    assert.match(
      await copyReport(page, '#standings'),
      /^split\.onnx: .*x: float32 \[1, 8\].*Warm run: Weft .*Browser: .*Chrome.*WebGPU: .*swiftshader/is,
    );
  });

  await t.test('says where each really ran, when the GPU declines the nodes', async () => {
    await bring(() => chooseFiles(page, '#model-files', 'declined.onnx'));
    assert.equal(await textOf(page, '#standings'), '');
    await press(page, '#race-backend [value=WebGPU]');
    assert.equal(await race(), 'declined.onnx: both ran on CPU. You chose WebGPU.');
  });

  await t.test('races on WebGPU', inFull, async () => {
    await bring(() => chooseFiles(page, '#model-files', 'split/split.onnx', 'split/w.bin'));
    assert.equal(await race(), 'split.onnx: both ran on WebGPU.');
    assert.match(await textOf(page, '.agreement'), /^The outputs (agree|are identical)/);
  });

  await t.test('races its own models', inFull, async () => {
    await press(page, '#race-backend [value=CPU]');
    for (const [name, verdict] of [
      ['ResNet-18', /^The outputs agree/],
      ['MiniLM (int8)', /^The outputs (agree|are close)/],
      ['SmolLM2', /^Both wrote the same|^The replies part after/],
    ]) {
      await page.select('#race-model', name);
      assert.equal(await race(), `${name}: both ran on CPU.`);
      assert.match(await textOf(page, '.agreement'), verdict);
    }
    await page.select('#race-model', 'own');
  });

  await t.test('cannot run the last model while another loads', async () => {
    await go('inspect', '#address');
    await loadUrl('stalled.onnx');
    await go('race', '#race-model');
    assert.equal(await textOf(page, '#race-model :checked'), 'Yours: still loading…');
    assert.ok(await page.$('#start:disabled'));
  });

  await t.test("stops other views' work, and is stopped by it, which ends its worker", async () => {
    await page.select('#race-model', 'MiniLM (int8)');
    await press(page, '#start');
    assert.match(await outcome(page, '#open-task', null, 'cancelled'), /had the machine to itself/);
    await untilText(page, `${TASK} p`, /^Weft:/);
    const racers = workersOf(page, 'racer');
    await page.$eval('#url-form', (form) => form.requestSubmit());
    assert.match(await outcome(page, TASK, null, 'cancelled'), /other work would have skewed/);
    for (const racer of racers) await untilEnded(page, racer);
  });

  await t.test('needs nothing from outside its folder', () => {
    assert.deepEqual(
      site.requests.filter((path) => !path.startsWith(`${BASE}/`)),
      ['/blank'],
    );
  });
});
