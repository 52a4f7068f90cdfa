// One operator at a time, to find the cliff that a stranger's model would fall off.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';

import { inRoot } from '../scripts/lib/paths.js';
import { cacheUrl } from '../scripts/lib/site.js';
import { generated } from '../scripts/setup/python.js';
import { ENTRIES } from './harness.js';
import { figure, median, printTable, times } from './tables.js';

const ROUNDS = 3;
const ROUND_MS = 60;

/** @param {import('./harness.js').Bench} bench */
export async function primitives({ open }) {
  const folder = await generated('primitives', inRoot('bench', 'primitives.py'));
  /** @type {string[]} */
  const names = JSON.parse(readFileSync(join(folder, 'cases.json'), 'utf8'));
  const tabs = await Promise.all(ENTRIES.map(open));
  const results = [];
  for (const [index, name] of names.entries()) {
    const norms = [];
    for (const tab of tabs) {
      norms.push(await tab.call('prepareOperator', `${cacheUrl(folder)}/${index}.onnx`));
      await tab.call('repeat', 3 * ROUND_MS);
    }
    if (!(Math.abs(norms[0] - norms[1]) <= 1e-3 * norms[1])) throw new Error(`${name}: the norms are ${norms}.`);
    const samples = tabs.map(() => /** @type {number[]} */ ([]));
    for (let round = 0; round < ROUNDS; round++) {
      for (const [side, tab] of tabs.entries()) samples[side].push(await tab.call('repeat', ROUND_MS));
    }
    const [ours, peer] = samples.map(median);
    const steps = await tabs[0].call('profile', ROUND_MS);
    const kernels = steps.map(({ name, ms }) => `${name.replace(/.*?\((.*)\)/, '$1')} ${figure(ms)}`);
    results.push({ name, ours, peer, kernels });
  }
  for (const tab of tabs) await tab.close();
  const rows = results
    .sort((a, b) => a.peer / a.ours - b.peer / b.ours)
    .map(({ name, ours, peer, kernels }) => ({
      Operator: name,
      'Weft ms': figure(ours),
      'Peer ms': figure(peer),
      'Speed-up': times(peer / ours),
      "Weft's kernels, in ms": kernels.join(', '),
    }));
  printTable('Single operators, with their feeds and results copied', rows);
}
