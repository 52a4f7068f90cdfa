// Turns a visitor's files or URL into the arguments of `InferenceSession.create`.
import { download } from './download.js';

/**
 * @typedef {{ path: string, data: Blob }} NamedFile
 * @typedef {{ name: string, source: Blob | string, externalData: NamedFile[] }} Model
 */

/**
 * Each model among the files, with the files of its folder as external data. Weft reads only those that it needs.
 * @param {NamedFile[]} files
 * @returns {Model[]}
 */
export function modelsAmong(files) {
  // Weft goes by a file's contents, and says what a lone file is if it is no model.
  const found = files.length === 1 ? files : files.filter(({ path }) => /\.(onnx|ort)$/i.test(path));
  if (found.length === 0) throw new Error(`None of these ${files.length} files is an .onnx or .ort model.`);
  return found.map(({ path: name, data: source }) => {
    const folder = name.slice(0, name.lastIndexOf('/') + 1);
    const beside = files.filter(({ path }) => path !== name && path.startsWith(folder));
    return { name, source, externalData: beside.map(({ path, data }) => ({ path: path.slice(folder.length), data })) };
  });
}

/**
 * On Hugging Face, the address bar shows a page about the file. This gives the file's own URL.
 * @param {string} address
 */
export function fileUrl(address) {
  if (!URL.canParse(address, location.href)) throw new Error(`"${address}" is not a URL.`);
  const url = new URL(address, location.href);
  if (url.hostname === 'huggingface.co') url.pathname = url.pathname.replace('/blob/', '/resolve/');
  return url;
}

/**
 * Downloads the file once, for every session that will be made of it.
 * @param {URL} url
 * @param {import('./download.js').Transfer} transfer
 * @returns {Promise<Model>}
 */
export async function modelAt(url, transfer) {
  const name = url.pathname.slice(url.pathname.lastIndexOf('/') + 1) || url.host;
  return { name, source: await download(url.href, transfer), externalData: [] };
}
