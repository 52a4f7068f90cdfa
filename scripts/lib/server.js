// A static file server on the loopback interface, for the demo page, the tests and the benchmark.
import { once } from 'node:events';
import { createReadStream, existsSync, statSync } from 'node:fs';
import { createServer } from 'node:http';
import { extname, join, posix } from 'node:path';
import { pipeline } from 'node:stream/promises';

/**
 * @typedef {import('node:http').ServerResponse} Response
 * @typedef {(request: import('node:http').IncomingMessage, response: Response) => unknown} Route
 *
 * @typedef {object} ServerOptions
 * @property {Record<string, string>} [mounts] Folders by URL prefix, such as `/pkg` or `/`. The longest prefix wins.
 * @property {Record<string, Route>} [routes] Handlers by exact path.
 * @property {Record<string, string>} [headers] Sent with every response.
 * @property {number} [port] Any free one by default.
 */

/** The headers that give a page threads, and a clock fine enough to time small operators. */
export const ISOLATION = {
  'cross-origin-opener-policy': 'same-origin',
  'cross-origin-embedder-policy': 'require-corp',
};

/** @type {Record<string, string>} */
const CONTENT_TYPES = {
  '.css': 'text/css',
  '.html': 'text/html; charset=utf-8',
  '.jpg': 'image/jpeg',
  '.js': 'text/javascript',
  '.json': 'application/json',
  '.mjs': 'text/javascript',
  '.png': 'image/png',
  '.svg': 'image/svg+xml',
  '.txt': 'text/plain; charset=utf-8',
  '.wasm': 'application/wasm',
  '.webp': 'image/webp',
};

/**
 * @param {Record<string, string>} mounts
 * @param {string} path Normalised, so it cannot climb out of a mount.
 */
function fileAt(mounts, path) {
  const [prefix] = Object.keys(mounts)
    .filter((prefix) => path.startsWith(posix.join(prefix, '/')))
    .sort((a, b) => b.length - a.length);
  return prefix && join(mounts[prefix], path.slice(prefix.length), path.endsWith('/') ? 'index.html' : '');
}

/**
 * @param {string | undefined} file
 * @param {Response} response
 */
export async function sendFile(file, response) {
  const stats = file && statSync(file, { throwIfNoEntry: false });
  if (!stats || !stats.isFile()) {
    response.writeHead(404).end();
    return;
  }
  const type = CONTENT_TYPES[extname(file)] ?? 'application/octet-stream';
  response.writeHead(200, { 'content-type': type, 'content-length': stats.size });
  await pipeline(createReadStream(file), response);
}

/**
 * @param {Record<string, string>} mounts
 * @param {string} path
 */
function lacksItsSlash(mounts, path) {
  const index = !path.endsWith('/') && fileAt(mounts, `${path}/`);
  return Boolean(index && existsSync(index));
}

/**
 * Starts a server. `requests` lists the path of every request so far.
 * @param {ServerOptions} [options]
 */
export async function serve({ mounts = {}, routes = {}, headers = {}, port = 0 } = {}) {
  /** @type {string[]} */
  const requests = [];
  const server = createServer(async (request, response) => {
    try {
      const { pathname, search } = new URL(request.url ?? '/', 'http://localhost');
      const path = posix.normalize(decodeURIComponent(pathname));
      requests.push(path);
      for (const [name, value] of Object.entries(headers)) response.setHeader(name, value);
      if (Object.hasOwn(routes, path)) await routes[path](request, response);
      else if (!lacksItsSlash(mounts, path)) await sendFile(fileAt(mounts, path), response);
      else response.writeHead(302, { location: `./${posix.basename(pathname)}/${search}` }).end();
    } catch (error) {
      if (response.headersSent) response.destroy();
      else response.writeHead(500, { 'content-type': 'text/plain' }).end(String(error));
    }
  });
  await once(server.listen(port, '127.0.0.1'), 'listening');
  const address = /** @type {import('node:net').AddressInfo} */ (server.address());
  return {
    url: `http://127.0.0.1:${address.port}`,
    requests,
    close() {
      server.close();
      server.closeAllConnections();
    },
  };
}
