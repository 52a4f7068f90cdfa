import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';

import { FIXTURES, ort, usePages } from './support.js';

/* global helpers */

const BYTES = { dataType: 'uint8', tensorLayout: 'NHWC' };

function assertClose(actual, expected, tolerance) {
  assert.equal(actual.length, expected.length);
  const index = actual.findIndex((value, index) => !(Math.abs(value - expected[index]) <= tolerance));
  assert.equal(index, -1, `element ${index} is ${actual[index]}, not ${expected[index]}`);
}

describe('options', () => {
  const image = { width: 2, height: 1, data: Uint8ClampedArray.of(10, 20, 30, 0, 50, 60, 70, 80) };
  const convert = async (options) => {
    const { type, dims, data } = await ort.Tensor.fromImage(image, Object.freeze(options));
    return [type, dims, [...data]];
  };

  test('the default is float32 RGB in NCHW, over 255', async () => {
    assert.deepEqual(await convert(), [
      'float32',
      [1, 3, 1, 2],
      [10, 50, 20, 60, 30, 70].map((v) => Math.fround(v / 255)),
    ]);
  });

  test('tensorFormat and tensorLayout order the bytes, which translucency leaves exact', async () => {
    const cases = [
      ['RGBA', 'NCHW', [1, 4, 1, 2], [10, 50, 20, 60, 30, 70, 0, 80]],
      ['BGR', 'NCHW', [1, 3, 1, 2], [30, 70, 20, 60, 10, 50]],
      ['RBG', 'NHWC', [1, 1, 2, 3], [10, 30, 20, 50, 70, 60]],
      ['RGBA', 'NHWC', [1, 1, 2, 4], [...image.data]],
    ];
    for (const [tensorFormat, tensorLayout, dims, data] of cases) {
      assert.deepEqual(await convert({ tensorFormat, tensorLayout, dataType: 'uint8' }), ['uint8', dims, data]);
    }
  });

  test("norm's parts are optional, and follow the source's channels", async () => {
    const first = async (norm) => (await convert({ tensorFormat: 'BGR', tensorLayout: 'NHWC', norm }))[2].slice(0, 3);
    assert.deepEqual(await first({ mean: 10 }), [3, 2, 1]);
    assert.deepEqual(await first({ bias: [245, -20, 480] }), [2, 0, 1]);
    assert.deepEqual(await first({ bias: -10, mean: [1, 2, 5, 1] }), [4, 5, 0]);
  });

  test('an omitted side keeps its length', async () => {
    assert.deepEqual(await convert({ ...BYTES, resizedWidth: 1 }), ['uint8', [1, 1, 1, 3], [30, 40, 50]]);
    assert.deepEqual((await convert({ resizedHeight: 3 }))[1], [1, 3, 3, 2]);
  });

  test('a wrong one is named', async () => {
    const cases = [
      [{ tensorFormat: 'GRB' }, /tensorFormat must be one of "RGB", "RGBA", "BGR", "RBG", but is "GRB"/],
      [{ tensorLayout: 'HWC' }, /tensorLayout/],
      [{ dataType: 'int8' }, /dataType/],
      [{ dataType: 'uint8', norm: { mean: 1 } }, /norm must be left out/],
      [{ norm: { mean: [1, 2] } }, /norm\.mean must be .* 3 or 4, but is \[1, 2\]/],
      [{ norm: { mean: 0 } }, /norm\.mean must be a divisor other than 0/],
      [{ norm: { bias: NaN } }, /norm\.bias/],
      [{ resizedWidth: 0 }, /resizedWidth must be an integer from 1 to 65535, but is 0/],
      [{ resizedWidth: 65535, resizedHeight: 65535 }, /too large/],
    ];
    for (const [options, message] of cases) await assert.rejects(convert(options), message);
    await assert.rejects(ort.Tensor.fromImage({ ...image, width: 3 }), /image\.data.*length 12, not 8/);
    await assert.rejects(ort.Tensor.fromImage(null), /The image must be an ImageData.*but is null/);
  });
});

