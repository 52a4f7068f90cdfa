// The checkout's npm dependencies. Commands import them only after this has run.
import { ensureFolder, fingerprint } from '../lib/fresh.js';
import { inRoot } from '../lib/paths.js';
import { run, say } from '../lib/process.js';

export async function setUpNpm() {
  const install = async () => {
    say('Installing the npm packages of package-lock.json into node_modules');
    await run('npm', ['install', '--include=dev', '--ignore-scripts', '--no-save', '--no-dry-run']);
  };
  await ensureFolder(inRoot('node_modules'), fingerprint([inRoot('package-lock.json')]), install, { keep: true });
}
