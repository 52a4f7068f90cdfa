// Loading for a device: choosing one, running in the worker, and reading the model again after a loss.
import assert from 'node:assert/strict';
import { test } from 'node:test';

import { bytesOf, FIXTURES, startHost, usePages } from './support.js';

/* global tools */

const inPage = usePages();

/** `adapter` is what the page is told of this browser's, which is software wherever the tests have no GPU. */
const choose = (model, adapter) =>
  inPage(
    async (url, adapter) => {
      const info = {
        vendor: 'a maker',
        architecture: 'a chip',
        description: '',
        isFallbackAdapter: adapter === 'software',
      };
      Object.defineProperty(GPUAdapter.prototype, 'info', { value: info });
      Object.defineProperty(GPUDevice.prototype, 'adapterInfo', { value: info });
      if (adapter === 'none') navigator.gpu.requestAdapter = async () => null;
      const lines = tools.watchConsole();
      const session = await ort.InferenceSession.create(url, { executionProviders: ['auto'] });
      const [{ provider, reason }] = session.placement;
      return { provider, reason, lines };
    },
    `${FIXTURES}/${model}.onnx`,
    adapter,
  );

test('auto takes a real GPU for a model that gains from one, never a software adapter, and says why', async () => {
  for (const [model, adapter, provider, reason] of [
    ['heavy', 'real', 'webgpu', /^auto: there is a GPU, and a run is about 500,000,000 multiply-adds/],
    ['whole-1', 'real', 'wasm', /^auto: .*too few to gain from a GPU/],
    ['heavy', 'software', 'wasm', /^auto: the WebGPU adapter is software/],
    ['heavy', 'none', 'wasm', /^auto: there is no WebGPU adapter/],
  ]) {
    const seen = await choose(model, adapter);
    assert.deepEqual([seen.provider, seen.lines], [provider, []]);
    assert.match(seen.reason, reason);
  }
});

test('auto downloads a model once, and a listed webgpu warns of a software adapter', async (t) => {
  const host = await startHost(t, { '/model.onnx': bytesOf('split-1.onnx'), '/weights.bin': bytesOf('weights-1.bin') });
  const seen = await inPage(async (url) => {
    const auto = await tools.places(url, { executionProviders: ['auto'] });
    const info = { vendor: '', architecture: '', description: '', isFallbackAdapter: true };
    Object.defineProperty(GPUAdapter.prototype, 'info', { value: info });
    Object.defineProperty(GPUDevice.prototype, 'adapterInfo', { value: info });
    const lines = tools.watchConsole();
    return { places: [auto, await tools.places(url, { executionProviders: ['webgpu'] })], lines };
  }, `${host.url}/model.onnx`);
  assert.deepEqual([seen.places, seen.lines.length, host.asked.length], [[1, 1], 1, 4]);
  assert.match(seen.lines[0], /^warn.*adapter is software/);
});

test('with proxy a device session runs in the worker, until it is given a device tensor', async () => {
  const seen = await inPage(async (url) => {
    const { counter } = await import('/tests/support/device-page.js');
    Object.assign(ort.env.wasm, { proxy: true });
    ort.env.webgpu.forceFallbackAdapter = true;
    const [during, lines, progress] = [counter([[GPUQueue, 'submit']]), tools.watchConsole(), []];
    const options = { executionProviders: ['webgpu'], onProgress: (now) => progress.push(now) };
    const session = await ort.InferenceSession.create(url, options);
    const results = [];
    const remote = await during(async () => results.push(await tools.placesOf(session)));
    const warnings = lines.length;

    const { device } = ort.env.webgpu;
    const { STORAGE, COPY_SRC, COPY_DST } = GPUBufferUsage;
    const buffer = device.createBuffer({ size: 2048, usage: STORAGE | COPY_SRC | COPY_DST });
    device.queue.writeBuffer(buffer, 0, Float32Array.of(7));
    const x = ort.Tensor.fromGpuBuffer(buffer, { dataType: 'float32', dims: [1, 512] });
    const local = await during(async () => results.push((await session.run({ x })).y.data.indexOf(7)));
    const onPage = [remote.submit > 0, local.submit > 0];
    return { results, onPage, warnings, lines, providers: tools.providers(session), hasProgress: progress.length > 0 };
  }, `${FIXTURES}/whole-2.onnx`);
  const { lines, ...rest } = seen;
  assert.deepEqual(rest, {
    results: [2, 2],
    onPage: [false, true],
    warnings: 0,
    providers: ['webgpu'],
    hasProgress: true,
  });
  assert.match(lines.join(), /^warn.*proxy is passed over: the session is given a device tensor[^,]*, so it moves/);
});

