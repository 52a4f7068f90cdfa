// The view "Search by meaning", and how any view's download fails, is cancelled and is tried again.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';

import { hubFile } from '../support/index.js';
import { assertUsable, factsOf, fill, outcome, press, textOf, textsOf, untilText, useDemo, visit } from './support.js';

const TASK = '#search-task';
const model = readFileSync(await hubFile('Xenova/all-MiniLM-L6-v2', 'onnx/model_quantized.onnx'));

const sendPart = (response, then) =>
  response.writeHead(200, { 'content-length': model.length }).write(model.subarray(0, 5e6), then);

let modelBytesSent = 0;
const ANSWERS = {
  busy: (response) => response.writeHead(503).end(),
  cut: (response) => sendPart(response, () => response.destroy()),
  stalled: (response) => sendPart(response),
  whole: (response) => ((modelBytesSent += model.length), response.end(model)),
};
/** How the server answers requests for the model. */
let answer = ANSWERS.busy;
let requests = 0;
const serveModel = (_, response) => (requests++, answer(response));
const site = useDemo({ routes: { '/models/minilm/onnx/model_quantized.onnx': serveModel } });

const rankedLines = (page) => textsOf(page, '#ranking span');

test('searching', async (t) => {
  const withoutDevices = () => ['gpu', 'ml'].forEach((name) => delete Navigator.prototype[name]);
  const page = await visit(t, site, '/#search', (page) => page.evaluateOnNewDocument(withoutDevices));
  const retry = (expected) => outcome(page, TASK, () => press(page, `${TASK} button`), expected);

  await t.test('shows why a download failed', async () => {
    assert.match(await outcome(page, TASK, null, 'failed'), /^The server could not send "model_quantized\.onnx".*503/);
    answer = ANSWERS.cut;
    assert.match(await retry('failed'), /^The download of "model_quantized\.onnx" was cut off/);
    await page.setOfflineMode(true);
    assert.match(await retry('failed'), /^You are offline/);
    await page.setOfflineMode(false);
  });

  await t.test('shows how far a download is, goes on with it while the visitor types, and cancels it', async () => {
    answer = ANSWERS.stalled;
    await press(page, `${TASK} button`);
    await untilText(page, `${TASK} .amount`, /^5 MB of 23 MB$/);
    const before = requests;
    await fill(page, '#query', 'What can I cook this evening?');
    assert.equal(await page.$eval(`${TASK} progress`, (bar) => bar.value.toFixed(2)), '0.22');
    await retry('cancelled');
    assert.equal(requests, before);
  });

  await t.test('works at the next attempt', async () => {
    answer = ANSWERS.whole;
    assert.equal(await retry(), 'Ranked 8 lines.');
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

  await t.test('takes markup, accents, blank lines and very long lines as text', async () => {
    const lines = ['<img src="x"> soup & <b>bread</b>', 'crème brûlée 🍜', 'stew and dumplings '.repeat(400).trim()];
    await outcome(page, TASK, () => fill(page, '#lines', lines.join('\n  \n')));
    assert.deepEqual((await rankedLines(page)).sort(), lines.toSorted());
  });

  await t.test('says what the model cannot read, and gives that no score', async () => {
    await outcome(page, TASK, () => fill(page, '#lines', '🍜🍜\nคืนนี้กินอะไรดี\nnoodle soup'));
    assert.deepEqual(await rankedLines(page), ['noodle soup']);
    assert.match(await textOf(page, '#ranking .note'), /^Left out 2 lines that the model cannot read/);
    await outcome(page, TASK, () => fill(page, '#query', '🍕'));
    assert.deepEqual(await rankedLines(page), []);
    assert.match(await textOf(page, '#ranking .note'), /^The model cannot read this question/);
  });

  await t.test('stops embedding lines that were deleted', async () => {
    await outcome(page, TASK, () => fill(page, '#query', 'dinner'));
    // Embedding all of these would take far longer than a test may.
    await page.$eval('#lines', (field) => {
      field.hidden = true;
      field.value = Array.from({ length: 20_000 }, (_, index) => `${index} ${'a b '.repeat(30)}`).join('\n');
      field.dispatchEvent(new Event('input'));
    });
    await untilText(page, `${TASK} p`, /^Embedded \d+ of 20000/);
    await page.$eval('#lines', (field) => Object.assign(field, { value: '', hidden: false }));
    assert.equal(await outcome(page, TASK, () => fill(page, '#lines', 'lentil soup')), 'Ranked 1 line.');
    assert.ok('Embedding 1 new text' in (await factsOf(page, '#ranking')));
  });

  await t.test('fetches no byte of the model after a reload, until the visitor removes it', async () => {
    await page.reload();
    await outcome(page, TASK);
    assert.equal(modelBytesSent, model.length);
    await press(page, '#forget');
    await untilText(page, '#forgotten', /^Removed/);
    assert.deepEqual(await page.evaluate(() => caches.keys()), []);
  });
});
