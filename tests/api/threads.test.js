// Choosing a build and a number of threads. tests/packaging shows that helpers do work, wherever the package loads.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';

import { ISOLATION } from '../support/index.js';
import { usePages } from './support.js';

/* global helpers */

const SUM = [2, 0, 6];

/** Creates a session with each count in turn, and tells what came of that. */
async function withCounts(...counts) {
  const [files, lines, inForce, sums] = [helpers.watchLoading(), helpers.watchConsole(), [], []];
  for (const count of counts) {
    ort.env.wasm.numThreads = count;
    sums.push(await helpers.works());
    inForce.push(ort.env.wasm.numThreads);
  }
  return { files: files.map((file) => file.replace('/pkg/', '')), lines, inForce, sums };
}

describe('without cross-origin isolation', () => {
  const inPage = usePages();

  test('the build without threads runs, and nothing is logged', async () => {
    assert.deepEqual(await inPage(withCounts, 3), {
      files: ['weft-relaxed.base.wasm'],
      lines: [],
      inForce: [1],
      sums: [SUM],
    });
  });
});

describe('with cross-origin isolation', () => {
  const inPage = usePages({ headers: ISOLATION });

  test('numThreads is kept, or else half the cores up to 4', async () => {
    const counts = await inPage(async () => {
      const counts = [];
      for (const [cores, asked] of [
        [5, 7],
        [5, 0],
        [5, -1],
        [5, 1.5],
        [5, 'many'],
        [16, undefined],
        [1, 0],
      ]) {
        Object.defineProperty(navigator, 'hardwareConcurrency', { value: cores, configurable: true });
        ort.env.wasm.numThreads = asked;
        await helpers.works();
        counts.push(ort.env.wasm.numThreads);
      }
      return counts;
    });
    assert.deepEqual(counts, [7, 3, 3, 3, 3, 4, 1]);
  });

  test('helpers start as they are first wanted, and stay', async () => {
    assert.deepEqual(await inPage(withCounts, 2, 1, 3), {
      files: ['weft-relaxed-threads.base.wasm', 'helper.js', 'helper.js'],
      lines: [],
      inForce: [2, 1, 3],
      sums: [SUM, SUM, SUM],
    });
  });

  test('asking for one thread at the start picks the build without threads', async () => {
    const { files, inForce } = await inPage(withCounts, 1, 4);
    assert.deepEqual([files, inForce], [['weft-relaxed.base.wasm'], [1, 1]]);
  });

  test('a browser that cannot reserve shared memory gets the build without threads', async (t) => {
    const page = await inPage.site.open();
    t.after(() => page.close());
    await page.evaluate(async () => {
      globalThis.helpers = await import('/tests/api/page.js');
      WebAssembly.Memory = function () {
        throw new RangeError('could not allocate memory');
      };
    });
    assert.deepEqual(await page.evaluate(withCounts, 2), {
      files: ['weft-relaxed-threads.base.wasm', 'weft-relaxed.base.wasm'],
      lines: ['warn: [weft] Going on without threads: could not allocate memory'],
      inForce: [1],
      sums: [SUM],
    });
  });
});

const FAULTS = {
  'is not found': [(_, response) => response.writeHead(404).end(), /fewer threads.*not found/],
  'never arrives': [() => {}, /^$/],
};

for (const [fault, [route, warning]] of Object.entries(FAULTS)) {
  describe(`when the helpers' script ${fault}`, () => {
    const inPage = usePages({ headers: ISOLATION, routes: { '/pkg/helper.js': route } });

    test('work that was cut into parts is still done', async () => {
      const { lines, isRight } = await inPage(async () => {
        const [lines, rows] = [helpers.watchConsole(), 300_000];
        ort.env.wasm.numThreads = 3;
        const data = new Float32Array(3 * rows).map((_, index) => 1 + (index % 3));
        const { sum } = await (await helpers.load('affine')).run({ x: new ort.Tensor(data, [rows, 3]) });
        return { lines, isRight: sum.size === 3 * rows && sum.data.every((value, at) => value === [2, 0, 6][at % 3]) };
      });
      assert.match(lines.join('\n'), warning);
      assert.ok(isRight);
    });
  });
}
