// The entry that the bundlers start from.
import * as ort from 'weft-onnx';

import { ask, check } from './check.js';
import './errand.js';

globalThis.inPage = (options) => check(ort, options);
globalThis.inWorker = (options) =>
  ask(new Worker(new URL('./bundled-worker.js', import.meta.url), { type: 'module' }), options);
