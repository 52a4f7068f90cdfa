// The demo page, used as a visitor would use it.
import assert from 'node:assert/strict';
import { test } from 'node:test';

import { demoMounts } from '../../scripts/lib/demo.js';
import { useSite } from '../support/index.js';

const site = useSite({ mounts: await demoMounts() });

const rankedLines = (page) => page.$$eval('#ranking span', (spans) => spans.map((span) => span.textContent));

async function visit(t, prepare = () => {}) {
  const page = await site.open({ entry: null });
  t.after(() => page.close());
  await prepare(page);
  await page.goto(`${site.url}/`);
  await page.waitForSelector('#download', { hidden: true });
  return page;
}

/** Replaces a field's text in one edit, as pasting does, and waits for the page to answer. */
async function paste(page, selector, text) {
  await page.$eval('#status', (status) => status.replaceChildren());
  await page.$eval(selector, (field) => field.select());
  await (text ? page.keyboard.sendCharacter(text) : page.keyboard.press('Backspace'));
  await page.waitForSelector('#status:not(:empty), #error:not([hidden])');
}

test('ranks the lines by meaning and shows the time', async (t) => {
  const page = await visit(t);
  assert.deepEqual((await rankedLines(page)).slice(0, 2).sort(), [
    'Roast the peppers and toss them with pasta.',
    'Simmer the lentils with garlic and a bay leaf.',
  ]);
  assert.match(await page.$eval('#status', (status) => status.textContent), /^Embedded 9 new texts in [\d.]+ ms\.$/);

  await paste(page, '#query', '');
  assert.deepEqual(await rankedLines(page), []);
  await page.type('#query', 'my wifi is broken');
  await page.waitForFunction(() => document.querySelector('#ranking span')?.textContent.includes('router'));
});

test('takes markup, other scripts, blank lines and very long lines as text', async (t) => {
  const page = await visit(t);
  const lines = ['<img src="x"> soup & <b>bread</b>', '晚饭吃什么 🍜', 'stew and dumplings '.repeat(400).trim()];
  await paste(page, '#lines', lines.join('\n  \n'));
  assert.deepEqual((await rankedLines(page)).sort(), lines.toSorted());
  assert.equal(await page.$('#ranking img'), null);
});

test('shows why the model did not load', async (t) => {
  const page = await visit(t, async (page) => {
    await page.setRequestInterception(true);
    page.on('request', (request) =>
      request.url().endsWith('.onnx') ? request.respond({ status: 503 }) : request.continue(),
    );
  });
  const error = await page.waitForSelector('#error', { visible: true });
  assert.match(await error.evaluate((box) => box.textContent), /model_quantized\.onnx.*503|503.*model_quantized\.onnx/);
});
