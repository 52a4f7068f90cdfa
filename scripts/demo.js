// npm run build:demo [-- --out DIR] [--models DIR]: writes the demo as static files for any host.
import { resolve } from 'node:path';
import { parseArgs } from 'node:util';

import { buildPackage } from './build/package.js';
import { demoParts, writeSite } from './demo/site.js';
import { inRoot } from './lib/paths.js';
import { main, say } from './lib/process.js';

await main(async () => {
  const { values } = parseArgs({ options: { out: { type: 'string' }, models: { type: 'string' } } });
  const out = resolve(values.out ?? inRoot('dist'));
  const [parts] = await Promise.all([demoParts({ models: values.models && resolve(values.models) }), buildPackage()]);
  await writeSite(parts, out);
  say(`The demo is in ${out}`);
});
