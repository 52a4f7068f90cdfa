// A bad model or feed is an error that names its cause, and a real model in the same page carries on unharmed.
import assert from 'node:assert/strict';
import { before, describe, test } from 'node:test';

import { cacheUrl, generated, inRoot, useSite } from '../support/index.js';
import { prepare } from './catalog.js';

/** Defines `survives(attempt)`, which makes the attempt while MiniLM runs, and checks MiniLM then and afterwards. */
async function startBystander({ url, runs, tolerance }, brokenFolder) {
  const { compare, fetchBytes, fetchRun } = await import('/tests/models/page.js');
  const bytes = await fetchBytes(url);
  const session = await ort.InferenceSession.create(bytes);
  const { feeds, expected } = await fetchRun(runs[1]);
  const tools = {
    bytes,
    feeds,
    session,
    load: (model) => ort.InferenceSession.create(typeof model === 'string' ? new TextEncoder().encode(model) : model),
    async runBroken(name) {
      const broken = await ort.InferenceSession.create(`${brokenFolder}/${name}.onnx`);
      await broken.run({ x: new ort.Tensor('float32', [1e6, 1e6]) });
    },
  };
  globalThis.survives = async (attempt) => {
    const [during, outcome] = await Promise.allSettled([session.run(feeds), attempt(tools)]);
    if (during.status === 'rejected') throw during.reason;
    compare(during.value, expected, tolerance);
    compare(await session.run(feeds), expected, tolerance);
    const error = outcome.reason;
    const trapped = [error, error?.cause].some((fault) => fault instanceof WebAssembly.RuntimeError);
    return { isError: error instanceof Error, trapped, message: error?.message };
  };
}

const ATTEMPTS = [
  ['an empty file', /empty/, ({ load }) => load('')],
  ['a web page', /HTML/, ({ load }) => load('<!DOCTYPE html><title>Not found</title>')],
  [
    'a Git LFS pointer',
    /LFS/,
    ({ load }) => load('version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n'),
  ],
  ['half a download', /truncated/, ({ load, bytes }) => load(bytes.subarray(0, bytes.length >> 1))],
  ['two unknown operators', /Card.*Spin/s, ({ runBroken }) => runBroken('unknown-operators')],
  ['an undefined value', /nowhere/, ({ runBroken }) => runBroken('undefined-value')],
  ['a cycle', /ring/, ({ runBroken }) => runBroken('cycle')],
  ['an index out of range', /lookup/, ({ runBroken }) => runBroken('index-out-of-range')],
  ['a huge tensor', /too large/, ({ runBroken }) => runBroken('huge-tensor')],
  ['a missing feed', /attention_mask/, ({ session, feeds }) => session.run({ input_ids: feeds.input_ids })],
  [
    'a feed of the wrong type',
    /input_ids/,
    ({ session, feeds }) => session.run({ ...feeds, input_ids: new ort.Tensor('float32', [1], [1, 1]) }),
  ],
  [
    'a feed of the wrong rank',
    /input_ids/,
    ({ session, feeds }) => session.run({ ...feeds, input_ids: feeds.input_ids.reshape([feeds.input_ids.size]) }),
  ],
  [
    'feeds whose lengths disagree',
    /\/embeddings\/Add/,
    ({ session, feeds }) => session.run({ ...feeds, input_ids: new ort.Tensor('int64', [1, 2], [1, 2]) }),
  ],
  [
    'a token outside the vocabulary',
    /word_embeddings\/Gather/,
    ({ session, feeds }) => {
      const { data, dims } = feeds.input_ids;
      return session.run({ ...feeds, input_ids: new ort.Tensor('int64', data.with(3, 1n << 40n), dims) });
    },
  ],
];

describe('MiniLM keeps its results beside', () => {
  const site = useSite();
  let page;

  before(async () => {
    const broken = await generated('broken-models', inRoot('tests', 'models', 'broken.py'));
    page = await site.open();
    await page.evaluate(startBystander, await prepare('minilm'), cacheUrl(broken));
  });

  for (const [title, cause, attempt] of ATTEMPTS) {
    test(title, async () => {
      const { isError, trapped, message } = await page.evaluate(`survives(${attempt})`);
      assert.deepEqual({ isError, trapped }, { isError: true, trapped: false });
      assert.match(message, cause);
    });
  }
});