describe('in a browser', () => {
  const inPage = usePages();
  const read = (file, options) =>
    inPage(
      async (url, options) => helpers.plain(await ort.Tensor.fromImage(url, options)),
      `/fixtures/${file}`,
      options,
    );

  test('every source gives the same tensor', async () => {
    const tensors = await inPage(async (options) => {
      const url = '/fixtures/wide.png';
      const blob = await (await fetch(url)).blob();
      const bitmap = await createImageBitmap(blob);
      const canvas = Object.assign(document.createElement('canvas'), { width: 32, height: 16 });
      const offscreen = new OffscreenCanvas(32, 16);
      for (const surface of [canvas, offscreen]) surface.getContext('2d').drawImage(bitmap, 0, 0);
      const video = Object.assign(document.createElement('video'), { srcObject: canvas.captureStream(), muted: true });
      await video.play();
      const sources = {
        url,
        blob,
        bitmap,
        canvas,
        offscreen,
        video,
        URL: new URL(url, location),
        dataUrl: canvas.toDataURL(),
        webp: '/fixtures/wide.webp',
        imageData: offscreen.getContext('2d').getImageData(0, 0, 32, 16),
        frame: new VideoFrame(bitmap, { timestamp: 0 }),
        // Not yet loaded, and laid out at another size.
        img: Object.assign(new Image(5, 5), { src: `${url}?again` }),
      };
      const convert = async ([name, source]) => [name, helpers.plain(await ort.Tensor.fromImage(source, options))];
      return Object.fromEntries(await Promise.all(Object.entries(sources).map(convert)));
    }, BYTES);
    const expected = Array.from({ length: 32 * 16 }, (_, pixel) =>
      pixel % 32 < 16 ? [255, 0, 0] : [0, 255, 0],
    ).flat();
    for (const [name, { dims, data }] of Object.entries(tensors)) {
      assert.deepEqual(dims, [1, 16, 32, 3], name);
      // Video goes through YUV.
      assertClose(data, expected, name === 'video' ? 40 : 0);
    }
  });

  test('files give the picture that the browser shows', async () => {
    const turned = await read('turned.jpg', BYTES);
    assert.deepEqual(turned.dims, [1, 32, 16, 3]);
    assertClose([...turned.data.slice(0, 3), ...turned.data.slice(-3)], [255, 0, 0, 0, 255, 0], 3);
    assert.deepEqual((await read('grey.png', BYTES)).data, [0, 0, 0, 100, 100, 100, 255, 255, 255]);
    const clear = await read('clear.png', { ...BYTES, tensorFormat: 'RGBA' });
    assert.deepEqual(clear.data, [10, 20, 30, 255, 255, 0, 255, 128, 0, 0, 0, 0]);
    assert.deepEqual((await read('red.svg', BYTES)).data, [255, 0, 0, 255, 0, 0]);
  });

  test('width and height are the size at which a URL is decoded', async () => {
    const { dims, data } = await read('wide.png', { ...BYTES, width: 8, height: 1 });
    assert.deepEqual(
      [dims, data.slice(0, 3), data.slice(-3)],
      [
        [1, 1, 8, 3],
        [255, 0, 0],
        [0, 255, 0],
      ],
    );
  });

  test("resizing gives Pillow's antialiased result", async () => {
    for (const [resizedWidth, resizedHeight] of [
      [16, 9],
      [80, 61],
      [7, 90],
      [1, 1],
    ]) {
      const { data } = await read('noise.png', { ...BYTES, resizedWidth, resizedHeight });
      assertClose(data, readFileSync(join(FIXTURES, `noise-${resizedWidth}x${resizedHeight}.rgb`)), 1);
    }
  });

  test('a source that fails is named', async () => {
    const messages = await inPage(async () => {
      const closed = await createImageBitmap(new ImageData(1, 1));
      closed.close();
      const broken = Object.assign(new Image(), { src: '/absent.png' });
      const sources = ['/absent.png', '/fixtures/affine.onnx', broken, closed, document.createElement('video')];
      return Promise.all(sources.map((source) => helpers.failure(ort.Tensor.fromImage(source))));
    });
    const expected = [
      /absent\.png": status 404/,
      /affine\.onnx" cannot be decoded/,
      /absent\.png/,
      /no pixels/,
      /no pixels/,
    ];
    expected.forEach((message, index) => assert.match(messages[index], message));
  });

  test('a worker can use the sources that exist there', async () => {
    const answer = await inPage(async () => {
      const code = `import { Tensor } from '${location.origin}/pkg/index.js';
        const url = '${location.origin}/fixtures/grey.png';
        const blob = await (await fetch(url)).blob();
        const sources = [url, blob, await createImageBitmap(blob)];
        const tensors = await Promise.all(sources.map((source) => Tensor.fromImage(source)));
        postMessage(tensors.map((tensor) => tensor.toImageData().data[4]));`;
      const worker = new Worker(URL.createObjectURL(new Blob([code], { type: 'text/javascript' })), { type: 'module' });
      return new Promise(
        (resolve) => (worker.onmessage = worker.onerror = (event) => resolve(event.data ?? event.message)),
      );
    });
    assert.deepEqual(answer, [100, 100, 100]);
  });

  test('toImageData and toDataURL invert fromImage under the same options', async () => {
    const norm = { bias: [-123.7, -116.3, -103.5], mean: [58.4, 57.1, 57.4] };
    const variants = ['RGB', 'RGBA', 'BGR', 'RBG'].flatMap((tensorFormat) =>
      [{}, { norm }, { norm, tensorLayout: 'NHWC' }, BYTES].map((options) => ({ ...options, tensorFormat })),
    );
    const differing = await inPage(async (variants) => {
      const bytes = async (source) => {
        const options = { dataType: 'uint8', tensorLayout: 'NHWC', tensorFormat: 'RGBA' };
        return (await ort.Tensor.fromImage(source, options)).data.join();
      };
      const original = await bytes('/fixtures/noise.png');
      const differing = [];
      for (const options of variants) {
        const tensor = await ort.Tensor.fromImage('/fixtures/noise.png', options);
        const { tensorFormat: format, ...others } = options;
        const copies = [
          tensor.toImageData(options),
          tensor.toImageData({ format, ...others }),
          tensor.toDataURL(options),
        ];
        for (const copy of copies) if ((await bytes(copy)) !== original) differing.push(options);
      }
      return differing;
    }, variants);
    assert.deepEqual(differing, []);
  });

  test('toImageData needs no wasm, and refuses what is not a picture', async () => {
    const [pixel, files, ...messages] = await inPage(async () => {
      const files = helpers.watchLoading();
      const tensor = new ort.Tensor('float32', [1, 0.5, -1], [1, 3, 1, 1]);
      const wrong = [{ tensorLayout: 'NHWC' }, { format: 'RGBA' }, { norm: { mean: 'x' } }];
      const messages = await Promise.all(wrong.map((options) => helpers.failure(() => tensor.toImageData(options))));
      return [[...tensor.toImageData().data], files, ...messages];
    });
    assert.deepEqual([pixel, files], [[255, 128, 0, 255], []]);
    assert.match(messages.join('\n'), /\[1, height, width, 3\].*\n.*\[1, 4, height, width\].*\nnorm\.mean/);
  });
});
