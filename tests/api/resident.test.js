// Large results stay in wasm memory until they are read, and a KV cache grows there. No caller may be able to tell.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { describe, test } from 'node:test';

import { generated, inRoot } from '../support/index.js';
import { freshPackage, usePages } from './support.js';

const MODELS = await generated('resident', inRoot('tests', 'api', 'resident', 'fixtures.py'));
const MIB = 2 ** 20;

const range = (length, first = 0) => Array.from({ length }, (_, index) => first + index);
/** The elements of a cache with two heads of 64 that holds these tokens. */
const elementsOf = (tokens) =>
  Float32Array.from([0, 0.5].flatMap((head) => tokens.flatMap((token) => Array(64).fill(token + head))));
const START = range(40);

/** A new instance of the wasm, with a count of the bytes that have been copied into and out of its memory. */
async function start(t) {
  const ort = await freshPackage();
  ort.env.wasm.numThreads = 1;
  const load = (model, options) => ort.InferenceSession.create(join(MODELS, `${model}.onnx`), options);
  const instantiate = t.mock.method(WebAssembly, 'instantiate');
  const append = await load('append');
  const made = await instantiate.mock.calls[0].result;
  const { memory } = (made.instance ?? made).exports;
  instantiate.mock.restore();

  const copied = { bytes: 0 };
  const { set } = Uint8Array.prototype;
  Uint8Array.prototype.set = function (source, offset) {
    if (this.buffer === memory.buffer || source.buffer === memory.buffer) copied.bytes += source.byteLength;
    set.call(this, source, offset);
  };
  t.after(() => delete Uint8Array.prototype.set);

  const cacheOf = (tokens) => new ort.Tensor(elementsOf(tokens), [1, 2, tokens.length, 64]);
  const grow = async (past, token) => (await append.run({ past, new: cacheOf([token]) })).present;
  return { ort, load, append, memory, copied, cacheOf, grow, first: await grow(cacheOf(range(39)), 39) };
}

describe('nothing is copied', () => {
  test('of a cache that is fed back unread, even by a queued run', async (t) => {
    const { append, copied, cacheOf, grow, first } = await start(t);
    let cache = first;
    copied.bytes = 0;
    for (const token of range(100, 40)) cache = await grow(cache, token);
    const feeds = { past: cache, new: cacheOf([140]) };
    const runs = [1, 2].map(() => append.run(feeds, { signal: new AbortController().signal }));
    cache.dispose();
    const results = await Promise.all(runs);
    assert.equal(copied.bytes, 102 * 512);
    for (const { present } of results) assert.deepEqual(present.data, elementsOf(range(141)));
  });

  test('of a result that other sessions read or pass through', async (t) => {
    const { load, copied, first } = await start(t);
    const [negate, pass] = [await load('negate'), await load('pass')];
    copied.bytes = 0;
    let x = first;
    for (const session of [pass, negate, pass, pass, negate]) x = (await session.run({ x })).y;
    assert.equal(copied.bytes, 0);
    assert.deepEqual(x.data, elementsOf(START));
  });

  for (const op of ['GroupQueryAttention', 'Attention', 'MultiHeadAttention']) {
    for (const type of ['float32', 'float16']) {
      test(`of the cache of ${op} in ${type}, which gives what a copied one does`, async (t) => {
        const { ort, load, copied } = await start(t);
        const session = await load(`${op}-${type}`, { enableProfiling: true });
        const wave = (phase, ...dims) => {
          const values = range(dims.reduce((a, b) => a * b)).map((index) => Math.sin(phase + index * index));
          return new ort.Tensor(type, values, dims);
        };
        async function decode(handBack) {
          let [past_k, past_v, y] = [wave(1, 1, 2, 40, 64), wave(2, 1, 2, 40, 64)];
          for (const at of range(20, 40)) {
            const q = wave(at, 1, 1, op === 'MultiHeadAttention' ? 128 : 384);
            const feeds = { q, k: wave(-at, 1, 1, 128), v: wave(at / 2, 1, 1, 128), past_k, past_v };
            const lengths = { last: new ort.Tensor('int32', [at]), total: new ort.Tensor('int32', [at + 1]) };
            const results = await session.run(op === 'GroupQueryAttention' ? { ...feeds, ...lengths } : feeds);
            [past_k, past_v, y] = [handBack(results.present_k), handBack(results.present_v), results.y];
          }
          return [past_k, past_v, y];
        }
        copied.bytes = 0;
        const kept = await decode((cache) => cache);
        const crossed = copied.bytes;
        const kernels = session.endProfiling().map(({ args }) => args.kernel);
        assert.equal(kernels.filter((kernel) => kernel === 'append').length, 40);
        assert.ok(crossed < 6 * kept[0].data.byteLength, `${crossed} bytes were copied`);
        const expected = await decode(({ type, data, dims }) => new ort.Tensor(type, data, dims));
        kept.forEach(({ data }, index) => assert.deepEqual(data, expected[index].data));
      });
    }
  }
});

