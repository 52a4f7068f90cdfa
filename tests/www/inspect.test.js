// The view "Try your model".
import assert from 'node:assert/strict';
import { test } from 'node:test';

import { modelAt } from '../../www/inference/model-files.js';
import { serve } from '../support/index.js';
import {
  assertInView,
  assertUsable,
  chooseFiles,
  copyReport,
  drop,
  factsOf,
  fill,
  FIXTURES,
  outcome,
  PHONE,
  press,
  textOf,
  textsOf,
  untilEnded,
  untilText,
  useDemo,
  visit,
  workersOf,
} from './support.js';

const site = useDemo();

const [OPENING, RUNNING] = ['#open-task', '#run-task'];

test('trying a model', async (t) => {
  const page = await visit(t, site, '/#inspect');
  await page.waitForSelector('#sample-models button');
  const choose = (names, expected) =>
    outcome(page, OPENING, () => chooseFiles(page, '#model-files', ...names), expected);
  const load = (url, expected) =>
    outcome(page, OPENING, () => fill(page, '#address', url).then(() => page.keyboard.press('Enter')), expected);
  const run = (expected) => outcome(page, RUNNING, () => press(page, '#run'), expected);
  async function unfold() {
    await page.$$eval('#findings details', (all) => all.forEach((details) => (details.open = true)));
    await page.waitForFunction(() => !document.querySelector('#findings summary:only-child'));
  }
  async function assertRuns(name) {
    assert.match(await textOf(page, '#description h3'), name);
    await run();
    assert.match(await textOf(page, '#findings'), /y \[1, 4\]/);
  }

  await t.test('names the cause when a file is no model, or needs what is missing', async () => {
    assert.match(await choose(['<b>notes.png'], 'failed'), /^"<b>notes\.png" did not load: .*ONNX/);
    assert.match(
      await choose(['pagoda.jpg', 'rotated.jpg'], 'failed'),
      /None of these 2 files is an \.onnx or \.ort model/,
    );
    assert.match(await choose(['unknown.onnx'], 'failed'), /Frobnicate/);
    assert.match(await choose(['split/split.onnx'], 'failed'), /weights in "w\.bin"\. Choose or drop the two together/);
    assert.match(await choose(['split/w.bin'], 'failed'), /^"w\.bin" looks like a model's weights/);
  });

  await t.test('shows inputs, outputs and operators, and runs at the sizes that the visitor sets', async () => {
    await choose(['layer.onnx']);
    assert.deepEqual(await textsOf(page, '#description .rows li > *'), [
      'x',
      'float32 [rows, 8]',
      'y',
      'float32 [rows, 4]',
    ]);
    assert.deepEqual(await textsOf(page, '#description .chips li'), ['MatMul 1', 'Softmax 1']);
    await fill(page, '#fields input', '99999999');
    await run();
    assert.match(await textOf(page, '#findings .error'), /"x" would have 799999992 elements/);
    await fill(page, '#fields input', '37');
    await run();
    assert.match(await textOf(page, '#findings'), /y \[37, 4\]/);
    assert.match((await factsOf(page, '#findings'))['First run'], /^[\d.]+ m?s$/);
    assert.deepEqual((await textsOf(page, '#findings .bars span')).sort(), ['MatMul', 'Softmax']);
  });

  await t.test('makes inputs of other types', async () => {
    await choose(['kinds.onnx']);
    await run();
    const [bool, float16, uint8, string] = await textsOf(page, '#findings samp');
    assert.deepEqual([bool, uint8, string], ['1, 1', '1, 1', '"1", "1"']);
    assert.match(float16, /^-?[01][.\d]*, -?0\.\d+$/);
  });

  await t.test('shows values with their range and any NaN, and every node, in view on a phone', async () => {
    await page.setViewport(PHONE);
    await choose(['roots.onnx']);
    assert.match(await textOf(page, '#description .rows'), /scalefloat32 \[\]/);
    await run();
    await assertInView(page, RUNNING, '#findings .facts', '#findings .values');
    assert.match(await textOf(page, '#findings .values span'), /^from [\d.]+ to [\d.]+$/);
    assert.match(await textOf(page, '#findings mark'), /^[1-7] NaN$/);
    assert.match((await textsOf(page, '.places summary')).at(-1), /fused into others, or computed at load$/);
    await unfold();
    assert.deepEqual((await textsOf(page, '.places code')).sort(), ['doubled', 'scaled', 'two', 'y']);
    await page.setViewport({ width: 1200, height: 800 });
  });

  await t.test('takes a shape for an input of unknown rank, and drops results when it changes', async () => {
    await choose(['unranked.onnx']);
    assert.match(await textOf(page, '#description .rows'), /float32, any shape/);
    await run();
    await fill(page, '#fields input', '2, 3, 5');
    assert.equal(await textOf(page, '#findings'), '');
    await run();
    assert.equal(await textOf(page, '#findings .values code'), 'y [2, 3, 5]');
  });

  await t.test('finds sizes that run', async () => {
    assert.equal(await choose(['framed.onnx']), 'Loaded.');
    await run();
    assert.equal(await textOf(page, '#findings .values code'), 'y [2, 1, 512]');
  });

  await t.test('cancels a run in the middle of a node, and ends its worker', async () => {
    await choose(['slow.onnx']);
    const [worker] = workersOf(page, 'inspector');
    await press(page, '#run');
    await untilText(page, `${RUNNING} p`, /^Running on CPU/);
    await press(page, `${RUNNING} button`);
    await outcome(page, RUNNING, undefined, 'cancelled');
    await untilEnded(page, worker);
    await choose(['layer.onnx']);
  });

  await t.test('takes external data, a folder, and a choice of models, and sends none of them anywhere', async () => {
    const before = site.requests.length;
    await choose(['split/w.bin', 'split/split.onnx']);
    await assertRuns(/^split\.onnx/);
    await outcome(page, OPENING, () => drop(page, 'split'));
    await assertRuns(/^split\/split\.onnx/);
    await choose(['unknown.onnx', 'layer.ort'], 'failed');
    await outcome(page, OPENING, () => page.select('#model-choice', 'layer.ort'));
    await assertRuns(/^layer\.ort/);
    await outcome(page, OPENING, () => page.select('#model-choice', 'unknown.onnx'), 'failed');
    assert.deepEqual(await textsOf(page, '#description, #findings'), ['', '']);
    assert.equal(await page.$eval('#run', (button) => button.checkVisibility()), false);
    assert.deepEqual(
      site.requests.slice(before).filter((path) => !path.startsWith('/pkg/')),
      [],
    );
  });

  await t.test('loads from another origin that allows CORS, and says why one fails', async () => {
    const mounts = { '/': FIXTURES };
    const [open, closed] = [
      await serve({ mounts, headers: { 'access-control-allow-origin': '*' } }),
      await serve({ mounts }),
    ];
    t.after(() => [open, closed].forEach((server) => server.close()));
    assert.match(await load(`${closed.url}/layer.onnx`, 'failed'), /does not let other sites read "layer\.onnx"/);
    assert.match(await load(`${open.url}/absent.onnx`, 'failed'), /does not have "absent\.onnx" \(status 404/);
    await load(`${open.url}/split/split.onnx`);
    await assertRuns(/^split\.onnx/);
  });

  await t.test('finds no difference on WebGPU where there is none', async () => {
    await choose(['layer.onnx']);
    await page.$eval('#inspect-backend [value=WebGPU]', (box) => (box.checked = true));
    await run();
    assert.deepEqual(await textsOf(page, '.places summary'), ['2 nodes on CPU', '2 nodes on WebGPU']);
    assert.equal((await textsOf(page, '#findings .verdict'))[1], 'No node differs from the CPU.');
  });

  await t.test('shows which nodes left the GPU and why, and the first that differs, with names as text', async () => {
    await choose(['<b>awkward.onnx']);
    assert.match(await textOf(page, '#description h3'), /^<b>awkward\.onnx/);
    assert.deepEqual(await textsOf(page, '#fields span'), ['n', 'wide, axis 0', 'x', 'wide']);
    await run();
    const gpu = '#findings article:nth-child(2)';
    assert.match((await textsOf(page, `${gpu} summary`))[1], /^1 node on CPU\. .*float64/);
    await unfold();
    assert.deepEqual(await textsOf(page, `${gpu} .places details:nth-child(2) code`), ['<img src=x> & co']);
    assert.match(await textOf(page, `${gpu} .verdict`), /^The first node that differs is the Cast "digits"/);
    await assertUsable(page);
  });

  await t.test('copies a report', async () => {
    assert.match(
      await copyReport(page, '#findings'),
      /^Model: <b>awkward\.onnx.*x: float32 \[1, 64\].*On CPU\n- Weft \d.*On WebGPU.*float64.*"digits".*Browser: .*WebGPU: /s,
    );
  });
});

test("a Hugging Face page's address leads to its file", () => {
  globalThis.location = new URL('http://localhost/');
  const repository = 'https://huggingface.co/owner/name';
  assert.equal(modelAt(`${repository}/blob/main/a.onnx`).url, `${repository}/resolve/main/a.onnx`);
  assert.equal(modelAt('blob/a.onnx').url, 'http://localhost/blob/a.onnx');
});
