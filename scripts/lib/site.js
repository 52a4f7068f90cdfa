// A server and a browser together, with pages that have Weft or onnxruntime-web loaded as the global `ort`.
import { relative, resolve } from 'node:path';

import { launch } from './browser.js';
import { CACHE, inRoot } from './paths.js';
import { serve } from './server.js';

const chosen = process.env.WEFT_PACKAGE;

/** The build to test or time. */
export const PACKAGE = chosen && chosen !== 'peer' ? resolve(chosen) : inRoot('pkg');

export const PEER_ENTRY = '/peer/ort.wasm.min.mjs';

/** `WEFT_PACKAGE=peer` puts onnxruntime-web in Weft's place, which shows whether a test asks something fair. */
export const ENTRY = chosen === 'peer' ? PEER_ENTRY : '/pkg/index.js';

const PAGE_PATIENCE_MS = 120_000;
const BLANK_PAGE = '<!doctype html><meta charset="utf-8"><link rel="icon" href="data:,">';

/**
 * Where a site serves a file of the cache.
 * @param {string} path
 */
export const cacheUrl = (path) => `/cache/${relative(CACHE, path)}`;

/** @param {import('./server.js').ServerOptions & { browser?: import('./browser.js').Name }} [options] */
export async function startSite({ browser: name, mounts, routes, headers } = {}) {
  const browser = await launch(name);
  const server = await serve({
    mounts: {
      '/pkg': PACKAGE,
      '/peer': inRoot('node_modules', 'onnxruntime-web', 'dist'),
      '/tests': inRoot('tests'),
      '/cache': CACHE,
      ...mounts,
    },
    routes: {
      '/blank': (_, response) => response.writeHead(200, { 'content-type': 'text/html' }).end(BLANK_PAGE),
      ...routes,
    },
    headers,
  });

  return {
    url: server.url,
    requests: server.requests,
    browser,

    /**
     * A new blank page that has imported `entry`, unless that is null. `simd: 'fixed'` picks the plain-SIMD build.
     * @param {{ entry?: string | null, simd?: 'fixed' | 'relaxed' }} [options]
     */
    async open({ entry = ENTRY, simd } = {}) {
      const page = await browser.newPage();
      page.setDefaultTimeout(PAGE_PATIENCE_MS);
      await page.goto(`${server.url}/blank`);
      if (entry === null) return page;
      await page.evaluate(
        async (entry, simd) => {
          const ort = await import(entry);
          if (simd) ort.env.wasm.simd = simd;
          Object.assign(globalThis, { ort });
        },
        server.url + entry,
        simd,
      );
      return page;
    },

    async close() {
      server.close();
      await browser.close();
    },
  };
}
