// npm start [-- --port N] [--dev]: builds the package and serves the demo page.
import { parseArgs } from 'node:util';

import { buildPackage } from './build/package.js';
import { demoMounts } from './lib/demo.js';
import { inRoot } from './lib/paths.js';
import { main, say } from './lib/process.js';
import { serve } from './lib/server.js';

const USUAL_PORT = 8080;

await main(async () => {
  const { values } = parseArgs({ options: { port: { type: 'string' }, dev: { type: 'boolean' } } });
  const [page] = await Promise.all([demoMounts(), buildPackage({ dev: values.dev })]);
  const options = { mounts: { ...page, '/pkg': inRoot('pkg') }, headers: { 'cache-control': 'no-cache' } };
  const chosen = values.port ?? process.env.PORT;
  const server = await serve({ ...options, port: Number(chosen ?? USUAL_PORT) }).catch((error) => {
    if (error.code !== 'EADDRINUSE' || chosen) throw error;
    say(`Port ${USUAL_PORT} is taken, so this uses another`);
    return serve(options);
  });
  console.log(`\nOpen ${server.url}/ (Ctrl+C stops the server)`);
});
