// WebGPU under Node: Dawn, and for machines with no GPU the lavapipe driver, which unlike Chromium's has `shader-f16`.
import { mkdirSync, readdirSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';

import { ensureFolder } from '../lib/fresh.js';
import { inCache } from '../lib/paths.js';
import { run, say, which } from '../lib/process.js';

const DAWN = 'webgpu@0.6.2';
const VULKAN = ['mesa-lavapipe', 'libvulkan-loader'];
/** On Linux, the driver to use in place of conda-forge's. Elsewhere Dawn uses the machine's own GPU. */
const SETTING = 'VK_ICD_FILENAMES';

const needsDriver = process.platform === 'linux' && !process.env[SETTING];

/** Why the tests on Dawn cannot run here, or false. */
export const lacksDawn =
  needsDriver &&
  !which('micromamba') &&
  `no Vulkan driver: install micromamba, or set ${SETTING} to a driver's manifest`;

export function fetchDawn() {
  const folder = inCache('dawn');
  return ensureFolder(folder, DAWN, async () => {
    say(`Fetching ${DAWN} into ${folder}`);
    mkdirSync(folder, { recursive: true });
    await run('npm', ['install', '--silent', '--ignore-scripts', '--no-dry-run', '--prefix', folder, DAWN]);
  });
}

/** The environment in which a child process finds a device for the tests. */
export async function setUpDawn() {
  await fetchDawn();
  return setUpVulkan();
}

/** The part of that environment which a browser needs too. */
export async function setUpVulkan() {
  if (!needsDriver) return {};
  const folder = inCache('lavapipe');
  const create = ['create', '--yes', '--quiet', '--prefix', folder, '--channel', 'conda-forge', ...VULKAN];
  await ensureFolder(folder, VULKAN.join(), () => run('micromamba', create));
  const manifests = join(folder, 'share/vulkan/icd.d');
  return { [SETTING]: join(manifests, readdirSync(manifests)[0]), LD_LIBRARY_PATH: join(folder, 'lib') };
}

/** Dawn hides `shader-f16` on NVIDIA's Vulkan driver, and rounds timestamps as a browser must. */
const TOGGLES = ['enable-dawn-features=vulkan_enable_f16_on_nvidia', 'disable-dawn-features=timestamp_quantization'];

/**
 * Gives this process `navigator.gpu` and WebGPU's classes.
 * @param {string} [folder] Where Dawn is installed, if not in the cache.
 */
export async function installDawn(folder) {
  const entry = createRequire(join(folder ?? (await fetchDawn()), 'package.json')).resolve('webgpu');
  const { create, globals } = await import(pathToFileURL(entry).href);
  Object.assign(globalThis, globals, globalThis.navigator ? {} : { navigator: {} });
  Object.defineProperty(navigator, 'gpu', { value: create(TOGGLES) });
}
