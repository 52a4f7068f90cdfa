// The view "Classify a picture".
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import {
  assertInView,
  assertUsable,
  chooseFiles,
  drop,
  factsOf,
  FIXTURES,
  outcome,
  PHONE,
  press,
  textOf,
  textsOf,
  untilText,
  useDemo,
  visit,
  workersOf,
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
  const page = await visit(t, site, '/', (page) =>
    Promise.all([page.evaluateOnNewDocument(fakeCamera), page.setViewport(PHONE)]),
  );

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
    assert.equal(workersOf(page, 'classifier').length, 1);
    await assertInView(page, '#picture', TASK, '#labels li:nth-child(3)');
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

  await t.test('says that a picture is too large', async () => {
    await chooseFiles(page, '#picture-file', 'huge.png');
    assert.match(await pictureError(page), /"huge\.png" is too large for this browser, at 30000×30000 pixels/);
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
    await untilText(page, '#labels span', /clock$/);
    assert.equal(await page.evaluate(() => globalThis.stream.active), true);
    await page.click('a[href="#race"]');
    await page.waitForFunction(() => !globalThis.stream.active);
    await page.goBack();
    await untilText(page, `${TASK} p`, /^Best guess: .*clock/);
  });

  await t.test('turns the camera off on Cancel, and leaves no labels beside its last frame', async () => {
    await press(page, '#camera');
    await untilText(page, `${TASK} p`, /^Watching the camera/);
    await outcome(page, TASK, () => page.$eval(`${TASK} button`, (button) => button.click()), 'cancelled');
    assert.equal(await page.evaluate(() => globalThis.stream.active), false);
    assert.deepEqual(await scoresOf(page), []);
    assert.match(await outcome(page, TASK, () => press(page, `${TASK} button`)), /clock/);
  });

  await t.test('gives the same scores on WebGPU, where its tensors stay', async () => {
    const onCpu = await scoresOf(page);
    await outcome(page, TASK, () => press(page, '#classify-backend [value=WebGPU]'));
    const facts = await factsOf(page, '#labels');
    assert.match(facts.Nodes, /^\d+ on WebGPU$/);
    assert.equal(facts['Tensors stay in'], 'GPU buffers');
    for (const [rank, score] of (await scoresOf(page)).entries()) assert.ok(Math.abs(score - onCpu[rank]) < 1e-3);
  });

  await t.test('says that the device was lost, and leaves no old labels beside the new picture', async () => {
    await workersOf(page, 'classifier')[0].evaluate(async (entry) => {
      const device = await (await import(entry)).env.webgpu.device;
      device.destroy();
      await device.lost;
    }, `${site.url}/pkg/index.js`);
    const message = await outcome(page, TASK, () => press(page, '.samples :nth-child(2)'), 'failed');
    assert.match(message, /^The browser took the device away/);
    assert.deepEqual(await scoresOf(page), []);
  });

  await t.test('switches backend while offline', async () => {
    await page.setOfflineMode(true);
    const message = await outcome(page, TASK, () => press(page, '#classify-backend [value=CPU]'));
    assert.equal(message, 'Best guess: espresso.');
    await page.setOfflineMode(false);
  });

  await t.test('shows its code', async () => {
    await press(page, '#classify-view .source summary');
    await page.waitForFunction(() =>
      document.querySelector('#classify-view pre').textContent.includes('Tensor.fromImage'),
    );
  });

  await t.test('has fetched each file of the model once, after two switches and a reload', async () => {
    await page.reload();
    assert.equal(await outcome(page, TASK), 'Best guess: balloon.');
    assert.deepEqual(
      site.requests.filter((path) => path.startsWith('/models/')).sort(),
      ['labels.json', 'model.onnx', 'top-five.onnx'].map((file) => `/models/resnet-18/${file}`),
    );
  });
});
