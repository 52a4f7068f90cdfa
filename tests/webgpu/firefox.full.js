// Firefox translates WGSL with another compiler than Chromium's, and has `shader-f16` on a software adapter.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';

import { DECODER, decoder } from '../../bench/gpu/networks.js';
import { lacksGpuFirefox } from '../../scripts/setup/firefox.js';
import { useSite } from '../support/index.js';
import { models } from './support.js';

describe('WebGPU in Firefox', { skip: lacksGpuFirefox }, () => {
  const sizes = { ...DECODER, width: 128, heads: 2, kvHeads: 1, hidden: 256, words: 512 };
  const routes = { '/decoder.onnx': (_, response) => response.end(decoder('float16', sizes).model) };
  const site = useSite({ browser: 'firefox-gpu', routes });

  test('every kernel agrees with the CPU', async () => {
    const check = async (folder) => {
      const { checkKernels, spy } = await import('/tests/webgpu/page.js');
      const { shaders } = spy();
      return {
        faults: await checkKernels(folder, {}),
        usesF16: shaders.some((shader) => shader.includes('enable f16')),
      };
    };
    assert.deepEqual(await (await site.open()).evaluate(check, await models()), { faults: [], usesF16: true });
  });

  test('a four-bit float16 decoder of sixteen layers runs wholly on the GPU, and is right', async () => {
    async function generate(provider) {
      const session = await ort.InferenceSession.create('/decoder.onnx', { executionProviders: [provider] });
      const row = (values) => new ort.Tensor('int64', values, [1, values.length]);
      const caches = session.inputNames.filter((name) => name.startsWith('past'));
      let [seen, results] = [0, {}];
      for (const length of [37, 1, 1]) {
        const past = (name) =>
          results[name.replace('past', 'present')] ?? new ort.Tensor('float16', new Uint16Array(), [1, 1, 0, 64]);
        const ids = row(Array.from({ length }, () => (++seen * 31) % 512));
        const feeds = Object.fromEntries(caches.map((name) => [name, past(name)]));
        results = await session.run({ ...feeds, input_ids: ids, attention_mask: row(Array(seen).fill(1)) });
      }
      return {
        logits: Array.from(results.y.data),
        providers: [...new Set(session.placement.map(({ provider }) => provider))],
      };
    }
    const page = await site.open();
    const [gpu, cpu] = [await page.evaluate(generate, 'webgpu'), await page.evaluate(generate, 'wasm')];
    assert.deepEqual([gpu.providers, gpu.logits.length], [['webgpu'], sizes.words]);
    // The two round activations to bytes at different steps.
    const error = Math.hypot(...cpu.logits.map((logit, at) => logit - gpu.logits[at])) / Math.hypot(...cpu.logits);
    assert.ok(error < 0.05, `the logits are off by ${error}`);
  });
});
