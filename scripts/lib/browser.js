// Starts a headless browser: the one installed on this machine, with a new profile.
import { readFileSync } from 'node:fs';

import puppeteer from 'puppeteer-core';

import { setUpGpuFirefox } from '../setup/firefox.js';
import { setUpPrograms } from '../setup/programs.js';
import { setUpWebnn } from '../setup/webnn.js';
import { inRoot } from './paths.js';

/**
 * The capabilities that `wasm-pack test` asks for. Every other Chromium that we start takes the same flags. One makes
 * shaders zero their own workgroup memory: SwiftShader would compile a store for each word, which takes seconds.
 */
export const WEBDRIVER = JSON.parse(readFileSync(inRoot('webdriver.json'), 'utf8'));

const CHROMIUM_FLAGS = [
  ...WEBDRIVER['goog:chromeOptions'].args,
  // Chromium does not start as root with its sandbox on.
  ...(process.getuid?.() === 0 ? ['--no-sandbox'] : []),
];

/** Long enough for a large model on a slow, busy machine. */
const PATIENCE_MS = 600_000;

/**
 * @typedef {'chromium' | 'firefox' | 'webnn' | 'firefox-gpu'} Name
 *   `webnn` is a Chromium that has WebNN, and `firefox-gpu` a Firefox that has WebGPU.
 */

/** @param {Name} name */
async function setUp(name) {
  if (name === 'firefox-gpu') return setUpGpuFirefox();
  return { executablePath: name === 'webnn' ? await setUpWebnn() : (await setUpPrograms(name))[0] };
}

/** @param {Name} [name] */
export async function launch(name = 'chromium', { headless = true, extensions = false } = {}) {
  return puppeteer.launch({
    ...(await setUp(name)),
    headless,
    ...(extensions && { enableExtensions: true, pipe: true }),
    timeout: PATIENCE_MS,
    protocolTimeout: PATIENCE_MS,
    ...(name.startsWith('firefox') ? { browser: 'firefox' } : { args: [...CHROMIUM_FLAGS] }),
  });
}
