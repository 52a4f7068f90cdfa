// Starts a headless browser: the one installed on this machine, with a new profile.
import { readFileSync } from 'node:fs';

import puppeteer from 'puppeteer-core';

import { setUpPrograms } from '../setup/programs.js';
import { setUpWebnn } from '../setup/webnn.js';
import { inRoot } from './paths.js';

/** The capabilities that `wasm-pack test` asks for. Every other Chromium that we start takes the same flags. */
export const WEBDRIVER = JSON.parse(readFileSync(inRoot('webdriver.json'), 'utf8'));

const CHROMIUM_FLAGS = [
  ...WEBDRIVER['goog:chromeOptions'].args,
  // Chromium does not start as root with its sandbox on.
  ...(process.getuid?.() === 0 ? ['--no-sandbox'] : []),
];

/** Long enough for a large model on a slow, busy machine. */
const PATIENCE_MS = 600_000;

/** @param {'chromium' | 'firefox' | 'webnn'} [name] `webnn` is a Chromium that has WebNN. */
export async function launch(name = 'chromium', { headless = true, extensions = false } = {}) {
  const [executablePath] = name === 'webnn' ? [await setUpWebnn()] : await setUpPrograms(name);
  return puppeteer.launch({
    executablePath,
    headless,
    ...(extensions && { enableExtensions: true, pipe: true }),
    timeout: PATIENCE_MS,
    protocolTimeout: PATIENCE_MS,
    ...(name === 'firefox' ? { browser: 'firefox' } : { args: [...CHROMIUM_FLAGS] }),
  });
}
