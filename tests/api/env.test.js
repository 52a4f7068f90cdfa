import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';

import { PACKAGE } from '../support/index.js';
import { freshPackage, pathOf, usePages } from './support.js';

/* global helpers */

const SUM = [2, 0, 6];
const RELAXED = '/pkg/weft-relaxed.base.wasm';

test('versions has no `web`, which would make transformers.js download another runtime', async () => {
  const { env, default: byDefault } = await freshPackage();
  assert.deepEqual(Object.keys(env.versions), ['common', 'weft']);
  assert.equal(byDefault.env, env);
});

test('a wrong flag is named', async () => {
  const cases = [
    ['debug', 1],
    ['wasm.proxy', 'yes'],
    ['wasm.simd', 'avx'],
    ['wasm.initTimeout', -1],
    ['wasm.wasmPaths', 1],
    ['wasm.wasmBinary', 'file'],
    ['wasm.loggingLevel', 'loud'],
    ['webgpu.device', {}],
    ['webgpu.adapter', {}],
    ['webgpu.powerPreference', 'max'],
    ['webgpu.forceFallbackAdapter', 1],
    ['webgpu.profiling.mode', 'on'],
  ];
  for (const [name, value] of cases) {
    const { env, InferenceSession } = await freshPackage();
    const keys = name.split('.');
    keys.slice(0, -1).reduce((flags, key) => flags[key], env)[keys.at(-1)] = value;
    await assert.rejects(InferenceSession.create(pathOf('affine')), new RegExp(`env.${name} must be .*, but is`));
  }
});

