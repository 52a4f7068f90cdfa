// Where the site's files are. A worker has no import map, so what an app would import by name has a URL here.

/** @param {string} path */
export const siteUrl = (path) => new URL(`../${path}`, import.meta.url).href;

/** @typedef {{ name: string, entry: string, transformers: string }} Runtime */

/** @type {Runtime} */
export const WEFT = { name: 'Weft', entry: siteUrl('pkg/index.js'), transformers: siteUrl('transformers/on-weft.js') };

/**
 * The smallest entry of onnxruntime-web that has the backend.
 * @param {import('./backends.js').Provider} provider
 * @returns {Runtime}
 */
export function peerFor({ name }) {
  const build = name === 'wasm' ? 'wasm' : 'webgpu';
  return {
    name: 'onnxruntime-web',
    entry: siteUrl(`onnxruntime-web/ort.${build}.min.mjs`),
    transformers: siteUrl(`transformers/on-ort-${build}.js`),
  };
}
