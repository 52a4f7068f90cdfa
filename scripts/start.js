// npm start [-- --port N] [--dev] [--models DIR]: builds the package, and serves the demo and the examples.
import { resolve } from 'node:path';
import { parseArgs } from 'node:util';

import { buildPackage } from './build/package.js';
import { demoParts, servingOf } from './demo/site.js';
import { main, say } from './lib/process.js';
import { serve } from './lib/server.js';

const USUAL_PORT = 8080;

await main(async () => {
  const { values } = parseArgs({
    options: { port: { type: 'string' }, dev: { type: 'boolean' }, models: { type: 'string' } },
  });
  const models = values.models && resolve(values.models);
  const [parts] = await Promise.all([demoParts({ models }), buildPackage({ dev: values.dev })]);
  const options = servingOf(parts);
  const chosen = values.port ?? process.env.PORT;
  const server = await serve({ ...options, port: Number(chosen ?? USUAL_PORT) }).catch((error) => {
    if (error.code !== 'EADDRINUSE' || chosen) throw error;
    say(`Port ${USUAL_PORT} is taken, so this uses another`);
    return serve(options);
  });
  console.log(`\nOpen ${server.url}/ (Ctrl+C stops the server)`);
});
