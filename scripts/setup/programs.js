// Programs that come from the system's package manager: the browsers and Chromium's driver.
import { existsSync } from 'node:fs';

import { withLock } from '../lib/fresh.js';
import { inCache } from '../lib/paths.js';
import { run, say, which } from '../lib/process.js';

const PROGRAMS = {
  chromium: {
    setting: 'WEFT_CHROMIUM',
    commands: ['chromium', 'chromium-browser', 'google-chrome'],
    applications: [
      '/Applications/Google Chrome.app/Contents/MacOS/Google Chrome',
      '/Applications/Chromium.app/Contents/MacOS/Chromium',
    ],
    debian: 'chromium',
    homebrew: '--cask google-chrome',
  },
  chromedriver: {
    setting: 'WEFT_CHROMEDRIVER',
    commands: ['chromedriver'],
    applications: [],
    debian: 'chromium-driver',
    homebrew: '--cask chromedriver',
  },
  firefox: {
    setting: 'WEFT_FIREFOX',
    commands: ['firefox', 'firefox-esr'],
    applications: ['/Applications/Firefox.app/Contents/MacOS/firefox'],
    debian: 'firefox-esr',
    homebrew: '--cask firefox',
  },
  qemu: { setting: 'WEFT_QEMU', commands: ['qemu-aarch64'], applications: [], debian: 'qemu-user', homebrew: '' },
  webkitdriver: {
    setting: 'WEFT_WEBKITDRIVER',
    commands: ['WebKitWebDriver'],
    applications: [],
    debian: 'webkit2gtk-driver',
    homebrew: '',
  },
  xvfb: { setting: 'WEFT_XVFB', commands: ['Xvfb'], applications: [], debian: 'xvfb', homebrew: '' },
};

/** @typedef {keyof typeof PROGRAMS} Program */

/** @param {Program} name */
function find(name) {
  const { setting, commands, applications } = PROGRAMS[name];
  const chosen = process.env[setting];
  if (chosen && !existsSync(chosen)) throw new Error(`${setting} is ${chosen}, which does not exist.`);
  return chosen || which(...commands) || applications.find(existsSync);
}

/** @param {Program} name */
function advice(name) {
  const { setting, debian, homebrew } = PROGRAMS[name];
  if (process.platform === 'darwin' && !homebrew) return `${name} was not found, and is only used on Linux.`;
  const command = process.platform === 'darwin' ? `brew install ${homebrew}` : `sudo apt-get install ${debian}`;
  return `${name} was not found. Install it (${command}), or set ${setting} to its path.`;
}

/** @param {Program[]} names */
async function installWithApt(names) {
  const packages = names.filter((name) => !find(name)).map((name) => PROGRAMS[name].debian);
  if (packages.length === 0) return;
  say(`Installing the Debian packages ${packages.join(', ')}`);
  const env = { DEBIAN_FRONTEND: 'noninteractive' };
  await run('apt-get', ['update', '--quiet'], { env });
  await run('apt-get', ['install', '--yes', '--quiet', '--no-install-recommends', ...packages], { env });
}

const canInstall = () => process.getuid?.() === 0 && which('apt-get');

/**
 * Why optional programs cannot be had here, or false.
 * @param {Program[]} names
 */
export function lacksPrograms(...names) {
  const missing = names.filter((name) => !find(name));
  return missing.length > 0 && !canInstall() && missing.map(advice).join(' ');
}

/**
 * The programs' paths. Only root on Debian, as in a CI container, gets missing ones installed; others are told how.
 * @param {Program[]} names
 */
export async function setUpPrograms(...names) {
  if (!names.every(find) && canInstall()) {
    await withLock(inCache('apt'), () => installWithApt(names));
  }
  const missing = names.filter((name) => !find(name));
  if (missing.length) throw new Error(missing.map(advice).join('\n'));
  return names.map((name) => String(find(name)));
}
