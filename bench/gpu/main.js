// The entry of a pack: node main.js [FILTER...] [--rounds N] [--profile], with everything that it needs beside it.
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';

import { main } from '../../scripts/lib/process.js';
import { benchGpu } from './index.js';

await main(async () => {
  const { values, positionals } = parseArgs({
    options: { rounds: { type: 'string', default: '5' }, profile: { type: 'boolean' } },
    allowPositionals: true,
  });
  const [weft, peer, dawn] = ['weft', 'peer', 'dawn'].map((name) => fileURLToPath(new URL(name, import.meta.url)));
  await benchGpu(positionals, { weft, peer, dawn }, { ...values, rounds: Number(values.rounds) });
});
