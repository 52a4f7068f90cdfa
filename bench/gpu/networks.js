// Well-known architectures with seeded weights, spelled as their usual exporters spell them.
import { Draft } from './draft.js';
import { conv, fourBit, linear } from './layers.js';

/** @typedef {import('./draft.js').Float} Float */

/** @type {(d: Draft, x: string, width: number) => ReturnType<Draft['finish']>} */
const classify = (d, x, width) =>
  d.finish(linear(d, d.op('Flatten', [d.op('GlobalAveragePool', [x])]), width, 1000), 2);

export function resnet50() {
  const d = new Draft();
  const relu = (/** @type {string} */ x) => d.op('Relu', [x]);
  let x = relu(conv(d, d.input('x', d.noise([1, 3, 224, 224])), 3, 64, { side: 7, stride: 2 }));
  x = d.op('MaxPool', [x], { kernel_shape: [3, 3], strides: [2, 2], pads: [1, 1, 1, 1] });
  let channels = 64;
  for (const [stage, blocks] of [3, 4, 6, 3].entries()) {
    for (let block = 0; block < blocks; block++) {
      const [narrow, stride] = [64 << stage, stage > 0 && block === 0 ? 2 : 1];
      const inner = relu(conv(d, relu(conv(d, x, channels, narrow)), narrow, narrow, { side: 3, stride }));
      const shortcut = block === 0 ? conv(d, x, channels, 4 * narrow, { stride }) : x;
      [x, channels] = [relu(d.op('Add', [conv(d, inner, narrow, 4 * narrow), shortcut])), 4 * narrow];
    }
  }
  return classify(d, x, channels);
}

export function mobilenetV2() {
  const d = new Draft();
  const limits = [0, 6].map((limit) => d.weight(d.noise([], 0, limit)));
  /** @type {(x: string, channels: number, features: number, options?: Parameters<typeof conv>[4]) => string} */
  const layer = (x, channels, features, options) =>
    d.op('Clip', [conv(d, x, channels, features, { gain: 1.4, ...options }), ...limits]);
  let [x, channels] = [layer(d.input('x', d.noise([1, 3, 224, 224])), 3, 32, { side: 3, stride: 2 }), 32];
  const stages = [
    [1, 16, 1, 1],
    [6, 24, 2, 2],
    [6, 32, 3, 2],
    [6, 64, 4, 2],
    [6, 96, 3, 1],
    [6, 160, 3, 2],
    [6, 320, 1, 1],
  ];
  for (const [expansion, features, blocks, firstStride] of stages) {
    for (let block = 0; block < blocks; block++) {
      const wide = channels * expansion;
      const expanded = expansion > 1 ? layer(x, channels, wide) : x;
      const y = conv(
        d,
        layer(expanded, wide, wide, { side: 3, stride: block ? 1 : firstStride, group: wide }),
        wide,
        features,
      );
      [x, channels] = [block ? d.op('Add', [x, y]) : y, features];
    }
  }
  return classify(d, layer(x, channels, 1280), 1280);
}

/**
 * A transformer's encoder, from its embeddings on.
 * @param {{ tokens: number, width: number, layers: number, float?: Float, dense?: typeof linear }} sizes
 */
