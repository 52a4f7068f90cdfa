// npm run bench [-- FILTER...] [--rounds N] [--firefox]
import { parseArgs } from 'node:util';

import { buildPackage } from './build/package.js';
import { main } from './lib/process.js';
import { setUpNpm } from './setup/npm.js';

await main(async () => {
  const { values, positionals } = parseArgs({
    options: { rounds: { type: 'string', default: '5' }, firefox: { type: 'boolean' } },
    allowPositionals: true,
  });
  if (!/^[1-9]\d*$/.test(values.rounds)) throw new Error(`--rounds is ${values.rounds}; it must be 1 or more.`);
  await (process.env.WEFT_PACKAGE ? setUpNpm() : buildPackage());
  const { runBench } = await import('../bench/index.js');
  await runBench(positionals, { rounds: Number(values.rounds), browser: values.firefox ? 'firefox' : 'chromium' });
});
