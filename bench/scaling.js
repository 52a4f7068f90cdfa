// How time and memory grow at ten times the batch, the sequence length and the image's area.
import { prepare } from '../tests/models/catalog.js';
import { ENTRIES } from './harness.js';
import { figure, printTable, times } from './tables.js';

/** @typedef {Record<string, number[]>} Shapes */

/** @type {(...dims: number[]) => Shapes} */
const sentences = (...dims) => ({ input_ids: dims, attention_mask: dims, token_type_ids: dims });

/** @type {[model: string, ...sizes: Shapes[]][]} */
const PAIRS = [
  ['minilm', sentences(1, 48), sentences(10, 48)],
  ['minilm', sentences(1, 48), sentences(1, 480)],
  ['resnet-50', { pixels: [1, 3, 224, 224] }, { pixels: [10, 3, 224, 224] }],
  ['pp-ocr-detection', { x: [1, 3, 320, 320] }, { x: [1, 3, 640, 1600] }],
];

/**
 * @param {import('./harness.js').Bench} bench
 * @param {string} url
 * @param {Shapes} shapes
 */
async function measure({ open, race }, url, shapes) {
  const tabs = await Promise.all(ENTRIES.map(open));
  const bytes = await Promise.all(tabs.map((tab) => tab.call('prepareSized', url, shapes)));
  const ms = await race(tabs);
  for (const tab of tabs) await tab.close();
  return { bytes, ms };
}

/** @param {import('./harness.js').Bench} bench */
export async function scaling(bench) {
  const rows = [];
  for (const [name, ...sizes] of PAIRS) {
    const { url } = await prepare(name);
    const [small, large] = [await measure(bench, url, sizes[0]), await measure(bench, url, sizes[1])];
    /** @type {(side: number) => string} */
    const megabytes = (side) => [small, large].map(({ bytes }) => figure(bytes[side] / 1e6)).join(' → ');
    rows.push({
      Model: name,
      Input: sizes.map((shapes) => Object.values(shapes)[0].join('×')).join(' → '),
      'Weft ms': [small, large].map(({ ms }) => figure(ms[0])).join(' → '),
      Growth: times(large.ms[0] / small.ms[0]),
      'Speed-up': [small, large].map(({ ms }) => times(ms[1] / ms[0])).join(' → '),
      'Weft MB': megabytes(0),
      'Peer MB': megabytes(1),
    });
  }
  printTable('Ten times the input', rows);
}
