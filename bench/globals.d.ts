/** The runtime that a page has loaded: Weft, or the peer whose API it shares. */
// eslint-disable-next-line no-var -- only `var` declares a property of globalThis
declare var ort: typeof import('onnxruntime-web');
