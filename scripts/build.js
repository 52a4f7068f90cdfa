// npm run build [-- --dev] [--threads] [--tract] [--out DIR]
import { resolve } from 'node:path';
import { parseArgs } from 'node:util';

import { buildPackage } from './build/package.js';
import { main } from './lib/process.js';

await main(async () => {
  const { values } = parseArgs({
    options: {
      dev: { type: 'boolean' },
      threads: { type: 'boolean' },
      tract: { type: 'boolean' },
      out: { type: 'string' },
    },
  });
  const tract = values.tract ? (values.dev ? 'quick' : 'release') : undefined;
  await buildPackage({ ...values, tract, out: values.out && resolve(values.out) });
});
