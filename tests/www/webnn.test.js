// The demo and the WebNN example, in a browser that has WebNN.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';

import { lacksWebnn } from '../support/index.js';
import { chooseFiles, factsOf, outcome, press, textOf, textsOf, useDemo, visit } from './support.js';

describe('with WebNN', { skip: lacksWebnn }, () => {
  const site = useDemo({ browser: 'webnn' });

  test('the demo classifies with MLTensors, and compares a model with the CPU', async (t) => {
    const page = await visit(t, site, '/');
    await page.waitForSelector('#classify-backend [value=WebNN]:enabled');
    await outcome(page, '#classify-task');
    assert.equal(
      await outcome(page, '#classify-task', () => press(page, '#classify-backend [value=WebNN]')),
      'Best guess: balloon.',
    );
    assert.equal(
      await outcome(page, '#classify-task', () => press(page, '.samples :nth-child(3)')),
      'Best guess: traffic light.',
    );
    const facts = await factsOf(page, '#labels');
    assert.match(facts.Nodes, /^\d+ on WebNN$/);
    assert.equal(facts['Tensors stay in'], 'MLTensors');

    await page.click('a[href="#inspect"]');
    await page.waitForSelector('#sample-models button');
    await outcome(page, '#open-task', () => chooseFiles(page, '#model-files', 'layer.onnx'));
    await outcome(page, '#run-task', () => press(page, '#run'));
    assert.equal((await textsOf(page, '.places summary')).at(-1), '2 nodes on WebNN');
    assert.equal((await textsOf(page, '#findings .verdict')).at(-1), 'No node differs from the CPU.');
  });

  test('the example runs every node on it', async (t) => {
    const page = await visit(t, site, '/examples/?webnn');
    await page.waitForSelector('#output[aria-busy=false]');
    assert.match(await textOf(page, '#output'), /^The picture shows: balloon\n(\d+) of \1 nodes ran on WebNN$/);
  });
});