describe('a resident result is a value', () => {
  test('in two branches from one cache, and when an old cache is read later', async (t) => {
    const { grow, first } = await start(t);
    const [left, right] = [await grow(first, -1), await grow(first, -2)];
    let longest = left;
    for (const token of range(30)) longest = await grow(longest, token);
    assert.deepEqual((await grow(right, 7)).data, elementsOf([...START, -2, 7]));
    assert.deepEqual((await grow(left, 8)).data, elementsOf([...START, -1, 8]));
    assert.deepEqual(first.data, elementsOf(START));
    assert.deepEqual(left.data, elementsOf([...START, -1]));
    assert.deepEqual(longest.data, elementsOf([...START, -1, ...range(30)]));
  });

  test('after a write to its data or its cpuData, which no other result sees', async (t) => {
    const { grow, first } = await start(t);
    const [second, other] = [await grow(first, 40), range(41, 100)];
    first.data.set(elementsOf(range(40, 100)));
    assert.deepEqual((await grow(first, 140)).data, elementsOf(other));
    const third = await grow(second, 41);
    second.cpuData = elementsOf(other);
    assert.deepEqual((await grow(second, 141)).data, elementsOf(range(42, 100)));
    assert.deepEqual(third.data, elementsOf(range(42)));
  });

  test('after its dims are assigned or changed in place', async (t) => {
    const { load, grow, first } = await start(t);
    const [negate, second] = [await load('negate'), await grow(first, 40)];
    first.dims = [80, 64];
    const { y } = await negate.run({ x: first });
    assert.deepEqual([y.dims, y.data], [[80, 64], elementsOf(START).map((value) => -value)]);
    second.dims[2] = 40;
    await assert.rejects(grow(second, 0), /"past".*needs data of length 5120, not 5248/);
  });

  test('after release, and in another instance', async (t) => {
    const { append, grow, first } = await start(t);
    const second = await grow(first, 40);
    await append.release();
    assert.deepEqual(first.data, elementsOf(START));
    assert.deepEqual((await (await start(t)).grow(second, 41)).data, elementsOf(range(42)));
  });

  test('after a trap, in a session on the new instance', async (t) => {
    const { load, append, cacheOf, grow, first } = await start(t);
    const [second, bad] = [await grow(first, 40), cacheOf([0])];
    const trap = () => {
      throw new WebAssembly.RuntimeError('unreachable');
    };
    Object.defineProperty(bad.data, 'length', { get: trap });
    await assert.rejects(append.run({ past: second, new: bad }), /hit a bug/);
    await append.release();
    const { present } = await (await load('append')).run({ past: second, new: cacheOf([41]) });
    assert.deepEqual([first.data, present.data], [elementsOf(START), elementsOf(range(42))]);
  });

  test('whose buffer can be given away', async (t) => {
    const { grow, first } = await start(t);
    const second = await grow(first, 40);
    assert.deepEqual(structuredClone(first.data, { transfer: [first.data.buffer] }), elementsOf(START));
    await assert.rejects(grow(first, 0), /"past".*detached/);
    assert.deepEqual(second.data, elementsOf(range(41)));
  });

  test('with the members of any tensor, however it is copied, wrapped or frozen', async (t) => {
    const { ort, cacheOf, grow, first } = await start(t);
    const [next, plain] = [() => grow(first, 40), cacheOf(range(41))];
    assert.ok(first instanceof ort.Tensor && first.location === 'cpu');
    assert.deepEqual({ ...(await next()) }, { ...plain });
    assert.deepEqual(structuredClone(await next()), structuredClone(plain));
    for (const view of [Object.freeze, (tensor) => new Proxy(tensor, {}), (tensor) => tensor.reshape([41, 128])]) {
      assert.deepEqual(await view(await next()).getData(), plain.data);
    }
    first.dispose();
    assert.throws(() => first.data, /disposed/);
    await assert.rejects(next(), /disposed/);
  });

  test('that can be pinned, or written into a preallocated tensor', async (t) => {
    const { load, append, cacheOf, first } = await start(t);
    const [feeds, present] = [{ past: first, new: cacheOf([40]) }, cacheOf(range(41, 9))];
    assert.equal((await append.run(feeds, { present })).present, present);
    const pinned = (await (await load('append', { preferredOutputLocation: 'cpu-pinned' })).run(feeds)).present;
    const expected = elementsOf(range(41));
    assert.deepEqual([pinned.location, pinned.data, present.data], ['cpu-pinned', expected, expected]);
  });

  describe('in a page', () => {
    const inPage = usePages({ mounts: { '/resident': MODELS } });

    test('as the feed of a device session and of a proxy session', async () => {
      const seen = await inPage(async () => {
        const load = (options) => ort.InferenceSession.create('/resident/append.onnx', options);
        const filled = (count, value) => new ort.Tensor(new Float32Array(128 * count).fill(value), [1, 2, count, 64]);
        const [local, device] = [await load(), await load({ executionProviders: ['webgpu'] })];
        ort.env.wasm.proxy = true;
        const seen = [];
        for (const session of [device, await load()]) {
          const { present: past } = await local.run({ past: filled(40, 1), new: filled(1, 2) });
          const { present } = await session.run({ past, new: filled(1, 3) });
          seen.push([past, present].map(({ data }) => [...data.filter((_, index) => index % 64 === 0)]));
        }
        return seen;
      });
      const heads = (...last) => [0, 1].flatMap(() => [...Array(40).fill(1), ...last]);
      assert.deepEqual(seen, Array(2).fill([heads(2), heads(2, 3)]));
    });
  });
});

