// Where a visitor's model comes from: files, or a URL.

/**
 * @typedef {{ path: string, data: Blob }} NamedFile
 * @typedef {{ name: string, file: Blob, beside: NamedFile[] } | { name: string, url: string, cache?: boolean }} Origin
 * @typedef {{ name: string, source: Blob, externalData: NamedFile[] }} Model With just the files that it reads.
 */

/** @param {string} path */
const isModel = (path) => /\.(onnx|ort)$/i.test(path);

/** @param {string} path */
export const looksLikeWeights = (path) => /[._](data(_\d+)?|bin|weights?)$/i.test(path);

/** @param {string} path */
export const weightsAlone = (path) =>
  `"${path}" looks like a model's weights, without the model. Choose it together with its .onnx file.`;

/**
 * Each model among the files, with the other files of its folder.
 * @param {NamedFile[]} files
 * @returns {Origin[]}
 */
export function modelsAmong(files) {
  if (files.length === 0) throw new Error('The folder is empty.');
  // Weft goes by a file's contents, and says what a lone file is if it is no model.
  const found = files.length === 1 ? files : files.filter(({ path }) => isModel(path));
  if (found.length === 0) {
    const weights = files.find(({ path }) => looksLikeWeights(path));
    throw new Error(
      weights ? weightsAlone(weights.path) : `None of these ${files.length} files is an .onnx or .ort model.`,
    );
  }
  return found.map(({ path: name, data: file }) => {
    const folder = name.slice(0, name.lastIndexOf('/') + 1);
    const others = files.filter(({ path }) => path !== name && path.startsWith(folder));
    return { name, file, beside: others.map(({ path, data }) => ({ path: path.slice(folder.length), data })) };
  });
}

/**
 * On Hugging Face, the address bar shows a page about the file. This leads to the file itself.
 * @param {string} address
 */
export function modelAt(address) {
  if (!URL.canParse(address, location.href)) throw new Error(`"${address}" is not a URL.`);
  const url = new URL(address, location.href);
  if (url.hostname === 'huggingface.co') url.pathname = url.pathname.replace('/blob/', '/resolve/');
  return { name: url.pathname.slice(url.pathname.lastIndexOf('/') + 1) || url.host, url: url.href };
}
