// V8 and JavaScriptCore for 64-bit Arm, under qemu. They come from Debian unstable, since older ones lack relaxed SIMD.
import { mkdirSync, readdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { ensureFolder } from '../lib/fresh.js';
import { inCache } from '../lib/paths.js';
import { run, say, which } from '../lib/process.js';
import { lacksPrograms, setUpPrograms } from './programs.js';

const PACKAGES = ['nodejs', 'libjavascriptcoregtk-bin'];
const SOURCE = 'deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian sid main';

/** Why the tests on Arm cannot run here, or false. */
export const lacksArm = which('apt-get')
  ? lacksPrograms('qemu')
  : "no Arm programs: they are fetched with Debian's apt";

/**
 * Apt keeps its state in the folder, so the system's packages and sources are neither read nor changed.
 * @param {string} folder
 */
async function unpack(folder) {
  say(`Fetching ${PACKAGES.join(' and ')} for Arm into ${folder}`);
  const state = join(folder, 'apt');
  for (const name of ['lists', 'archives']) mkdirSync(join(state, name, 'partial'), { recursive: true });
  writeFileSync(join(state, 'status'), '');
  writeFileSync(join(state, 'sources.list'), `${SOURCE}\n`);
  const settings = Object.entries({
    'APT::Architecture': 'arm64',
    'APT::Architectures::': 'arm64',
    'Acquire::Languages': 'none',
    'Dir::State': state,
    'Dir::State::status': join(state, 'status'),
    'Dir::Cache': state,
    'Dir::Etc::SourceList': join(state, 'sources.list'),
    'Dir::Etc::SourceParts': '-',
  }).flatMap(([name, value]) => ['--option', `${name}=${value}`]);
  await run('apt-get', [...settings, 'update', '--quiet=2']);
  await run('apt-get', [
    ...settings,
    'install',
    '--quiet=2',
    '--download-only',
    '--no-install-recommends',
    ...PACKAGES,
  ]);
  for (const name of readdirSync(join(state, 'archives')).filter((name) => name.endsWith('.deb'))) {
    await run('dpkg-deb', ['--extract', join(state, 'archives', name), folder]);
  }
  rmSync(state, { recursive: true });
  // Programs name their loader by this path.
  symlinkSync(join('usr', 'lib'), join(folder, 'lib'));
}

export function fetchArm() {
  const folder = inCache('arm');
  return ensureFolder(folder, PACKAGES.join(), () => unpack(folder));
}

/**
 * The command that runs an engine.
 * @param {'node' | 'jsc'} engine
 * @param {string} processor One of `qemu-aarch64 -cpu help`.
 */
export async function setUpArm(engine, processor) {
  const [[qemu], root] = await Promise.all([setUpPrograms('qemu'), fetchArm()]);
  return [qemu, '-cpu', processor, '-L', root, join(root, 'usr', 'bin', engine)];
}
