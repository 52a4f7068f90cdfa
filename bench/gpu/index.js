// Generated cases on Dawn's WebGPU beside the peer's, each checked against the CPU engine. It needs no network.
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';

import { say } from '../../scripts/lib/process.js';
import { startProcess } from '../device-host.js';
import { figure, median, printTable, times } from '../tables.js';
import { CASES } from './cases.js';

/**
 * @typedef {{ weft: string, peer: string, dawn: string }} Folders
 * @typedef {{ rounds: number, profile?: boolean }} Options
 */

/** @type {(found: Float32Array, wanted: Float32Array) => number} As a share of the largest magnitude. */
function largestError(found, wanted) {
  if (found.length !== wanted.length) return Infinity;
  const error = wanted.reduce((most, value, index) => Math.max(most, Math.abs(found[index] - value)), 0);
  return error / wanted.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
}

/**
 * @param {string[]} filters Parts of the cases' names; none for all.
 * @param {Folders} folders
 * @param {Options} options
 */
export async function benchGpu(filters, folders, { rounds, profile }) {
  const names = Object.keys(CASES).filter(
    (name) => filters.length === 0 || filters.some((part) => name.includes(part)),
  );
  if (names.length === 0) throw new Error(`${filters} matches none of: ${Object.keys(CASES).join(', ')}.`);
  const entries = [
    join(folders.weft, 'index.js'),
    join(folders.peer, 'ort.webgpu.min.mjs'),
    join(folders.weft, 'index.js'),
  ];
  const tabs = await Promise.all(entries.map(() => startProcess(folders.dawn)));
  const [weft, peer, cpu] = tabs;
  try {
    const [adapter] = await Promise.all(tabs.map((tab, index) => tab.call('load', pathToFileURL(entries[index]).href)));
    const [rows, notes, ratios] = [
      /** @type {Record<string, string>[]} */ ([]),
      new Set(),
      /** @type {number[]} */ ([]),
    ];
    for (const name of names) {
      say(`Timing ${name}`);
      const wanted = cpu.call('open', name, 'wasm').then(() => cpu.call('result'));
      /** @type {(tab: typeof weft, index: number) => Promise<{ firstMs: number, error: number, ms: number[] } | undefined>} */
      const start = async (tab, index) => {
        try {
          const { firstMs, declined } = await tab.call('open', name, 'webgpu');
          declined.forEach((reason) => notes.add(`${name} runs partly on the CPU. ${reason}`));
          return { firstMs, error: largestError(await tab.call('result'), await wanted), ms: [] };
        } catch (error) {
          notes.add(`${index ? 'The peer' : 'Weft'} fails ${name}: ${error}`);
        }
      };
      const [sides] = await Promise.all([Promise.all([weft, peer].map(start)), wanted]);
      // They alternate, so that a busy spell slows both. The first round lets each tune and compile.
      for (let round = 0; round <= rounds; round++) {
        for (const [index, side] of sides.entries()) {
          const ms = side && (await tabs[index].call('time', round ? 150 : 1500));
          if (round && ms) side.ms.push(ms);
        }
      }
      const [ours, theirs] = sides;
      // Tuning may have changed the kernels since the first result.
      if (ours) ours.error = Math.max(ours.error, largestError(await weft.call('result'), await wanted));
      const isRight = ours !== undefined && ours.error <= CASES[name].tolerance;
      if (!isRight) process.exitCode = 1;
      if (isRight && theirs) ratios.push(median(theirs.ms) / median(ours.ms));
      /** @param {(side: NonNullable<typeof ours>) => string} show */
      const both = (show) => sides.map((side) => (side ? show(side) : 'n/a')).join(' / ');
      rows.push({
        Case: name,
        ms: both(({ ms }) => figure(median(ms))),
        'Speed-up': isRight ? (theirs ? times(ratios[ratios.length - 1]) : 'n/a') : 'WRONG',
        'First result, ms': both(({ firstMs }) => figure(firstMs)),
        Error: both(({ error }) => error.toExponential(0)),
      });
      if (!profile || !ours) continue;
      const kernels = Object.entries(await weft.call('profile')).sort(([, a], [, b]) => b.ms - a.ms);
      notes.add(
        `${name}: ${kernels.map(([kernel, { ms, count }]) => `${kernel} ${figure(ms)} ms in ${count}`).join(', ')}`,
      );
    }
    printTable('Generated cases on WebGPU: Weft / onnxruntime-web', rows);
    const mean = Math.exp(ratios.reduce((sum, ratio) => sum + Math.log(ratio), 0) / ratios.length);
    console.log(
      `Geometric mean ${times(mean)}, lowest ${times(Math.min(...ratios))}, over ${ratios.length} of ${names.length} cases.`,
    );
    console.log([adapter.description, ...notes].join('\n'));
  } finally {
    tabs.forEach((tab) => tab.close());
  }
}
