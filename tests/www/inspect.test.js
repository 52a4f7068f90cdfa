// The view "Try your model".
import assert from 'node:assert/strict';
import { test } from 'node:test';

import { fileUrl } from '../../www/inference/model-files.js';
import { serve } from '../support/index.js';
import {
  assertUsable,
  chooseFiles,
  drop,
  factsOf,
  fill,
  FIXTURES,
  outcome,
  press,
  textOf,
  textsOf,
  useDemo,
  visit,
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
    assert.match(await choose(['split/split.onnx'], 'failed'), /"w\.bin".*together with the model/);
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
    assert.match(await textOf(page, '#findings'), /y_bool \[2\], y_float16 \[2\], y_uint8 \[2\], y_string \[2\]/);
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
    assert.match(await load(`${closed.url}/layer.onnx`, 'failed'), /does not allow CORS/);
    assert.match(await load(`${open.url}/absent.onnx`, 'failed'), /absent\.onnx: status 404/);
    await load(`${open.url}/split/split.onnx`);
    await assertRuns(/^split\.onnx/);
  });

  await t.test('finds no difference on WebGPU where there is none', async () => {
    await choose(['layer.onnx']);
    await page.$eval('#inspect-backend [value=WebGPU]', (box) => (box.checked = true));
    await run();
    assert.deepEqual(await textsOf(page, '#findings summary'), ['2 nodes on CPU', '2 nodes on WebGPU']);
    assert.equal((await textsOf(page, '#findings .verdict'))[1], 'No node differs from the CPU.');
  });

  await t.test('shows which nodes left the GPU and why, and the first that differs, with names as text', async () => {
    await choose(['<b>awkward.onnx']);
    assert.match(await textOf(page, '#description h3'), /^<b>awkward\.onnx/);
    assert.deepEqual(await textsOf(page, '#fields span'), ['n', 'wide, axis 0', 'x', 'wide']);
    await run();
    const gpu = '#findings article:nth-child(2)';
    assert.match((await textsOf(page, `${gpu} summary`))[1], /^1 node on CPU\. .*float64/);
    assert.deepEqual(await textsOf(page, `${gpu} details:last-of-type code`), ['<img src=x> & co']);
    assert.match(await textOf(page, `${gpu} .verdict`), /^The first node that differs is the Cast "digits"/);
    await page.$$eval('#findings details, #report-box details', (all) =>
      all.forEach((details) => (details.open = true)),
    );
    await assertUsable(page);
  });

  await t.test('copies a report', async () => {
    await site.browser
      .defaultBrowserContext()
      .overridePermissions(site.url, ['clipboard-read', 'clipboard-sanitized-write']);
    await press(page, '#copy');
    await page.waitForSelector('#copied:not(:empty)');
    const report = await page.evaluate(() => navigator.clipboard.readText());
    assert.match(
      report,
      /^Weft \d+\.\d+.*Model: <b>awkward\.onnx.*Input x: float32 \[1, 64\].*\nCPU.*\nWebGPU.*float64.*"digits"/s,
    );
  });
});

test("a Hugging Face page's address leads to its file", () => {
  globalThis.location = new URL('http://localhost/');
  const repository = 'https://huggingface.co/owner/name';
  assert.equal(fileUrl(`${repository}/blob/main/a.onnx`).href, `${repository}/resolve/main/a.onnx`);
  assert.equal(fileUrl('blob/a.onnx').href, 'http://localhost/blob/a.onnx');
});
