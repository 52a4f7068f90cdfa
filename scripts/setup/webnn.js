// A Chromium with WebNN, which Debian's builds leave out.
import { chmodSync, existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { brotliDecompressSync } from 'node:zlib';

import { ensureFolder } from '../lib/fresh.js';
import { inCache } from '../lib/paths.js';
import { capture, run, say } from '../lib/process.js';
import { setUpPrograms } from './programs.js';

const SETTING = 'WEFT_WEBNN_CHROMIUM';
/** A third party's build, for Linux on x86-64 alone. It is used for nothing but the WebNN tests. */
const BUILD = '@sparticuz/chromium@153.0.0';

/** Why the WebNN tests cannot run here, or false. */
export const lacksWebnn =
  !process.env[SETTING] &&
  (process.platform !== 'linux' || process.arch !== 'x64') &&
  `no browser with WebNN: set ${SETTING} to the path of a recent Chrome or Edge`;

/** @param {string} folder */
async function unpack(folder) {
  say(`Fetching ${BUILD} into ${folder}`);
  mkdirSync(folder, { recursive: true });
  const options = { cwd: folder };
  const archive = (
    await capture('npm', ['pack', '--silent', '--ignore-scripts', '--no-dry-run', BUILD], options)
  ).trim();
  await run('tar', ['-xzf', archive], options);
  for (const name of ['chromium', 'swiftshader.tar']) {
    writeFileSync(join(folder, name), brotliDecompressSync(readFileSync(join(folder, 'package', 'bin', `${name}.br`))));
  }
  await run('tar', ['-xf', 'swiftshader.tar'], options);
  chmodSync(join(folder, 'chromium'), 0o755);
  for (const name of [archive, 'package', 'swiftshader.tar']) rmSync(join(folder, name), { recursive: true });
}

/** The browser's path. */
export async function setUpWebnn() {
  const chosen = process.env[SETTING];
  if (chosen && !existsSync(chosen)) throw new Error(`${SETTING} is ${chosen}, which does not exist.`);
  if (chosen) return chosen;
  if (lacksWebnn) throw new Error(lacksWebnn);
  // It needs the system libraries that the ordinary Chromium brings.
  await setUpPrograms('chromium');
  const folder = inCache('webnn-chromium');
  return join(await ensureFolder(folder, BUILD, () => unpack(folder)), 'chromium');
}
