// Real models on WebGPU or WebNN, beside the peer on the same device: time, dispatches, readbacks and the host's share.
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';

import { launch } from '../scripts/lib/browser.js';
import { CACHE, inRoot } from '../scripts/lib/paths.js';
import { say } from '../scripts/lib/process.js';
import { serve } from '../scripts/lib/server.js';
import { PACKAGE } from '../scripts/lib/site.js';
import { MODELS, prepare } from '../tests/models/catalog.js';
import { startProcess } from './device-host.js';
import { figure, median, printTable, times } from './tables.js';

export const PEER = inRoot('node_modules', 'onnxruntime-web', 'dist');

/**
 * @typedef {import('./device-host.js').InPage} InPage
 * @typedef {import('./device-host.js').Call} Call
 * @typedef {import('./device-host.js').Tab} Tab
 * @typedef {{ entries: string[], open: () => Promise<Tab>, close: () => unknown }} Host
 * @typedef {{ provider: string, rounds: number, node?: boolean, headed?: boolean }} Options
 */

/**
 * @param {string} url
 * @param {Options} options
 * @returns {Promise<Host>}
 */
async function inBrowser(url, { provider, headed }) {
  const browser = await launch(provider === 'webnn' ? 'webnn' : 'chromium', { headless: !headed });
  async function open() {
    const page = await browser.newPage();
    await page.goto(`${url}/bench/device-page.js`);
    /** @type {(name: string, ...args: unknown[]) => Promise<unknown>} */
    const call = (name, ...args) =>
      page.evaluate(async (name, args) => (await import(location.href))[name](...args), name, args);
    return { call: /** @type {Call} */ (call), close: () => page.close() };
  }
  return { entries: ['/pkg/index.js', '/peer/ort.webgpu.min.mjs'], open, close: () => browser.close() };
}

/** @returns {Host} */
function inNode() {
  const entries = [join(PACKAGE, 'index.js'), join(PEER, 'ort.webgpu.min.mjs')].map((path) => pathToFileURL(path).href);
  return { entries, open: () => startProcess(), close() {} };
}

/**
 * @param {Host} host
 * @param {import('./page.js').Model} model
 * @param {Options} options
 */
async function race(host, model, { provider, rounds }) {
  const tabs = await Promise.all(host.entries.map(host.open));
  try {
    const sides = [];
    for (const [index, tab] of tabs.entries()) {
      const adapter = await tab.call('load', host.entries[index]);
      const fault = await tab.call('start', model, provider).catch(String);
      sides.push({ tab, adapter, fault, rounds: /** @type {Awaited<ReturnType<InPage['repeat']>>[]} */ ([]) });
    }
    if (sides[0].fault) throw new Error(sides[0].fault);
    // They alternate, so that a busy spell slows both.
    for (let round = 0; round < rounds; round++) {
      for (const side of sides.filter(({ fault }) => !fault)) side.rounds.push(await side.tab.call('repeat', 500));
    }
    return sides;
  } finally {
    await Promise.all(tabs.map((tab) => tab.close()));
  }
}

/**
 * @param {string[]} filters Parts of the models' names; none for all.
 * @param {Options} options
 */
export async function benchDevice(filters, options) {
  const isChosen = (/** @type {string} */ name) => filters.some((part) => part === 'models' || name.includes(part));
  const names = Object.keys(MODELS).filter((name) => filters.length === 0 || isChosen(name));
  if (names.length === 0) throw new Error(`${filters} matches none of: ${Object.keys(MODELS).join(', ')}.`);
  const mounts = {
    '/pkg': PACKAGE,
    '/peer': PEER,
    '/tests': inRoot('tests'),
    '/bench': inRoot('bench'),
    '/cache': CACHE,
  };
  const server = await serve({ mounts });
  const host = options.node ? inNode() : await inBrowser(server.url, options);
  try {
    const [rows, notes] = [/** @type {Record<string, string>[]} */ ([]), new Set()];
    for (const name of names) {
      const { url, runs, tolerance } = await prepare(name);
      say(`Timing ${name}`);
      const model = { url: server.url + url, runs: runs.map((run) => server.url + run), tolerance };
      const sides = await race(host, model, options);
      /** @type {(field: 'ms' | 'hostMs' | 'dispatches' | 'readbacks') => number[]} */
      const both = (field) => sides.map(({ rounds }) => median(rounds.map((round) => round[field])));
      /** @type {(field: Parameters<typeof both>[0], show: (value: number) => string) => string} */
      const cell = (field, show) =>
        both(field)
          .map((value) => (value === undefined ? 'n/a' : show(value)))
          .join(' / ');
      const whole = (/** @type {number} */ value) => value.toFixed(0);
      rows.push({
        Model: name,
        ms: cell('ms', figure),
        'Speed-up': sides[1].fault ? 'n/a' : times(both('ms')[1] / both('ms')[0]),
        Dispatches: cell('dispatches', whole),
        Readbacks: cell('readbacks', whole),
        'Host ms': cell('hostMs', figure),
      });
      notes.add(options.provider === 'webgpu' ? sides[0].adapter.description : 'WebNN does not name its hardware.');
      if (sides[1].fault) notes.add(`The peer fails ${name}: ${sides[1].fault}`);
    }
    printTable(`Models on ${options.provider}, for one warm run: Weft / onnxruntime-web`, rows);
    console.log([...notes].join('\n'));
  } finally {
    server.close();
    await host.close();
  }
}
