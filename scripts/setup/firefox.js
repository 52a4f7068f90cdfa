// A Firefox with WebGPU, for machines with no GPU: Debian's is too old to have it on Linux.
import { join } from 'node:path';

import { ensureFolder } from '../lib/fresh.js';
import { inCache } from '../lib/paths.js';
import { run, say, which } from '../lib/process.js';
import { setUpVulkan } from './dawn.js';

const FIREFOX = 'firefox=157';
const SETTING = 'WEFT_WEBGPU_FIREFOX';

/** Why the tests of Firefox's WebGPU cannot run here, or false. */
export const lacksGpuFirefox =
  !process.env[SETTING] &&
  !(process.platform === 'linux' && which('micromamba')) &&
  `no Firefox with WebGPU: install micromamba on Linux, or set ${SETTING} to its path`;

async function fetchFirefox() {
  const folder = inCache('firefox');
  await ensureFolder(folder, FIREFOX, async () => {
    say(`Fetching ${FIREFOX} into ${folder}`);
    await run('micromamba', ['create', '--yes', '--quiet', '--prefix', folder, '--channel', 'conda-forge', FIREFOX]);
  });
  return join(folder, 'bin', 'firefox');
}

/** Puppeteer's options for it. */
export async function setUpGpuFirefox() {
  return {
    executablePath: process.env[SETTING] || (await fetchFirefox()),
    // The sandbox would hide a driver that is outside the system's folders.
    env: { ...process.env, ...(await setUpVulkan()), MOZ_DISABLE_GPU_SANDBOX: '1' },
    extraPrefsFirefox: { 'dom.webgpu.enabled': true, 'gfx.webgpu.ignore-blocklist': true },
  };
}
