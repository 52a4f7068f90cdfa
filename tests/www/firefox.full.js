// The demo's main flows in Firefox.
import assert from 'node:assert/strict';
import { test } from 'node:test';

import { chooseFiles, outcome, press, textOf, untilText, useDemo, visit } from './support.js';

const site = useDemo({ browser: 'firefox' });

test('each view gives its result', async (t) => {
  const page = await visit(t, site, '/');
  assert.equal(await outcome(page, '#classify-task'), 'Best guess: balloon.');

  await page.click('a[href="#search"]');
  await outcome(page, '#search-task');
  assert.match(await textOf(page, '#ranking span'), /peppers|lentils/);

  await page.click('a[href="#chat"]');
  await page.waitForSelector('#chat-load:enabled');
  await outcome(page, '#chat-task', () => press(page, '#chat-load'));
  await page.type('#message', 'What is the capital of France?');
  await press(page, '#send');
  await untilText(page, '.reply', /Paris/);

  await page.click('a[href="#inspect"]');
  await page.waitForSelector('#sample-models button');
  await outcome(page, '#open-task', () => chooseFiles(page, '#model-files', 'layer.onnx'));
  await outcome(page, '#run-task', () => press(page, '#run'));
  assert.match(await textOf(page, '#findings'), /2 nodes on CPU/);

  await page.click('a[href="#race"]');
  await page.waitForSelector('#race-model option');
  await page.select('#race-model', 'own');
  await outcome(page, '#race-task', () => press(page, '#start'));
  assert.match(await textOf(page, '#standings article:nth-of-type(3) strong'), /^Weft is [\d.]+× smaller$/);
});
