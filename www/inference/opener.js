// Opens a model, and keeps the files that Weft asks for. Later sessions, onnxruntime-web's too, get just those.
import { download } from './download.js';
import { looksLikeWeights, weightsAlone } from './model-files.js';
import { InferenceSession } from './weft.js';

/** Stands for the folder of a model on the visitor's disk. Its name is reserved, and nothing is ever sent there. */
const LOCAL = 'https://chosen.invalid/model';

/**
 * Gives a function that downloads a file, with one count of progress over all its calls.
 * @param {import('../workers/remote.js').Call} call
 * @param {boolean} [cache]
 */
function downloader({ signal, onProgress }, cache) {
  const sum = { loaded: 0, total: 0 };
  return (/** @type {string} */ url) => {
    let counted = { loaded: 0, total: 0 };
    /** @type {typeof onProgress} */
    const add = ({ loaded, total = 0 }) => {
      sum.loaded += loaded - counted.loaded;
      sum.total += total - counted.total;
      counted = { loaded, total };
      onProgress({ loaded: sum.loaded, total: sum.total >= sum.loaded ? sum.total : undefined });
    };
    return download(url, { signal, cache, onProgress: add });
  };
}

/**
 * @param {import('./model-files.js').Origin} origin
 * @param {import('../workers/remote.js').Call} call
 */
export async function openModel(origin, call) {
  const { name } = origin;
  const address = 'url' in origin ? origin.url : LOCAL;
  const get = downloader(call, 'url' in origin && origin.cache);
  const source = 'url' in origin ? await get(address) : origin.file;
  const beside = new Map('url' in origin ? [] : origin.beside.map(({ path, data }) => [path, data]));
  /** @type {Map<string, Blob>} */
  const used = new Map();
  /** @type {unknown} The first failure to get a file, which says more than Weft can. */
  let failure;

  /** @param {string} url */
  async function fileAt(url) {
    if (url === address) return source;
    const path = decodeURIComponent(url.slice(new URL('.', address).href.length));
    const file = used.get(path) ?? ('url' in origin ? await get(url) : beside.get(path));
    if (!file) throw new Error(`"${name}" keeps its weights in "${path}". Choose or drop the two together.`);
    used.set(path, file);
    return file;
  }

  /** @type {typeof fetch} */
  const serve = (url) =>
    fileAt(String(url)).then(
      (file) => new Response(file),
      (error) => Promise.reject((failure ??= error)),
    );
  const session = await InferenceSession.create(address, { signal: call.signal, fetch: serve }).catch((cause) => {
    if (failure) throw failure;
    const isWeights = looksLikeWeights(name) && used.size === 0;
    throw new Error(isWeights ? weightsAlone(name) : `"${name}" did not load: ${cause.message}`, { cause });
  });
  return { session, model: { name, source, externalData: [...used].map(([path, data]) => ({ path, data })) } };
}
