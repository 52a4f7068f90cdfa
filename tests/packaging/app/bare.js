// A page with no bundler and no import map.
import { ask, check } from './check.js';
import './errand.js';
import * as ort from './node_modules/weft-onnx/index.js';

globalThis.inPage = (options) => check(ort, options);
globalThis.inWorker = (options) => ask(new Worker('./bare-worker.js', { type: 'module' }), options);
globalThis.inServiceWorker = async (options) => {
  await navigator.serviceWorker.register('./bare-worker.js', { type: 'module' });
  const registration = await navigator.serviceWorker.ready;
  try {
    return await ask(registration.active, options);
  } finally {
    await registration.unregister();
  }
};
