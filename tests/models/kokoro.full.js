// Kokoro, as quantised by ONNX Runtime, whose own operators it uses. Its vocoder turns the last bit of its input into
// another waveform, in any runtime, so it is compared with the oracle only up to there.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { before, describe, test } from 'node:test';

import { cacheUrl, generated, hubFile, inRoot, useSite } from '../support/index.js';

/**
 * Rounding to 256 levels, layer after layer, magnifies any difference. The oracle's own durations, pitch and features
 * move by up to 0.04, 0.14 and 0.06 when the scales of the first norm change in their fourth digit.
 */
const TOLERANCES = { text: 0.05, durations: 0.1, pitch: 0.3, features: 0.15 };
const SAMPLE_RATE = 24_000;

async function compareInPage(url, run, tolerances) {
  const { compare, fetchRun } = await import('/tests/models/page.js');
  const { feeds, expected } = await fetchRun(run);
  const results = await (await ort.InferenceSession.create(url)).run(feeds);
  return Object.entries(tolerances).map(
    ([name, tolerance]) => `${name} ${compare(results, { [name]: expected[name] }, tolerance).toExponential(1)}`,
  );
}

async function speakInPage(url, run) {
  const { fetchRun } = await import('/tests/models/page.js');
  const { feeds } = await fetchRun(run);
  delete feeds.frames;
  const { data } = (await (await ort.InferenceSession.create(url)).run(feeds)).waveform;
  const loudness = Math.sqrt(data.reduce((sum, sample) => sum + sample ** 2, 0) / data.length);
  return { samples: data.length, isFinite: data.every(Number.isFinite), loudness };
}

describe('Kokoro', () => {
  const site = useSite();
  let published, shortened, run;

  before(async () => {
    const script = (name) => inRoot('tests', 'models', name);
    published = await hubFile('onnx-community/Kokoro-82M-v1.0-ONNX', 'onnx/model_quantized.onnx');
    shortened = join(await generated('kokoro', script('kokoro.py'), published), 'model.onnx');
    run = cacheUrl(join(await generated('runs/kokoro', script('record.py'), 'styled_voice', shortened), '0'));
  });

  test('matches the oracle up to its vocoder', async (t) => {
    const page = await site.open();
    const errors = await page.evaluate(compareInPage, cacheUrl(shortened), run, TOLERANCES);
    t.diagnostic(`errors: ${errors.join(', ')}`);
  });

  test('as published, gives a second or two of sound', async () => {
    const page = await site.open();
    const { samples, isFinite, loudness } = await page.evaluate(speakInPage, cacheUrl(published), run);
    assert.ok(isFinite);
    assert.ok(samples > SAMPLE_RATE && samples < 2 * SAMPLE_RATE, `${samples} samples`);
    assert.ok(loudness > 0.01, `a root mean square of ${loudness}`);
  });
});
