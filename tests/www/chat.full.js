// The chat with the real SmolLM2, which the server makes as `npm start` does.
import assert from 'node:assert/strict';
import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { CHAT_FILES, makeChatModel } from '../../scripts/demo/smollm.js';
import { MODELS } from '../../scripts/setup/hub.js';
import { CHAT_BYTES, CHAT_MODEL } from '../../www/inference/chat-files.js';
import { smollm } from '../models/catalog.js';
import { cacheUrl } from '../support/index.js';
import { factsOf, fill, outcome, press, textOf, untilText, useDemo, visit } from './support.js';

const site = useDemo();
const TASK = '#chat-task';
const REPLY = '.turn:last-child .reply';

test('chatting with SmolLM2', async (t) => {
  const page = await visit(t, site, '/#chat');
  page.setDefaultTimeout(900_000);
  const say = (text) => fill(page, '#message', text).then(() => page.keyboard.press('Enter'));
  async function start() {
    await page.waitForSelector('#chat-load:enabled');
    await outcome(page, TASK, () => press(page, '#chat-load'));
  }

  await t.test('answers, and remembers the conversation', async () => {
    await start();
    await outcome(page, TASK, () => say('What is the capital of France?'));
    assert.match(await textOf(page, REPLY), /^The capital of France is Paris/);
    assert.ok(Number((await factsOf(page, '#chat-speed'))['Tokens a second']) > 0);
    await outcome(page, TASK, () => say('And of Italy?'));
    // Only the first question has this word. So small a model does not always name the right city.
    assert.match(await textOf(page, REPLY), /capital|Rome/);
  });

  await t.test('fetches no byte of the model after a reload', async () => {
    const before = site.requests.length;
    await page.reload();
    await untilText(page, '#chat-load', /on this device/);
    await start();
    assert.deepEqual(
      site.requests.slice(before).filter((path) => path.startsWith('/models/')),
      [],
    );
  });

  await t.test('answers on WebGPU', async () => {
    assert.equal(await outcome(page, TASK, () => press(page, '#chat-backend [value=WebGPU]')), 'Ready on WebGPU.');
    await say('What is the capital of France?');
    await untilText(page, REPLY, /^The capital/);
    assert.match((await factsOf(page, '#chat-speed')).Nodes, /^\d+ on WebGPU/);
  });
});

test('the page states the size of the files', async () => {
  const folder = await makeChatModel(MODELS);
  const bytes = CHAT_FILES.reduce((sum, file) => sum + statSync(join(folder, file)).size, 0);
  assert.ok(Math.abs(bytes - CHAT_BYTES) < 5e5, `${bytes} bytes`);
});

test('the model gives the logits of the one that Python makes', async () => {
  const folder = await makeChatModel(MODELS);
  const config = JSON.parse(readFileSync(join(folder, 'config.json'), 'utf8'));
  const page = await site.open();
  const lastLogits = (path) =>
    page.evaluate(
      async (url, { vocab_size: vocabulary, num_key_value_heads: groups, hidden_size, num_attention_heads }) => {
        const session = await ort.InferenceSession.create(url);
        const past = new ort.Tensor('float32', [], [1, groups, 0, hidden_size / num_attention_heads]);
        const { logits } = await session.run({
          ...Object.fromEntries(session.inputNames.map((name) => [name, past])),
          input_ids: new ort.Tensor('int64', [504, 3575, 282, 4649, 314], [1, 5]),
          attention_mask: new ort.Tensor('int64', [1, 1, 1, 1, 1], [1, 5]),
        });
        await session.release();
        return [...logits.data.slice(-vocabulary)];
      },
      cacheUrl(path),
      config,
    );
  const [ours, theirs] = [await lastLogits(join(folder, CHAT_MODEL)), await lastLogits(await smollm())];
  assert.equal(ours.length, config.vocab_size);
  const error = ours.reduce((worst, value, index) => Math.max(worst, Math.abs(value - theirs[index])), 0);
  assert.ok(error < 1e-3, `They are ${error} apart`);
});
