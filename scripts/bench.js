// npm run bench [-- FILTER...] [--rounds N] [--threads N] [--firefox] [--provider webgpu|webnn [--node | --headed]]
import { parseArgs } from 'node:util';

import { buildPackage } from './build/package.js';
import { main } from './lib/process.js';
import { setUpNpm } from './setup/npm.js';

await main(async () => {
  const { values, positionals } = parseArgs({
    options: {
      rounds: { type: 'string', default: '5' },
      threads: { type: 'string', default: '1' },
      firefox: { type: 'boolean' },
      provider: { type: 'string', default: 'wasm' },
      node: { type: 'boolean' },
      headed: { type: 'boolean' },
    },
    allowPositionals: true,
  });
  for (const name of /** @type {const} */ (['rounds', 'threads'])) {
    if (!/^[1-9]\d*$/.test(values[name])) throw new Error(`--${name} is ${values[name]}; it must be 1 or more.`);
  }
  if (!['wasm', 'webgpu', 'webnn'].includes(values.provider)) throw new Error('--provider is wasm, webgpu or webnn.');
  if (values.node && values.provider !== 'webgpu') throw new Error('--node goes with --provider webgpu.');
  await (process.env.WEFT_PACKAGE ? setUpNpm() : buildPackage());
  if (values.provider !== 'wasm') {
    const { benchDevice } = await import('../bench/devices.js');
    return benchDevice(positionals, { ...values, rounds: Number(values.rounds) });
  }
  const { runBench } = await import('../bench/index.js');
  const browser = values.firefox ? 'firefox' : 'chromium';
  await runBench(positionals, { rounds: Number(values.rounds), threads: Number(values.threads), browser });
});
