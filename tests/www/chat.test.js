// The view "Chat", with a tiny model that writes nonsense and never ends. chat.full.js has the real one.
import assert from 'node:assert/strict';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { servingOf } from '../../scripts/demo/site.js';
import { emptyApp } from '../support/app.js';
import {
  assertInView,
  assertUsable,
  factsOf,
  fill,
  outcome,
  PHONE,
  press,
  textOf,
  textsOf,
  untilText,
  useDemo,
  visit,
} from './support.js';
import { TINY_CHAT } from './tiny-chat.js';

const TASK = '#chat-task';

const folder = emptyApp();
let [attempts, finishMaking] = [0];
const mayFinish = new Promise((resolve) => (finishMaking = resolve));

/** It fails the first time, and takes as long as the test likes the second. */
async function make() {
  if (attempts++ === 0) throw new Error('The disk is full.');
  await mayFinish;
  mkdirSync(join(folder, 'onnx'));
  for (const [path, bytes] of Object.entries(TINY_CHAT)) writeFileSync(join(folder, path), bytes);
}

const onDemand = { files: Object.keys(TINY_CHAT), make, progress: () => 'Halfway there' };
const site = useDemo({ routes: servingOf([{ at: '/models/smollm2', folder, onDemand }]).routes });

test('chatting', async (t) => {
  const page = await visit(t, site, '/#chat', (page) => page.setViewport(PHONE));
  const say = (text) => fill(page, '#message', text).then(() => page.keyboard.press('Enter'));
  const stop = () => outcome(page, TASK, () => page.$eval('#send', (button) => button.click()), 'cancelled');
  const untilTokens = () => untilText(page, '.turn:last-child .hint', /^\d\d+ tokens/);

  await t.test('says its size, and downloads nothing until asked', async () => {
    await untilText(page, '#chat-load:enabled', /^Download it \([\d.]+ MB\)$/);
    assert.deepEqual(
      site.requests.filter((path) => /^\/(models|transformers)\//.test(path)),
      [],
    );
    await assertInView(page, '#chat-load');
  });

  await t.test('says why the server could not make the model, then how far it is', async () => {
    const failure = await outcome(page, TASK, () => press(page, '#chat-load'), 'failed');
    assert.equal(failure, 'The server could not make "config.json". The disk is full.');
    await press(page, `${TASK} button`);
    await untilText(page, `${TASK} p`, /^Halfway there/);
    finishMaking();
    assert.equal(await outcome(page, TASK), 'Ready on CPU.');
  });

  await t.test('streams a reply, in view on a phone, and keeps what it has when stopped', async () => {
    await say('<b>Hello</b>');
    await untilTokens();
    assert.equal(await stop(), 'Stopped.');
    assert.equal(await textOf(page, '.question'), '<b>Hello</b>');
    assert.notEqual(await textOf(page, '.reply'), '');
    assert.match(await textOf(page, '.turn .hint'), /^\d+ tokens · [\d.,]+ a second · Stopped$/);
    assert.match((await factsOf(page, '#chat-speed')).Nodes, /^\d+ on CPU$/);
    await assertInView(page, '#transcript', TASK, '#send');
    await assertUsable(page);
  });

  await t.test('refuses a message that is too long, and answers the next', async () => {
    await outcome(page, TASK, () => say('7 '.repeat(1000)));
    assert.match(await textOf(page, '.turn:last-child .hint'), /^This message is too long/);
    await say('Go on');
    await untilTokens();
    await stop();
    await press(page, '#new-chat');
    assert.deepEqual(await textsOf(page, '.turn'), []);
  });

  await t.test('has a few fields for a decoder in "Try your model", and they run', async () => {
    await page.click('a[href="#inspect"]');
    await page.waitForSelector('#sample-models button');
    const input = await page.$('#model-files');
    await outcome(page, '#open-task', () => input.uploadFile(join(folder, 'onnx', 'model_q4.onnx')));
    assert.deepEqual(await textsOf(page, '#fields fieldset:last-child span'), [
      'input_ids',
      'attention_mask',
      'past_key_values.*.key',
      'past_key_values.*.value',
    ]);
    await outcome(page, '#run-task', () => press(page, '#run'));
    assert.equal(await textOf(page, '#findings .values code'), 'logits [1, 1, 49152]');
  });
});
