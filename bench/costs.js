// What a page pays besides run time: bytes, memory, image conversion, stalls, and loading a large graph.
import { statSync } from 'node:fs';
import { gzipSync } from 'node:zlib';

import { inRoot } from '../scripts/lib/paths.js';
import { cacheUrl } from '../scripts/lib/site.js';
import { generated } from '../scripts/setup/python.js';
import { prepare } from '../tests/models/catalog.js';
import { ENTRIES } from './harness.js';
import { figure, percent, printTable, times } from './tables.js';

/** @typedef {import('./harness.js').Bench} Bench */

const RUNTIMES = ['Weft', 'Peer'];
const MEMORY_ROUNDS = 50;
const NODE_COUNTS = [5_000, 50_000];

/** @param {number} bytes */
const megabytes = (bytes) => figure(bytes / 1e6);

/** @param {Record<string, string>[]} pair */
const labelled = (pair) => pair.map((row, index) => ({ Runtime: RUNTIMES[index], ...row }));

/** @param {Bench} bench */
async function size({ site, onBoth }) {
  const model = await prepare('silero-vad');
  let seen = site.requests.length;
  const rows = await onBoth(async (tab) => {
    await tab.call('firstResult', model);
    const paths = new Set(site.requests.slice(seen).filter((path) => /^\/(pkg|peer)\//.test(path)));
    const files = await Promise.all([...paths].map(async (path) => (await fetch(site.url + path)).arrayBuffer()));
    seen = site.requests.length;
    return {
      Files: String(files.length),
      KB: figure(files.reduce((sum, file) => sum + file.byteLength, 0) / 1024),
      'Gzipped KB': figure(files.reduce((sum, file) => sum + gzipSync(file).length, 0) / 1024),
    };
  });
  printTable('What a page fetches to run a model', labelled(rows));
}

/** @param {Bench} bench */
async function memory({ onBoth }) {
  const model = await prepare('minilm');
  const fileBytes = statSync(model.path).size;
  const rows = await onBoth(async (tab) => {
    const peaks = await tab.call('memoryByRound', model, MEMORY_ROUNDS);
    const peak = Math.max(...peaks);
    return {
      'Round 1 MB': megabytes(peaks[0]),
      [`Round ${MEMORY_ROUNDS} MB`]: megabytes(peak),
      'Peak / file': times(peak / fileBytes),
      'Flat from round': String(peaks.indexOf(peak) + 1),
    };
  });
  printTable(`Wasm memory over rounds of create, run and release: MiniLM, ${megabytes(fileBytes)} MB`, labelled(rows));
}

/** @param {Bench} bench */
async function image({ open, race }) {
  const tabs = await Promise.all(ENTRIES.map(open));
  for (const tab of tabs) await tab.call('prepareImage', 1920, 1080);
  const [ours, peer] = await race(tabs);
  for (const tab of tabs) await tab.close();
  const row = { Source: '1920×1080 ImageData', 'Weft ms': figure(ours), 'Peer ms': figure(peer) };
  printTable('Tensor.fromImage', [{ ...row, 'Speed-up': times(peer / ours) }]);
}

/** @param {Bench} bench */
async function stall({ onBoth }) {
  const model = await prepare('whisper-encoder');
  const rows = [];
  for (const proxy of [true, false]) {
    const pair = await onBoth(async (tab) => {
      const { runMs, stallMs } = await tab.call('longestStall', model, proxy);
      return {
        proxy: String(proxy),
        'Run ms': figure(runMs),
        'Stall ms': figure(stallMs),
        Share: percent(stallMs / runMs),
      };
    });
    rows.push(...labelled(pair));
  }
  printTable('Longest main-thread stall during a Whisper encoder run (timers tick every 4 ms at best)', rows);
}

/** @param {Bench} bench */
async function graphs({ onBoth }) {
  const warmUp = 50;
  const folder = await generated(
    'deep-graphs',
    inRoot('bench', 'deep_graph.py'),
    ...[warmUp, ...NODE_COUNTS].map(String),
  );
  /** @param {number} count */
  const urlOf = (count) => `${cacheUrl(folder)}/${count}.onnx`;
  const rows = [];
  for (const count of NODE_COUNTS) {
    const pair = await onBoth(async (tab) => {
      const { createMs, runMs, bytes } = await tab.call('loadGraph', urlOf(warmUp), urlOf(count));
      return {
        Nodes: figure(count),
        'Create ms': figure(createMs),
        'First run ms': figure(runMs),
        'µs a node': figure((1000 * (createMs + runMs)) / count),
        'Wasm memory MB': megabytes(bytes),
      };
    });
    rows.push(...labelled(pair));
  }
  printTable('Loading a large graph', rows);
}

export const COSTS = { size, memory, image, stall, graphs };
