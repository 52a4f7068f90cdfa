// What the test suites share. `NAME.test.js` runs in `npm test`; `NAME.full.js` only in `npm run test:full`.
import { after, before } from 'node:test';

import { startSite } from '../../scripts/lib/site.js';

export { launch } from '../../scripts/lib/browser.js';
export { CACHE, inCache, inRoot, ROOT } from '../../scripts/lib/paths.js';
export { capture, run } from '../../scripts/lib/process.js';
export { ISOLATION, serve } from '../../scripts/lib/server.js';
export { cacheUrl, ENTRY, PACKAGE, PEER_ENTRY } from '../../scripts/lib/site.js';
export { hubFile } from '../../scripts/setup/hub.js';
export { generated, python } from '../../scripts/setup/python.js';
export { lacksWebnn } from '../../scripts/setup/webnn.js';

/** True in `npm run test:full`, where a randomised test should try more inputs. */
export const isFull = process.env.WEFT_FULL === '1';

/** A site (see scripts/lib/site.js) that lasts for the enclosing suite or file. */
export function useSite(options) {
  let starting;
  const site = {
    // Node 20 does not wait for one `before` hook of a file to finish before it starts the next.
    open: async (pageOptions) => (await start()).open(pageOptions),
  };
  const start = () => (starting ??= startSite(options).then((started) => Object.assign(site, started)));
  before(start);
  after(() => site.close?.());
  return site;
}
