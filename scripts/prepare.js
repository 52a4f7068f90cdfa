// npm's `prepare` hook: builds the whole package for `npm pack`, and for an install from the repository's git URL.
import { resolve } from 'node:path';

import { buildPackage } from './build/package.js';
import { ROOT } from './lib/paths.js';
import { main } from './lib/process.js';

const isRelease = /pack|publish/.test(process.env.npm_command ?? '');
// npm also calls the hook after installing the checkout's own dependencies, which needs no build.
const isOwnInstall = resolve(process.env.INIT_CWD ?? '/') === resolve(ROOT) && !isRelease;

if (!isOwnInstall) await main(() => buildPackage({ tract: isRelease ? 'release' : 'quick' }));
