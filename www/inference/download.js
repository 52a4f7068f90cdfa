// Downloads that Weft does not make itself. They take the options of `InferenceSession.create`, and share its cache.

/** @typedef {Partial<import('../workers/remote.js').Call> & { cache?: boolean }} Transfer */

/** Where `cache: true` keeps files. */
const CACHE = 'weft-onnx-1';
const MAX_REASON_LENGTH = 300;

/** A browser may have no Cache Storage, or refuse it. Files are then downloaded each time. */
const openCache = async () => globalThis.caches?.open(CACHE).catch(() => undefined);

/** @param {string} url */
export const isKept = async (url) => Boolean(await (await openCache())?.match(url));

export const forgetDownloads = async () => globalThis.caches?.delete(CACHE);

/**
 * @param {string} url
 * @param {Transfer} transfer
 */
async function request(url, { signal, step }) {
  for (;;) {
    const response = await fetch(url, { signal });
    const isOurs = new URL(response.url).origin === location.origin;
    // `npm start` makes a large file at its first request. It answers so each second until then, or says what failed.
    const isNews = isOurs && response.headers.get('content-type') === 'text/plain';
    if (isNews && response.status === 202) {
      const news = await response.text();
      step?.(news);
    } else if (isNews && response.status === 500) {
      throw new Error(`The server could not make it. ${(await response.text()).slice(0, MAX_REASON_LENGTH)}`);
    } else if (response.ok) return response;
    else throw new Error(`status ${response.status}`);
  }
}

/**
 * @param {Response} response
 * @param {Transfer} transfer
 */
async function read({ body, headers }, { onProgress }) {
  const length = Number(headers.get('content-length'));
  let loaded = 0;
  const counter = new TransformStream({
    transform(chunk, controller) {
      loaded += chunk.length;
      // A compressed response declares fewer bytes than arrive.
      onProgress?.({ loaded, total: loaded <= length ? length : undefined });
      controller.enqueue(chunk);
    },
  });
  return new Response(body?.pipeThrough(counter)).blob().catch((cause) => {
    throw new Error('the download was cut', { cause });
  });
}

/**
 * @param {string} url
 * @param {Transfer} transfer
 */
export async function download(url, transfer) {
  const cache = transfer.cache ? await openCache() : undefined;
  const kept = await cache?.match(url).then(
    (response) => response?.blob(),
    () => undefined,
  );
  if (kept) return kept;
  try {
    const file = await read(await request(url, transfer), transfer);
    // With no room for it, the file is still good for this visit.
    await cache?.put(url, new Response(file, { headers: { 'content-length': `${file.size}` } })).catch(() => {});
    return file;
  } catch (cause) {
    transfer.signal?.throwIfAborted();
    throw new Error(`Could not load "${url}": ${cause instanceof Error ? cause.message : cause}`, { cause });
  }
}

/**
 * One of the demo's own small files.
 * @param {string} url
 * @param {Transfer} transfer
 */
export const downloadJson = async (url, { signal }) =>
  JSON.parse(await (await download(url, { signal, cache: true })).text());
