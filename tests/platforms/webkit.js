// WebKitGTK on a virtual display. Puppeteer cannot drive it, so this speaks the little of WebDriver that is needed.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';

import { lacksPrograms, setUpPrograms } from '../../scripts/setup/programs.js';
import { serve } from '../support/index.js';

export const lacksWebkit =
  process.platform === 'linux' ? lacksPrograms('webkitdriver', 'xvfb') : 'WebKitGTK needs Linux';

const PATIENCE_MS = 600_000;

/** Opens `url` for the length of the test `t`, and gives a function like Puppeteer's `evaluate`. */
export async function openInWebkit(t, url, env) {
  const [driverPath, xvfbPath] = await setUpPrograms('webkitdriver', 'xvfb');
  const cleanUps = [];
  t.after(async () => {
    for (const cleanUp of cleanUps.reverse()) await cleanUp();
  });

  const xvfb = spawn(xvfbPath, ['-displayfd', '1', '-nolisten', 'tcp'], { stdio: ['ignore', 'pipe', 'ignore'] });
  cleanUps.push(() => xvfb.kill());
  const DISPLAY = `:${parseInt(await once(xvfb.stdout, 'data'))}`;

  // The driver cannot choose a free port itself.
  const spare = await serve();
  spare.close();
  const options = { env: { ...process.env, DISPLAY, ...env }, stdio: 'ignore' };
  const driver = spawn(driverPath, [`--port=${new URL(spare.url).port}`], options);
  cleanUps.push(() => driver.kill());

  async function send(method, path, body) {
    const response = await fetch(spare.url + path, { method, body: JSON.stringify(body) });
    const { value } = await response.json();
    if (!response.ok) throw new Error(`WebKit: ${value.error}: ${value.message}`);
    return value;
  }
  while (!(await send('GET', '/status').catch(() => false))) {
    if (driver.exitCode !== null) throw new Error(`${driverPath} ended with ${driver.exitCode}`);
    await sleep(100);
  }
  const capabilities = { alwaysMatch: { timeouts: { script: PATIENCE_MS } } };
  const session = `/session/${(await send('POST', '/session', { capabilities })).sessionId}`;
  cleanUps.push(() => send('DELETE', session).catch(() => {}));
  await send('POST', `${session}/url`, { url });
  return (work, ...args) => send('POST', `${session}/execute/sync`, { script: `return (${work})(...arguments)`, args });
}
