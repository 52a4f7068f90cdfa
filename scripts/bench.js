// npm run bench [-- FILTER...] [--rounds N] [--threads N] [--firefox] [--provider webgpu|webnn [--node | --headed]]
// npm run bench -- --gpu [FILTER...] [--rounds N] [--profile] [--pack DIR]
import { parseArgs } from 'node:util';

import { buildPackage } from './build/package.js';
import { main } from './lib/process.js';
import { fetchDawn } from './setup/dawn.js';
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
      gpu: { type: 'boolean' },
      profile: { type: 'boolean' },
      pack: { type: 'string' },
    },
    allowPositionals: true,
  });
  for (const name of /** @type {const} */ (['rounds', 'threads'])) {
    if (!/^[1-9]\d*$/.test(values[name])) throw new Error(`--${name} is ${values[name]}; it must be 1 or more.`);
  }
  if (!['wasm', 'webgpu', 'webnn'].includes(values.provider)) throw new Error('--provider is wasm, webgpu or webnn.');
  if (values.node && values.provider !== 'webgpu') throw new Error('--node goes with --provider webgpu.');
  if ((values.pack || values.profile) && !values.gpu) throw new Error('--pack and --profile go with --gpu.');
  await (process.env.WEFT_PACKAGE ? setUpNpm() : buildPackage());
  if (values.gpu) {
    const [{ PEER }, { PACKAGE }] = await Promise.all([import('../bench/devices.js'), import('./lib/site.js')]);
    const folders = { weft: PACKAGE, peer: PEER, dawn: await fetchDawn() };
    if (values.pack) return (await import('../bench/gpu/pack.js')).pack(values.pack, folders);
    const { benchGpu } = await import('../bench/gpu/index.js');
    return benchGpu(positionals, folders, { ...values, rounds: Number(values.rounds) });
  }
  if (values.provider !== 'wasm') {
    const { benchDevice } = await import('../bench/devices.js');
    return benchDevice(positionals, { ...values, rounds: Number(values.rounds) });
  }
  const { runBench } = await import('../bench/index.js');
  const browser = values.firefox ? 'firefox' : 'chromium';
  await runBench(positionals, { rounds: Number(values.rounds), threads: Number(values.threads), browser });
});
