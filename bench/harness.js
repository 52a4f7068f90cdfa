// One browser in which Weft and onnxruntime-web take turns.
import { inRoot } from '../scripts/lib/paths.js';
import { ISOLATION } from '../scripts/lib/server.js';
import { ENTRY, PEER_ENTRY, startSite } from '../scripts/lib/site.js';
import { median } from './tables.js';

/**
 * @typedef {typeof import('./page.js')} InPage
 * @typedef {Awaited<ReturnType<typeof startBench>>} Bench
 * @typedef {<N extends keyof InPage>(name: N, ...args: Parameters<InPage[N]>) => Promise<Result<N>>} Call
 * @typedef {{ call: Call, importMs: number, close: () => Promise<void> }} Tab
 */

/**
 * @template {keyof InPage} N
 * @typedef {Awaited<ReturnType<InPage[N]>>} Result
 */

/** Weft, then the peer: the order of every pair. */
export const ENTRIES = [ENTRY, PEER_ENTRY];

/** @param {{ browser: 'chromium' | 'firefox', rounds: number, threads: number }} options */
export async function startBench({ browser, rounds, threads }) {
  const site = await startSite({ browser, mounts: { '/bench': inRoot('bench') }, headers: ISOLATION });

  /**
   * A page that shares no cache, compiled code or memory with any other.
   * @param {string} entry
   * @returns {Promise<Tab>}
   */
  async function open(entry) {
    const context = await site.browser.createBrowserContext();
    const page = await context.newPage();
    await page.goto(`${site.url}/blank`);
    /** @type {Call} */
    const call = (name, ...args) =>
      page.evaluate(async (url, name, args) => (await import(url))[name](...args), '/bench/page.js', name, args);
    return { call, importMs: await call('load', entry, threads), close: () => context.close() };
  }

  return {
    site,
    open,
    browser,
    threads,

    /**
     * Measures Weft and then the peer, each in a new page.
     * @template T
     * @param {(tab: Tab) => Promise<T>} measure
     * @returns {Promise<T[]>}
     */
    async onBoth(measure) {
      const results = [];
      for (const entry of ENTRIES) {
        const tab = await open(entry);
        results.push(await measure(tab));
        await tab.close();
      }
      return results;
    },

    /**
     * The median time of each page's subject. They alternate, so that a busy spell on the machine slows both.
     * @param {Tab[]} tabs
     * @returns {Promise<number[]>}
     */
    async race(tabs) {
      const times = tabs.map(() => /** @type {number[]} */ ([]));
      for (const tab of tabs) await tab.call('repeat', 1000);
      for (let round = 0; round < rounds; round++) {
        for (const [index, tab] of tabs.entries()) times[index].push(await tab.call('repeat', 300));
      }
      return times.map(median);
    },
  };
}
