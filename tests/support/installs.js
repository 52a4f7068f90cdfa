// Apps that are set up as the manual says: real installs of other people's packages, with the tarball as the alias.
// They take minutes and hundreds of megabytes, so only `NAME.full.js` files use them.
import { cpSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { ensureFolder } from '../../scripts/lib/fresh.js';
import { inCache } from '../../scripts/lib/paths.js';
import { run, say } from '../../scripts/lib/process.js';
import { emptyApp, NPM_INSTALL, packInto } from './app.js';

/** For every program that is started from here on. */
Object.assign(process.env, {
  DO_NOT_TRACK: '1',
  DENO_NO_UPDATE_CHECK: '1',
  NEXT_TELEMETRY_DISABLED: '1',
  YARN_ENABLE_TELEMETRY: '0',
  pnpm_config_update_notifier: 'false',
});

/**
 * The path of a program from an npm package, which is installed into the cache.
 * @param {string} specifier A name and an exact version.
 * @param {string} program
 */
export async function npmProgram(specifier, program) {
  const folder = inCache('npm-programs', specifier.replace('/', '+'));
  await ensureFolder(folder, specifier, async () => {
    say(`Installing ${specifier} into ${folder}`);
    mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, 'package.json'), JSON.stringify({ allowScripts: { [specifier]: true } }));
    // Their install scripts link the binary that npm has fetched for this platform.
    await run('npm', [...NPM_INSTALL, specifier], { cwd: folder });
  });
  return join(folder, 'node_modules', '.bin', program);
}

/**
 * A project with a copy of the folder `sources`, in which npm has put Weft in the place of each of `aliases`.
 * @param {string} sources
 * @param {Record<string, string>} dependencies
 */
export async function installApp(sources, dependencies, aliases = ['onnxruntime-web']) {
  const folder = emptyApp();
  cpSync(sources, folder, { recursive: true });
  const tarball = await packInto(folder);
  const manifest = {
    private: true,
    type: 'module',
    dependencies: { ...dependencies, ...Object.fromEntries(aliases.map((name) => [name, `file:${tarball}`])) },
    overrides: Object.fromEntries(aliases.map((name) => [name, `$${name}`])),
  };
  writeFileSync(join(folder, 'package.json'), JSON.stringify(manifest));
  await run('npm', [...NPM_INSTALL, '--ignore-scripts'], { cwd: folder });
  return folder;
}
