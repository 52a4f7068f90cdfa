// What a page downloads: a base within its budget, and a part only when a session needs it.
import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { gzipSync } from 'node:zlib';

import { FIXTURES } from '../api/support.js';
import { generated, inRoot, ISOLATION, PACKAGE, useSite } from '../support/index.js';
import { RESULT } from './fixture.js';

/** In kB, gzipped. */
const BUDGETS = { cpu: 550, webgpu: 850 };

const read = (name) => readFileSync(join(PACKAGE, name));
const send = (name) => (_, response) => response.setHeader('content-type', 'application/wasm').end(read(name));
const absent = (_, response) => response.writeHead(404).end();
const splitFiles = readdirSync(PACKAGE).filter((name) => /\.(base|part)\.wasm$/.test(name));

const site = useSite({
  headers: ISOLATION,
  mounts: {
    '/fixtures': FIXTURES,
    '/rare': await generated('packaging-model', inRoot('tests', 'packaging', 'model.py')),
    ...Object.fromEntries(['/copy', '/complete', '/partless', '/mixed'].map((folder) => [folder, PACKAGE])),
  },
  routes: {
    ...Object.fromEntries(splitFiles.map((name) => [`/complete/${name}`, absent])),
    '/partless/weft-operators.part.wasm': absent,
    '/mixed/weft-operators.part.wasm': send('weft-operators-threads.part.wasm'),
  },
});

/** Runs `work` in a new page with these flags. Gives its result, and the scripts and binaries that were asked for. */
async function visit(flags, work, entry) {
  const first = site.requests?.length ?? 0;
  const page = await site.open({ entry });
  try {
    await page.evaluate(async (flags) => {
      const [helpers, { runModel }] = [
        await import('/tests/api/page.js'),
        await import('/tests/packaging/app/check.js'),
      ];
      Object.assign(globalThis, { helpers, rare: () => runModel(ort, '/rare/model.onnx') });
      Object.assign(ort.env.wasm, { numThreads: 1 }, flags);
    }, flags);
    const result = await page.evaluate(work);
    return { result, files: site.requests.slice(first).filter((path) => /^(?!\/tests).*\.(js|wasm)$/.test(path)) };
  } finally {
    await page.close();
  }
}

/* global helpers, rare */
const SUM = [2, 0, 6];
const [SCRIPT, BASE, OPERATORS] = ['/pkg/index.js', '/pkg/weft-relaxed.base.wasm', '/pkg/weft-operators.part.wasm'];

function checkBudget(t, files, budget) {
  const size = files.reduce((sum, path) => sum + gzipSync(read(path.replace('/pkg/', ''))).length, 0) / 1000;
  t.diagnostic(`${Math.round(size)} kB gzipped`);
  assert.ok(size <= budget, `${size} kB is over the budget of ${budget}. See "Download size" in CONTRIBUTING.md.`);
}

test('a page on the CPU fetches only the script and the base, within its budget', async (t) => {
  const { result, files } = await visit({}, () => helpers.works());
  assert.deepEqual([result, files], [SUM, [SCRIPT, BASE]]);
  checkBudget(t, files, BUDGETS.cpu);
});

test('a page on WebGPU adds that part, within its budget', async (t) => {
  const { result, files } = await visit({}, async () => {
    const session = await helpers.load('affine', { executionProviders: ['webgpu'] });
    return [[...(await session.run(helpers.row())).sum.data], session.placement[0].provider];
  });
  assert.deepEqual(
    [result, files],
    [
      [SUM, 'webgpu'],
      [SCRIPT, BASE, '/pkg/weft-webgpu.part.wasm'],
    ],
  );
  checkBudget(t, files, BUDGETS.webgpu);
});

for (const [title, flags, expected] of [
  ['a rare operator fetches its part, once', {}, [BASE, OPERATORS]],
  ['the base without relaxed SIMD takes the same part', { simd: 'fixed' }, ['/pkg/weft-simd.base.wasm', OPERATORS]],
  ['the proxy gets it from the page', { proxy: true }, [BASE, '/pkg/worker.js', OPERATORS]],
  [
    'helper threads that have started need none',
    { numThreads: 2 },
    ['/pkg/weft-relaxed-threads.base.wasm', '/pkg/helper.js', '/pkg/weft-operators-threads.part.wasm'],
  ],
  [
    'wasmPaths leads to parts too',
    { wasmPaths: '/copy/' },
    ['/copy/weft-relaxed.base.wasm', '/copy/weft-operators.part.wasm'],
  ],
  [
    'parts lie beside a base that is named',
    { wasmPaths: { wasm: '/copy/weft-simd.base.wasm' } },
    ['/copy/weft-simd.base.wasm', '/copy/weft-operators.part.wasm'],
  ],
  ['a complete build needs no part', { wasmPaths: { wasm: '/copy/weft-simd.wasm' } }, ['/copy/weft-simd.wasm']],
  [
    'a folder may hold only the complete builds',
    { wasmPaths: '/complete/' },
    ['/complete/weft-relaxed.base.wasm', '/complete/weft-relaxed.wasm'],
  ],
  [
    "another build's part is passed over",
    { wasmPaths: '/mixed/' },
    ['/mixed/weft-relaxed.base.wasm', '/mixed/weft-operators.part.wasm', OPERATORS],
  ],
]) {
  test(title, async () => {
    const { result, files } = await visit(flags, async () => [
      await helpers.works(),
      ...(await Promise.all([rare(), rare()])),
    ]);
    assert.deepEqual(
      [result, files],
      [
        [SUM, RESULT, RESULT],
        [SCRIPT, ...expected],
      ],
    );
  });
}

test("the script's own folder may hold only the complete builds", async () => {
  const { result, files } = await visit({}, () => rare(), '/complete/index.js');
  assert.deepEqual([result, files.at(-1)], [RESULT, '/complete/weft-relaxed.wasm']);
});

for (const [folder, cause] of [
  ['/partless', /partless\/weft-operators\.part\.wasm": status 404.*wasmPaths/],
  ['/mixed', /mixed\/weft-operators\.part\.wasm" is from another build/],
]) {
  test(`a part that is wrong in ${folder} fails only the session that needs it, which can be retried`, async () => {
    const retry = async () => {
      const [message, sum] = [await helpers.failure(rare()), await helpers.works()];
      ort.env.wasm.wasmPaths = '/copy/';
      return [message, sum, await rare()];
    };
    const [message, ...results] = (await visit({}, retry, `${folder}/index.js`)).result;
    assert.match(message, cause);
    assert.deepEqual(results, [SUM, RESULT]);
  });
}
