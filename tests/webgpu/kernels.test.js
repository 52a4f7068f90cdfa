// Each tuned path against the CPU, with the device's optional features and without them.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';

import { lacksDawn, setUpDawn } from '../../scripts/setup/dawn.js';
import { prepare } from '../models/catalog.js';
import { capture, inCache, inRoot, isFull, serve, useSite } from '../support/index.js';
import { models } from './support.js';

async function checkInPage(folder, isBare, provider, only) {
  const { bareDevice, checkKernels, spy } = await import('/tests/webgpu/page.js');
  if (isBare) Object.defineProperty(navigator.gpu, 'wgslLanguageFeatures', { value: new Set() });
  const { shaders } = spy();
  const faults = await checkKernels(folder, { ...provider, device: isBare ? await bareDevice() : undefined }, only);
  const uses = (text) => shaders.some((shader) => shader.includes(text));
  return { faults, packedDot: uses('dot4I8Packed') };
}

describe('kernels in Chromium', () => {
  const site = useSite();
  const check = async (...args) => (await site.open()).evaluate(checkInPage, await models(), ...args);

  test('with the packed dot product', async () => {
    assert.deepEqual(await check(false, {}, ''), { faults: [], packedDot: true });
  });

  test('with no optional feature, the lowest limits, and channels first', async () => {
    const only = isFull ? '' : 'int8.*72|rounded.*64|dense conv|depthwise after|attention of 35';
    assert.deepEqual(await check(true, { preferredLayout: 'NCHW' }, only), { faults: [], packedDot: false });
  });

  // Silero carries state from run to run.
  for (const name of isFull ? ['silero-vad', 'minilm', 'minilm-int8', 'pp-ocr-detection', 'piper'] : ['silero-vad']) {
    test(`${name}, several times over`, async () => {
      const runAll = async (model) => (await import('/tests/support/device-page.js')).checkModel(model, 'webgpu');
      assert.ok((await (await site.open()).evaluate(runAll, await prepare(name))) > 0.9);
    });
  }
});

test('float16 kernels under Node, on a device with shader-f16', { skip: lacksDawn }, async (t) => {
  const [env, folder, server] = await Promise.all([setUpDawn(), models(), serve({ mounts: { '/cache': inCache() } })]);
  t.after(() => server.close());
  const script = inRoot('tests', 'webgpu', 'dawn.js');
  const report = await capture(
    process.execPath,
    [
      script,
      server.url + folder,
      isFull ? '' : 'float16 (product of 5|transposed product of 7|squares|rows)|of float16',
    ],
    { env },
  );
  assert.deepEqual(JSON.parse(report), { faults: [], usesF16: true });
});
