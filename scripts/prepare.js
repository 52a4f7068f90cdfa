// npm's `prepare` hook: builds the whole package for `npm pack`, and for an install from the repository's git URL.
import { resolve } from 'node:path';

import { buildPackage } from './build/package.js';
import { ROOT } from './lib/paths.js';
import { main } from './lib/process.js';

// npm also calls the hook after installing the checkout's own dependencies, which needs no build.
const isOwnInstall =
  resolve(process.env.INIT_CWD ?? '/') === resolve(ROOT) && !/pack|publish/.test(process.env.npm_command ?? '');

if (!isOwnInstall) await main(() => buildPackage({ tract: true }));