export function encoder({ tokens, width, layers, float, dense = linear }) {
  const [d, heads] = [new Draft(float), 12];
  const scalar = (/** @type {number} */ value) => d.weight(d.noise([], 0, value));
  /** @type {(a: string, b: string) => string} */
  const addAndNorm = (a, b) =>
    d.op('LayerNormalization', [
      d.op('Add', [a, b]),
      d.weight(d.noise([width], 0.1, 1)),
      d.weight(d.noise([width], 0.1)),
    ]);
  let x = d.input('x', d.noise([1, tokens, width]));
  for (let layer = 0; layer < layers; layer++) {
    const [q, k, v] = [
      [0, 2, 1, 3],
      [0, 2, 3, 1],
      [0, 2, 1, 3],
    ].map((perm) =>
      d.op('Transpose', [d.op('Reshape', [dense(d, x, width, width), d.longs([0, 0, heads, -1])])], { perm }),
    );
    const scores = d.op('Div', [d.op('MatMul', [q, k]), scalar(Math.sqrt(width / heads))]);
    const mixed = d.op('Transpose', [d.op('MatMul', [d.op('Softmax', [scores]), v])], { perm: [0, 2, 1, 3] });
    x = addAndNorm(x, dense(d, d.op('Reshape', [mixed, d.longs([0, 0, -1])]), width, width));
    const wide = dense(d, x, width, 4 * width);
    const gate = d.op('Add', [d.op('Erf', [d.op('Div', [wide, scalar(Math.SQRT2)])]), scalar(1)]);
    x = addAndNorm(x, dense(d, d.op('Mul', [d.op('Mul', [wide, gate]), scalar(0.5)]), 4 * width, width));
  }
  return d.finish(x, 3);
}

export const DECODER = { layers: 16, width: 1024, heads: 16, kvHeads: 4, head: 64, hidden: 3072, words: 32000 };

/**
 * A four-bit Llama, by default of 220 million weights, which gives the logits of its last token.
 * @param {Float} float
 */
export function decoder(float, { layers, width, heads, kvHeads, head, hidden, words } = DECODER) {
  const d = new Draft(float);
  const dense = (/** @type {string} */ x, depth = width, features = width) => fourBit(d, x, depth, features, 4);
  /** @type {(name: string, length: string) => string} */
  const tokens = (name, length) =>
    d.input(name, { type: 'int64', data: new BigInt64Array(), dims: [1, 0] }, [1, length]);
  const mask = tokens('attention_mask', 'total');
  const last = d.op('Cast', [d.op('Sub', [d.op('ReduceSum', [mask, d.longs([1])]), d.longs([1])])], { to: 6 });
  const total = d.op('Cast', [d.op('Gather', [d.op('Shape', [mask]), d.longs([1], [])])], { to: 6 });
  const turns = [0, 1].map(() => d.weight(d.noise([4096, head / 2], 0.7)));
  const gain = () => d.weight(d.noise([width], 0.1, 1));
  let x = d.op('Gather', [d.weight(d.noise([words, width])), tokens('input_ids', 'new')]);
  let normed = d.op('SimplifiedLayerNormalization', [x, gain()], { epsilon: 1e-5 });
  /** @param {string} change */
  function add(change) {
    const names = [undefined, '', '', undefined];
    [normed, , , x] = d.node(
      'com.microsoft.SkipSimplifiedLayerNormalization',
      [x, change, gain()],
      { epsilon: 1e-5 },
      names,
    );
  }
  for (let layer = 0; layer < layers; layer++) {
    const names = [`key.${layer}`, `value.${layer}`];
    const past = names.map((name) =>
      d.input(`past.${name}`, d.noise([1, kvHeads, 0, head]), [1, kvHeads, 'seen', head]),
    );
    const present = names.map((name) => `present.${name}`);
    d.graph.outputs.push(...present.map((name) => ({ name, type: float, shape: [1, kvHeads, 'total', head] })));
    const inputs = [dense(normed, width, (heads + 2 * kvHeads) * head), '', '', ...past, last, total, ...turns];
    const attributes = { num_heads: heads, kv_num_heads: kvHeads, do_rotary: 1 };
    add(dense(d.node('com.microsoft.GroupQueryAttention', inputs, attributes, [undefined, ...present])[0]));
    const gate = dense(normed, width, hidden);
    add(dense(d.op('Mul', [d.op('Mul', [gate, d.op('Sigmoid', [gate])]), dense(normed, width, hidden)]), hidden));
  }
  const final = d.op('Slice', [normed, d.longs([-1]), d.longs([2 ** 31]), d.longs([1])]);
  return d.finish(dense(final, width, words), 3);
}
