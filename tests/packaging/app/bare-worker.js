// Started both as a module worker and as a service worker.
import { answer } from './check.js';
import * as ort from './node_modules/weft-onnx/index.js';

addEventListener('message', (event) => {
  const answering = answer(ort, event);
  event.waitUntil?.(answering);
});
