// Downloads that Weft does not make itself. They take the same two options as `InferenceSession.create`.

/** @typedef {Pick<import('weft-onnx').InferenceSession.SessionOptions, 'signal' | 'onProgress'>} Transfer */

/**
 * @param {string} url
 * @param {Transfer} transfer
 */
export async function download(url, { signal, onProgress }) {
  try {
    const response = await fetch(url, { signal });
    if (!response.ok || !response.body) throw new Error(`status ${response.status}`);
    const length = Number(response.headers.get('content-length'));
    let loaded = 0;
    const counter = new TransformStream({
      transform(chunk, controller) {
        loaded += chunk.length;
        // A compressed response declares fewer bytes than arrive.
        onProgress?.({ loaded, total: loaded <= length ? length : undefined });
        controller.enqueue(chunk);
      },
    });
    return await new Response(response.body.pipeThrough(counter)).blob();
  } catch (cause) {
    signal?.throwIfAborted();
    // A browser tells a page no more than this about a failed request.
    const why = cause instanceof TypeError ? 'the server is out of reach, or does not allow CORS' : cause;
    throw new Error(`Could not download ${url}: ${why instanceof Error ? why.message : why}.`, { cause });
  }
}

/**
 * @param {string} url
 * @param {Transfer} transfer
 */
export const downloadJson = async (url, { signal }) => JSON.parse(await (await download(url, { signal })).text());