describe('memory', () => {
  test('stays within a budget for thousands of results, and each can still be read', async (t) => {
    const { ort, load, memory, grow, first } = await start(t);
    const [negate, caches, results] = [await load('negate'), [first], []];
    for (const token of range(50, 40)) caches.push(await grow(caches.at(-1), token));
    await grow(new ort.Tensor('float32', [], [1, 2, 0, 64]), 0);
    const before = memory.buffer.byteLength;
    for (const value of range(2000)) {
      results.push((await negate.run({ x: new ort.Tensor(new Float32Array(2 ** 14).fill(-value)) })).y);
    }
    assert.ok(memory.buffer.byteLength - before < 20 * MIB);
    assert.deepEqual(
      results.map(({ data }) => data.at(-1)),
      range(2000),
    );
    assert.deepEqual((await grow(caches[20], -1)).data, elementsOf([...range(60), -1]));
    caches.forEach(({ data }, index) => assert.deepEqual(data, elementsOf(range(40 + index))));
  });

  test('holds one cache for all the steps of a long generation', async (t) => {
    const { memory, copied, grow, first } = await start(t);
    const [caches, before] = [[first], memory.buffer.byteLength];
    copied.bytes = 0;
    for (const token of range(2000, 40)) caches.push(await grow(caches.at(-1), token));
    assert.equal(copied.bytes, 2000 * 512);
    assert.ok(memory.buffer.byteLength - before < 5 * MIB);
  });

  test('keeps no result of a released session, which would split the room for the next', async (t) => {
    const { append, copied, first } = await start(t);
    copied.bytes = 0;
    await append.release();
    assert.equal(copied.bytes, 40 * 512);
    assert.deepEqual(first.data, elementsOf(START));
  });

  test('for work is shared by sessions', async (t) => {
    const { ort, load, memory } = await start(t);
    const [twos, before] = [new Float32Array(2048).fill(2), memory.buffer.byteLength];
    const feeds = { column: new ort.Tensor(twos, [2048, 1]), row: new ort.Tensor(twos, [1, 2048]) };
    for (const session of await Promise.all(range(5).map(() => load('outer')))) {
      assert.equal((await session.run(feeds)).y.data[0], 4);
    }
    const grown = memory.buffer.byteLength - before;
    assert.ok(grown > 15 * MIB && grown < 20 * MIB, `memory grew by ${grown} bytes`);
  });
});