describe('loading the wasm', () => {
  const scriptAlone = (_, response) =>
    response.setHeader('content-type', 'text/javascript').end(readFileSync(join(PACKAGE, 'index.js')));
  const inPage = usePages({
    mounts: { '/copy': PACKAGE, '/node_modules/onnxruntime-web': PACKAGE },
    routes: {
      '/node_modules/.vite/deps/chunk.js': scriptAlone,
      '/bundle/main.js': scriptAlone,
      '/stalled.wasm': () => {},
      '/app/weft-relaxed.wasm': (_, response) => response.writeHead(200, { 'content-type': 'text/html' }).end('<p>'),
    },
  });
  /** What is fetched, and what is warned of, to run two models under these flags. */
  const loadWith = (flags) =>
    inPage(async (flags) => {
      const [files, lines] = [helpers.watchLoading(), helpers.watchConsole()];
      const { binary, blob, ...rest } = flags;
      if (binary) ort.env.wasm.wasmBinary = (await helpers.bytesOf(binary)).buffer;
      if (blob) ort.env.wasm.wasmPaths = { wasm: URL.createObjectURL(await (await fetch(blob)).blob()) };
      Object.assign(ort.env.wasm, rest);
      files.length = 0;
      return { sums: await Promise.all([helpers.works(), helpers.works()]), files, warnings: lines.length };
    }, flags);
  const INCUMBENT = '/peer/ort-wasm-simd-threaded.wasm';

  const CASES = [
    ['one build is fetched, once', {}, [RELAXED], 0],
    ['simd: "relaxed" picks that build', { simd: 'relaxed' }, [RELAXED], 0],
    ['simd: "fixed" picks the plain build', { simd: 'fixed' }, ['/pkg/weft-simd.base.wasm'], 0],
    ['so does simd: false', { simd: false }, ['/pkg/weft-simd.base.wasm'], 0],
    ['wasmPaths may be a folder', { wasmPaths: '/copy/' }, ['/copy/weft-relaxed.base.wasm'], 0],
    ['or name the file', { wasmPaths: { wasm: '/copy/weft-simd.wasm' } }, ['/copy/weft-simd.wasm'], 0],
    ['wasmBinary needs no fetch', { binary: '/pkg/weft-relaxed.wasm' }, [], 0],
    [
      'a folder without our file is passed over',
      { wasmPaths: '/peer/' },
      ['/peer/weft-relaxed.base.wasm', '/peer/weft-relaxed.wasm', RELAXED],
      1,
    ],
    [
      'also when a page comes in its place',
      { wasmPaths: '/app/' },
      ['/app/weft-relaxed.base.wasm', '/app/weft-relaxed.wasm', RELAXED],
      1,
    ],
    ["onnxruntime-web's file is never fetched", { wasmPaths: { wasm: INCUMBENT, mjs: '/a.mjs' } }, [RELAXED], 0],
    ['nor is its folder tried', { wasmPaths: '/npm/onnxruntime-web@1.31.1/dist/' }, [RELAXED], 0],
    ['its binary is passed over in wasmBinary', { binary: INCUMBENT }, [RELAXED], 1],
    ['and behind a blob URL', { blob: INCUMBENT }, [RELAXED], 1],
  ];
  for (const [name, flags, files, warnings] of CASES) {
    test(name, async () => assert.deepEqual(await loadWith(flags), { sums: [SUM, SUM], files, warnings }));
  }

  test('a browser without relaxed SIMD gets the plain build, unless the other is insisted on', async () => {
    const [refusal, sum, files] = await inPage(async () => {
      const { validate } = WebAssembly;
      WebAssembly.validate = (bytes) => validate(bytes) && !bytes.join().includes('253,128,2');
      const files = helpers.watchLoading();
      ort.env.wasm.simd = 'relaxed';
      const refusal = await helpers.failure(helpers.works());
      ort.env.wasm.simd = true;
      return [refusal, await helpers.works(), files];
    });
    assert.match(refusal, /no relaxed SIMD/);
    assert.deepEqual([sum, files], [SUM, ['/pkg/weft-simd.base.wasm']]);
  });

  test('a start that fails or times out says why, and can be retried', async () => {
    const [missing, late, sum] = await inPage(async () => {
      ort.env.wasm.wasmPaths = { wasm: '/absent.wasm' };
      const missing = await helpers.failure(helpers.works());
      Object.assign(ort.env.wasm, { wasmPaths: { wasm: '/stalled.wasm' }, initTimeout: 50 });
      const late = await helpers.failure(helpers.works());
      Object.assign(ort.env.wasm, { wasmPaths: undefined, initTimeout: 0 });
      return [missing, late, await helpers.works()];
    });
    assert.match(missing, /absent\.wasm": status 404/);
    assert.match(late, /initTimeout, 50 ms/);
    assert.deepEqual(sum, SUM);
  });

  test("a script in the cache of Vite's dev server finds the installed package's files", async () => {
    const [sum, ...files] = await inPage(async () => {
      globalThis.ort = await import('/node_modules/.vite/deps/chunk.js?v=1');
      ort.env.wasm.proxy = true;
      const files = helpers.watchLoading();
      return [await helpers.works(), ...files.slice(-2)];
    });
    const folder = '/node_modules/onnxruntime-web';
    assert.deepEqual([sum, ...files], [SUM, `${folder}/weft-relaxed.base.wasm`, `${folder}/worker.js`]);
  });

  test('a script that was moved without its wasm says what to do', async () => {
    const message = await inPage(async () => {
      globalThis.ort = await import('/bundle/main.js');
      return helpers.failure(helpers.works());
    });
    assert.match(message, /bundle\/weft-relaxed\.base\.wasm": status 404.*env\.wasm\.wasmPaths/);
  });

  test('the model downloads while the wasm does', async () => {
    const asked = await inPage(() => {
      const asked = [];
      globalThis.fetch = (url) => (asked.push(String(url).split('/').pop()), new Promise(() => {}));
      helpers.load('affine');
      return helpers.sleep(0).then(() => asked.sort());
    });
    assert.deepEqual(asked, ['affine.onnx', 'weft-relaxed.base.wasm']);
  });

  test('a trap loses one session, and later ones start on a new instance', async () => {
    const seen = await inPage(async () => {
      let instances = 0;
      WebAssembly.instantiate = new Proxy(WebAssembly.instantiate, {
        apply: (real, _, args) => (instances++, real(...args)),
      });
      const [victim, bystander] = [await helpers.load('affine'), await helpers.load('affine')];
      // Stands in for a bug: the core is stopped half-way through reading a feed.
      const feeds = helpers.row();
      Object.defineProperty(feeds.x.data, 'length', {
        get: () => {
          throw new WebAssembly.RuntimeError('unreachable');
        },
      });
      const messages = [await helpers.failure(victim.run(feeds)), await helpers.failure(victim.run(helpers.row()))];
      await victim.release();
      const sums = [[...(await bystander.run(helpers.row())).sum.data], await helpers.works(), await helpers.works()];
      return { messages, sums, instances };
    });
    assert.match(seen.messages.join('\n'), /hit a bug \(unreachable\).*\n.*create it again/);
    assert.deepEqual([seen.sums, seen.instances], [[SUM, SUM, SUM], 2]);
  });
});
