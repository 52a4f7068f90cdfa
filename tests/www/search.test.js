// The view "Search by meaning", and how any view's download fails, is cancelled and is tried again.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';

import { hubFile } from '../support/index.js';
import { assertUsable, factsOf, fill, outcome, press, textsOf, useDemo, visit } from './support.js';

const TASK = '#search-task';
const model = readFileSync(await hubFile('Xenova/all-MiniLM-L6-v2', 'onnx/model_quantized.onnx'));

/** How the server answers the first requests for the model. */
const faults = [
  (response) => response.writeHead(503).end(),
  (response) => response.writeHead(200, { 'content-length': model.length }).write(model.subarray(0, 5e6)),
];
const serveModel = (_, response) => (faults.length ? faults.shift()(response) : response.end(model));
const site = useDemo({ routes: { '/models/minilm/onnx/model_quantized.onnx': serveModel } });

const rankedLines = (page) => textsOf(page, '#ranking span');

test('searching', async (t) => {
  const withoutDevices = () => ['gpu', 'ml'].forEach((name) => delete Navigator.prototype[name]);
  const page = await visit(t, site, '/#search', (page) => page.evaluateOnNewDocument(withoutDevices));

  await t.test('shows why a download failed', async () => {
    assert.match(await outcome(page, TASK, null, 'failed'), /model_quantized\.onnx.*503/);
  });

  await t.test('shows how far a download is, and cancels it', async () => {
    await press(page, `${TASK} button`);
    await page.waitForFunction(
      (task) => document.querySelector(`${task} .amount`).textContent === '5 MB of 23 MB',
      {},
      TASK,
    );
    assert.equal(await page.$eval(`${TASK} progress`, (bar) => bar.value.toFixed(2)), '0.22');
    await outcome(page, TASK, () => press(page, `${TASK} button`), 'cancelled');
  });

  await t.test('works at the next attempt', async () => {
    assert.equal(await outcome(page, TASK, () => press(page, `${TASK} button`)), 'Ranked 8 lines.');
    assert.deepEqual((await rankedLines(page)).slice(0, 2).sort(), [
      'Roast the peppers and toss them with pasta.',
      'Simmer the lentils with garlic and a bay leaf.',
    ]);
    assert.match((await factsOf(page, '#ranking'))['Embedding 9 new texts'], /^[\d.]+ m?s$/);
    await assertUsable(page);
  });

  await t.test('says why a backend is missing', async () => {
    assert.deepEqual(await textsOf(page, '#search-backend label:has(:disabled) small'), [
      'This browser has no WebGPU.',
      'This browser has no WebNN. Chrome and Edge have it behind a flag.',
    ]);
  });

  await t.test('ranks as the visitor types', async () => {
    await outcome(page, TASK, () => fill(page, '#query', ''));
    assert.deepEqual(await rankedLines(page), []);
    await page.type('#query', 'my wifi is broken');
    await outcome(page, TASK);
    assert.match((await rankedLines(page))[0], /router/);
  });

  await t.test('takes markup, other scripts, blank lines and very long lines as text', async () => {
    const lines = ['<img src="x"> soup & <b>bread</b>', '晚饭吃什么 🍜', 'stew and dumplings '.repeat(400).trim()];
    await outcome(page, TASK, () => fill(page, '#lines', lines.join('\n  \n')));
    assert.deepEqual((await rankedLines(page)).sort(), lines.toSorted());
  });
});