test('with proxy a session that is given a device or a device output runs on the page, with a warning', async () => {
  const seen = await inPage(async (url) => {
    Object.assign(ort.env.wasm, { proxy: true });
    ort.env.webgpu.forceFallbackAdapter = true;
    const lines = tools.watchConsole();
    const device = await (await navigator.gpu.requestAdapter()).requestDevice();
    const given = await tools.places(url, { executionProviders: [{ name: 'webgpu', device }] });
    const kept = await tools.places(url, { executionProviders: ['webgpu'], preferredOutputLocation: 'gpu-buffer' });
    return { places: [given, kept], lines };
  }, `${FIXTURES}/whole-1.onnx`);
  assert.deepEqual([seen.places, seen.lines.length], [[1, 1], 2]);
  assert.match(seen.lines[0], /passed over: the session is given a device/);
  assert.match(seen.lines[1], /passed over: outputs are to stay on a device/);
});

test('after a lost device a URL is read again, with no Blob, and refused if it has changed', async (t) => {
  const host = await startHost(t, { '/model.onnx': bytesOf('split-1.onnx'), '/weights.bin': bytesOf('weights-1.bin') });
  const page = await inPage.open();
  t.after(() => page.close());
  await page.evaluate(async (url) => {
    globalThis.Blob = new Proxy(Blob, { construct: () => ({}) });
    const session = await ort.InferenceSession.create(url, { executionProviders: ['webgpu'], logSeverityLevel: 3 });
    globalThis.afterLoss = async () => {
      ort.env.webgpu.device.destroy();
      return [await tools.placesOf(session).catch(String), ...tools.providers(session)];
    };
  }, `${host.url}/model.onnx`);
  assert.deepEqual([await page.evaluate('afterLoss()'), host.asked.length], [[1, 'webgpu'], 4]);
  host.files['/weights.bin'] = bytesOf('weights-2.bin');
  assert.match((await page.evaluate('afterLoss()'))[0], /weights\.bin.* has changed since the session was made/);
});

test('after a lost device bytes and a Response come from a copy, and the lack of one is named', async () => {
  const seen = await inPage(async (url) => {
    const bytes = async () => new Uint8Array(await (await fetch(url)).arrayBuffer());
    async function afterLoss(source) {
      const session = await ort.InferenceSession.create(source, {
        executionProviders: ['webgpu'],
        logSeverityLevel: 3,
      });
      source.fill?.(0);
      ort.env.webgpu.device.destroy();
      return tools.placesOf(session).catch(String);
    }
    const results = [await afterLoss(await bytes()), await afterLoss(await fetch(url))];
    // A Blob for which the store had no room fails only when it is read.
    const failing = () => new ReadableStream({ start: (stream) => stream.error(new Error('not readable')) });
    globalThis.Response = new Proxy(Response, {
      construct: (Real, [body, init]) => new Real(body instanceof Blob ? failing() : body, init),
    });
    return [...results, await afterLoss(await bytes())];
  }, `${FIXTURES}/whole-2.onnx`);
  assert.deepEqual(seen.slice(0, 2), [2, 2]);
  assert.match(seen[2], /could not be read again: the browser had no room for a copy/);
});
