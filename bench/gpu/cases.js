// What the GPU benchmark runs. An operator is stacked, so that its kernel outweighs the trip to the GPU and back.
import { Draft } from './draft.js';
import { conv, fourBit, int8Linear, product } from './layers.js';
import { decoder, encoder, mobilenetV2, resnet50 } from './networks.js';

/**
 * @typedef {object} Case
 * @property {() => ReturnType<Draft['finish']>} make
 * @property {number} tolerance For any element's error, as a share of the result's largest magnitude.
 * @property {number} [prompt] For a decoder: the tokens that it reads at once.
 * @property {number} [tokens] The tokens that it then takes one at a time. If there are any, the time is for one.
 */

const [FLOAT, HALF, ROUNDED] = [1e-3, 3e-2, 1e-1];

/**
 * @param {number[]} dims
 * @param {(d: Draft, x: string) => string} layer
 * @param {{ float?: import('./draft.js').Float, tolerance?: number, count?: number }} options
 * @returns {Case}
 */
function stack(dims, layer, { float, tolerance = FLOAT, count = 32 } = {}) {
  function make() {
    const d = new Draft(float);
    let x = d.input('x', d.noise(dims));
    for (let index = 0; index < count; index++) x = layer(d, x);
    return d.finish(x, dims.length);
  }
  return { make, tolerance };
}

/** @type {(fresh: number, total: number, heads: number, kvHeads: number) => Case} Causal, with heads of 64. */
function attention(fresh, total, heads, kvHeads) {
  /** @type {(d: Draft, x: string) => string} */
  function layer(d, q) {
    const [k, v] = [0, 1].map(() => d.weight(d.noise([1, fresh, kvHeads * 64])));
    const past = [0, 1].map(() => (total > fresh ? d.weight(d.noise([1, kvHeads, total - fresh, 64])) : ''));
    const lengths = [[1], []].map((dims) =>
      d.weight({ type: 'int32', data: Int32Array.of(total - dims.length), dims }),
    );
    const attributes = { num_heads: heads, kv_num_heads: kvHeads };
    const [y] = d.node(
      'com.microsoft.GroupQueryAttention',
      [q, k, v, ...past, ...lengths],
      attributes,
      Array(3).fill(undefined),
    );
    return d.op('Add', [q, y]);
  }
  return stack([1, fresh, heads * 64], layer, { count: 16 });
}

/** @type {Record<string, Case>} */
export const CASES = {
  'product-f32': stack([512, 768], (d, x) => product(d, x, 768, 768)),
  'product-f16': stack([512, 768], (d, x) => product(d, x, 768, 768), { float: 'float16', tolerance: HALF }),
  'product-skinny': stack([128, 1536], (d, x) => product(d, product(d, x, 1536, 384), 384, 1536), { count: 16 }),
  'conv-3x3': stack([1, 128, 28, 28], (d, x) => conv(d, x, 128, 128, { side: 3 })),
  'conv-3x3-large': stack([1, 256, 64, 64], (d, x) => conv(d, x, 256, 256, { side: 3 }), { count: 16 }),
  'conv-depthwise': stack([1, 144, 56, 56], (d, x) => conv(d, x, 144, 144, { side: 3, group: 144 })),
  'q4-row': stack([1, 1, 2048], (d, x) => fourBit(d, x, 2048, 2048, 0)),
  'q4-prompt': stack([1, 128, 2048], (d, x) => fourBit(d, x, 2048, 2048, 0), { count: 16 }),
  'q4-prompt-level4': stack([1, 128, 2048], (d, x) => fourBit(d, x, 2048, 2048, 4), { count: 16, tolerance: ROUNDED }),
  'attention-prompt': attention(512, 512, 8, 8),
  'attention-token': attention(1, 1900, 32, 8),
  'resnet-50': { make: resnet50, tolerance: FLOAT },
  'mobilenet-v2': { make: mobilenetV2, tolerance: FLOAT },
  minilm: { make: () => encoder({ tokens: 128, width: 384, layers: 6 }), tolerance: FLOAT },
  'minilm-int8': { make: () => encoder({ tokens: 128, width: 384, layers: 6, dense: int8Linear }), tolerance: ROUNDED },
  'vit-base-f16': { make: () => encoder({ tokens: 197, width: 768, layers: 12, float: 'float16' }), tolerance: HALF },
  'llama-q4f16-prompt': { make: () => decoder('float16'), tolerance: ROUNDED, prompt: 256 },
  'llama-q4f16-token': { make: () => decoder('float16'), tolerance: ROUNDED, prompt: 128, tokens: 32 },
  'llama-q4-token': { make: () => decoder('float32'), tolerance: ROUNDED, prompt: 128, tokens: 32 },
};
