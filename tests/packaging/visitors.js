// Browsers that call one of a page's global functions, each time in a newly loaded page.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';

import { setUpPrograms } from '../../scripts/setup/programs.js';
import { launch, serve } from '../support/index.js';

async function chromium() {
  const browser = await launch('chromium');
  return {
    async visit(url, way, options) {
      const page = await browser.newPage();
      try {
        await page.goto(url, { timeout: 0 });
        return await page.evaluate((way, options) => globalThis[way](options), way, options);
      } finally {
        await page.close();
      }
    },
    close: () => browser.close(),
  };
}

/**
 * Under WebDriver, Firefox now and then deadlocks when any worker starts another. So this one is not driven: a page
 * finds its errand in its URL (see app/errand.js), and the answer to its report is where to go next.
 */
async function firefox() {
  const [program] = await setUpPrograms('firefox');
  const profile = mkdtempSync(join(tmpdir(), 'weft-firefox-'));
  let [onReport, waiting, browser] = [];
  const office = await serve({
    headers: { 'access-control-allow-origin': '*' },
    routes: { '/report': async (request, response) => ((waiting = response), onReport(await json(request))) },
  });
  return {
    async visit(url, way, options) {
      const errand = JSON.stringify({ way, options, reportTo: `${office.url}/report` });
      const address = `${url}?${new URLSearchParams({ errand })}`;
      const report = new Promise((resolve) => (onReport = resolve));
      waiting?.end(address);
      browser ??= spawn(program, ['--headless', '--no-remote', '--profile', profile, address], { stdio: 'ignore' });
      return report;
    },
    async close() {
      office.close();
      if (browser?.kill()) await once(browser, 'exit');
      rmSync(profile, { recursive: true, force: true, maxRetries: 10 });
    },
  };
}

export const VISITORS = { chromium, firefox };
