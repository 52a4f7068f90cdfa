// Published libraries, unmodified, give on Weft what they give on onnxruntime-web. The only change is the alias.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { viteDev, webpackBuild } from '../support/app.js';
import { cacheUrl, generated, hubFile, inRoot, useSite } from '../support/index.js';
import { ALIAS as alias, buildClientApp, callApp, languageModel, PEER_FILES, speechModel } from './driver.js';

const MINILM = 'Xenova/all-MiniLM-L6-v2';
const WHISPER = await speechModel();
const TEXT_FILES = ['config.json', 'tokenizer.json', 'tokenizer_config.json'];
const VOICE = ['rhasspy/piper-voices', 'en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx'];
const VAD_ASSETS = '/app/node_modules/@ricky0123/vad-web/dist/';

for (const file of [...TEXT_FILES, 'onnx/model.onnx']) await hubFile(MINILM, file);
const voiceFiles = [await hubFile(...VOICE), await hubFile(VOICE[0], `${VOICE[1]}.json`)];
const speech = await generated('speech', inRoot('tests', 'clients', 'speech.py'), ...voiceFiles);
const sentences = JSON.parse(readFileSync(join(speech, 'speech.json')));
const sound = cacheUrl(join(speech, 'speech.f32'));

const folder = await buildClientApp();
await webpackBuild(folder, 'webpack', { alias, minimize: false });

const site = useSite({ mounts: { '/app': folder }, headers: { 'access-control-allow-origin': '*' } });

const onPeer = async (method, ...args) =>
  (await callApp(site, '/app/on-peer/', { wasmPaths: PEER_FILES }, method, args)).result;

async function onWeft(address, method, ...args) {
  const { result, urls } = await callApp(site, address, {}, method, args);
  assert.deepEqual(
    urls.filter((url) => /ort-wasm|^https:/.test(url)),
    [],
    "nothing of onnxruntime-web's is fetched",
  );
  assert.ok(
    urls.some((url) => url.endsWith('.wasm')),
    'a binary is fetched',
  );
  return result;
}

test('transformers.js embeds sentences', async (t) => {
  const args = [
    MINILM,
    ['The weft crosses the warp.', 'A much longer sentence makes the others in its batch padded.', ''],
  ];
  const expected = (await onPeer('embed', ...args)).flat();
  assert.equal(expected.length, 3 * 384);
  const devServer = await viteDev(folder, { alias });
  t.after(devServer.close);

  const addresses = { 'Vite build': '/app/vite/', 'Vite dev server': devServer.url, webpack: '/app/webpack/' };
  for (const [title, address] of Object.entries(addresses)) {
    await t.test(title, async () => {
      const found = (await onWeft(address, 'embed', ...args)).flat();
      const worst = Math.max(...expected.map((value, index) => Math.abs(value - found[index])));
      assert.ok(worst < 1e-5, `an element is off by ${worst}`);
    });
  }
});

test('transformers.js transcribes speech with Whisper', async () => {
  const text = await onWeft('/app/vite/', 'transcribe', WHISPER, sound);
  assert.equal(text, await onPeer('transcribe', WHISPER, sound));
  assert.equal(text, sentences.map(({ text }) => text).join(' '));
});

test('transformers.js answers a question with four-bit SmolLM2', async () => {
  const { text } = await onWeft('/app/vite/', 'generate', await languageModel(), 'What is the capital of France?', 8);
  assert.match(text, /^The capital of France is Paris/);
});

test('vad-web finds the speech in a recording', async () => {
  const args = [VAD_ASSETS, sound, PEER_FILES];
  const segments = await onWeft('/app/webpack/', 'findSpeech', ...args);
  assert.deepEqual(segments, await onPeer('findSpeech', ...args));
  assert.equal(segments.length, sentences.length);
  for (const [index, { start, end }] of segments.entries()) {
    assert.ok(Math.abs(start - sentences[index].start) < 400, `segment ${index} starts at ${start} ms`);
    // A segment ends only after a pause of 1.4 s.
    assert.ok(Math.abs(end - 1400 - sentences[index].end) < 400, `segment ${index} ends at ${end} ms`);
  }
});

test('vad-web hears each sentence of a live stream', async () => {
  assert.equal(await onWeft('/app/vite/', 'listen', VAD_ASSETS, sound, PEER_FILES), sentences.length);
});
