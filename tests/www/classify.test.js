// The view "Classify a picture".
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import {
  assertUsable,
  chooseFiles,
  drop,
  factsOf,
  FIXTURES,
  outcome,
  press,
  textOf,
  textsOf,
  useDemo,
  visit,
} from './support.js';

const site = useDemo();

const TASK = '#classify-task';
const scoresOf = (page) => page.$$eval('#labels data', (all) => all.map(({ value }) => Number(value)));
const pictureError = async (page) =>
  (await page.waitForSelector('#picture-error:not(:empty)')).evaluate((box) => box.textContent);

/** The first request for the camera is refused. The second films the drawing of a clock. */
function fakeCamera() {
  let requests = 0;
  navigator.mediaDevices.getUserMedia = async () => {
    if (requests++ === 0) throw new DOMException('Permission denied', 'NotAllowedError');
    const canvas = Object.assign(document.createElement('canvas'), { width: 320, height: 240 });
    const clock = document.querySelector('img[src*=clock]');
    setInterval(() => canvas.getContext('2d').drawImage(clock, 40, 0, 240, 240), 50);
    return (globalThis.stream = canvas.captureStream());
  };
}

test('classifying', async (t) => {
  const page = await visit(t, site, '/', (page) => page.evaluateOnNewDocument(fakeCamera));

  await t.test('shows a result with no step from the visitor, from a worker of an isolated page', async () => {
    assert.equal(await outcome(page, TASK), 'Best guess: balloon.');
    const scores = await scoresOf(page);
    assert.equal(scores.length, 5);
    assert.deepEqual(
      scores,
      scores.toSorted((a, b) => b - a),
    );
    assert.ok(scores[0] > 0.8 && scores[0] <= 1);
    assert.ok(await page.evaluate(() => crossOriginIsolated));
    assert.ok(page.workers().some((worker) => worker.url().endsWith('/pkg/worker.js')));
    await assertUsable(page);
  });

  await t.test('names a photograph, also when it is stored on its side', async () => {
    assert.equal(
      await outcome(page, TASK, () => chooseFiles(page, '#picture-file', 'pagoda.jpg')),
      'Best guess: bell cote.',
    );
    assert.ok((await textsOf(page, '#labels span')).includes('palace'));
    const upright = await scoresOf(page);
    assert.equal(await outcome(page, TASK, () => drop(page, 'rotated.jpg')), 'Best guess: bell cote.');
    assert.ok(Math.abs((await scoresOf(page))[0] - upright[0]) < 0.03);
  });

  await t.test('names a file that is no picture, keeps the last result, and takes the next', async () => {
    await chooseFiles(page, '#picture-file', '<b>notes.png');
    assert.match(await pictureError(page), /^"<b>notes\.png" is not a picture/);
    assert.equal((await textsOf(page, '#labels span'))[0], 'bell cote');
    assert.equal(await outcome(page, TASK, () => press(page, '.samples :nth-child(2)')), 'Best guess: espresso.');
    assert.equal(await textOf(page, '#picture-error'), '');
  });

  await t.test('takes a pasted picture', async () => {
    const paste = (bytes) => {
      const clipboardData = new DataTransfer();
      clipboardData.items.add(new File([new Uint8Array(bytes)], 'image.jpg', { type: 'image/jpeg' }));
      document.body.dispatchEvent(new ClipboardEvent('paste', { clipboardData, bubbles: true }));
    };
    const bytes = [...readFileSync(join(FIXTURES, 'pagoda.jpg'))];
    assert.equal(await outcome(page, TASK, () => page.evaluate(paste, bytes)), 'Best guess: bell cote.');
  });

  await t.test('explains a refused camera, follows it once allowed, and turns it off with the view', async () => {
    await press(page, '#camera');
    assert.match(await pictureError(page), /Permission to use the camera was refused/);
    await press(page, '#camera');
    await page.waitForFunction(() => document.querySelector('#labels span').textContent.endsWith('clock'));
    assert.equal(await page.evaluate(() => globalThis.stream.active), true);
    await page.click('a[href="#race"]');
    await page.waitForFunction(() => !globalThis.stream.active);
    await page.goBack();
    await page.waitForFunction(() =>
      /^Best guess: .*clock/.test(document.querySelector('#classify-task p').textContent),
    );
  });

  await t.test('gives the same scores on WebGPU, where its tensors stay', async () => {
    const onCpu = await scoresOf(page);
    await outcome(page, TASK, () => press(page, '#classify-backend [value=WebGPU]'));
    const facts = await factsOf(page, '#labels');
    assert.match(facts.Nodes, /^\d+ on WebGPU$/);
    assert.equal(facts['Tensors stay in'], 'GPU buffers');
    for (const [rank, score] of (await scoresOf(page)).entries()) assert.ok(Math.abs(score - onCpu[rank]) < 1e-3);
  });

  await t.test('shows its code', async () => {
    await press(page, '#classify-view .source summary');
    await page.waitForFunction(() =>
      document.querySelector('#classify-view pre').textContent.includes('Tensor.fromImage'),
    );
  });
});
