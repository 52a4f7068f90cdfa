// The view "Race". It runs on the static build, in a subfolder of a host that sends no special headers.
import assert from 'node:assert/strict';
import { test } from 'node:test';

import { writeSite } from '../../scripts/demo/site.js';
import { compareOutputs } from '../../www/inference/race.js';
import { emptyApp } from '../support/app.js';
import { isFull, useSite } from '../support/index.js';
import { assertUsable, chooseFiles, factsOf, outcome, PARTS, press, textOf, textsOf, visit } from './support.js';

const folder = emptyApp();
writeSite(PARTS, folder);
const site = useSite({ mounts: { '/some/where': folder } });

const TASK = '#race-task';

test('racing', async (t) => {
  const page = await visit(t, site, '/some/where/');
  const race = (expected) => outcome(page, TASK, () => press(page, '#start'), expected);
  const difference = async () => Number((await factsOf(page, '#standings'))['Largest difference between outputs']);
  const peerFiles = () => site.requests.filter((path) => path.includes('onnxruntime-web'));

  await t.test('the first view works without isolation, and says that it has one thread', async () => {
    assert.equal(await outcome(page, '#classify-task'), 'Best guess: balloon.');
    assert.match(await textOf(page, '#classify-backend small'), /one thread/);
  });

  await t.test('loads onnxruntime-web only when asked, and charts both', async () => {
    await page.click('a[href="#race"]');
    await page.waitForSelector('#race-model option');
    assert.deepEqual(peerFiles(), []);
    assert.equal(await race(), 'ResNet-18 on CPU, measured in this browser.');
    assert.ok(peerFiles().some((path) => path.endsWith('.wasm')));
    assert.deepEqual(await textsOf(page, '#standings .bars span'), Array(3).fill(['Weft', 'onnxruntime-web']).flat());
    const [ourBytes, theirBytes, ...times] = await page.$$eval('#standings data', (all) =>
      all.map(({ value }) => Number(value)),
    );
    // Either is far less without its wasm file.
    assert.ok(ourBytes > 3e5 && theirBytes > 2e6, `${ourBytes} and ${theirBytes} bytes`);
    assert.ok(times.every((ms) => ms > 0));
    assert.ok((await difference()) > 0 && (await difference()) < 1e-3);
    await assertUsable(page);
  });

  await t.test('is cancelled, which ends its worker', async () => {
    const racers = () => page.workers().filter((worker) => worker.url().endsWith('racer.js'));
    await page.select('#race-model', 'MiniLM (int8)');
    await press(page, '#start');
    await page.waitForFunction((task) => document.querySelector(`${task} p`).textContent.startsWith('Weft:'), {}, TASK);
    await outcome(page, TASK, () => page.$eval(`${TASK} button`, (button) => button.click()), 'cancelled');
    while (racers().length) await new Promise((resolve) => page.once('workerdestroyed', resolve));
  });

  await t.test("races the visitor's own model", async () => {
    await page.click('a[href="#inspect"]');
    await page.waitForSelector('#sample-models button');
    await outcome(page, '#open-task', () => chooseFiles(page, '#model-files', 'split/split.onnx', 'split/w.bin'));
    await page.click('a[href="#race"]');
    await page.waitForSelector('#race-model :last-child:enabled');
    await page.select('#race-model', 'Yours: split.onnx');
    assert.equal(await race(), 'split.onnx on CPU, measured in this browser.');
    assert.ok((await difference()) < 1e-5);
  });

  await t.test('races on WebGPU', { skip: !isFull && 'in npm run test:full' }, async () => {
    await press(page, '#race-backend [value=WebGPU]');
    assert.equal(await race(), 'split.onnx on WebGPU, measured in this browser.');
    assert.ok((await difference()) < 1e-5);
  });

  await t.test('needs nothing from outside its folder', () => {
    assert.deepEqual(
      site.requests.filter((path) => !path.startsWith('/some/where/')),
      ['/blank'],
    );
  });
});

test('a NaN, a string or a length that only one side has is an infinite difference', () => {
  const compare = (ours, theirs) => compareOutputs([{ name: 'y', data: ours }], [{ name: 'y', data: theirs }]);
  assert.deepEqual(compare([1, NaN, Infinity, 0], [-2, NaN, Infinity, -0]), { difference: 3, magnitude: 2 });
  assert.deepEqual(compare([5n], [7n]), { difference: 2, magnitude: 7 });
  for (const theirs of [[NaN], ['a'], [1, 1]]) assert.equal(compare([1], theirs).difference, Infinity);
});
