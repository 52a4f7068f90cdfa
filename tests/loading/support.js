// A host for models on another origin, which counts what it sends and can be told to misbehave.
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';

import { cacheUrl, generated, inRoot, serve, useSite } from '../support/index.js';

const FOLDER = await generated('loading', inRoot('tests', 'loading', 'fixtures.py'));
export const FIXTURES = cacheUrl(FOLDER);
export const bytesOf = (name) => readFileSync(join(FOLDER, name));

const OPEN = {
  'access-control-allow-origin': '*',
  'access-control-allow-headers': 'range, if-range, authorization',
  'access-control-expose-headers': '*',
  'cache-control': 'no-store',
};

/**
 * `files` maps paths to bytes, and may be changed. `plan(request, host)` may give, for one request, a `status`, more
 * `headers`, `ignoresRange`, or `cutAt`: the share of the file at which the connection breaks.
 */
export async function startHost(t, files, plan = () => {}, headers = {}) {
  const host = { files, plan, sent: 0, asked: [] };
  async function send(request, response) {
    if (request.method === 'OPTIONS') return response.writeHead(204).end();
    const { range, 'if-range': ifRange } = request.headers;
    host.asked.push(range ? `${request.url} ${range}` : request.url);
    const { status, headers: more, ignoresRange, cutAt } = host.plan(request, host) ?? {};
    if (status) return response.writeHead(status, more).end();
    const bytes = host.files[request.url.replace(/\?.*/, '')];
    const etag = `"${createHash('sha1').update(bytes).digest('hex')}"`;
    const start = range && !ignoresRange && (ifRange ?? etag) === etag ? Number(/\d+/.exec(range)) : 0;
    const part = start ? { 'content-range': `bytes ${start}-${bytes.length - 1}/${bytes.length}` } : {};
    response.writeHead(start ? 206 : 200, { etag, 'content-length': bytes.length - start, ...part, ...more });
    const body = bytes.subarray(start, Math.floor(bytes.length * (cutAt ?? 1)));
    host.sent += body.length;
    if (cutAt === undefined) return response.end(body);
    // A browser drops what it has not yet handed on when a connection breaks, so it is given a while.
    response.write(body);
    await setTimeout(500);
    response.destroy();
  }
  const routes = Object.fromEntries(Object.keys(files).map((path) => [path, send]));
  const server = await serve({ routes, headers: { ...OPEN, ...headers } });
  t.after(server.close);
  return Object.assign(host, { url: server.url, close: server.close });
}

/** Gives a function that runs its first argument in a new page, with `page.js` as the global `tools`. */
export function usePages(options) {
  const site = useSite(options);
  async function open() {
    const page = await site.open();
    await page.evaluate(async () => void Object.assign(globalThis, { tools: await import('/tests/loading/page.js') }));
    return page;
  }
  async function inPage(work, ...args) {
    const page = await open();
    return page.evaluate(work, ...args).finally(() => page.close());
  }
  return Object.assign(inPage, { open, site });
}
