import ort from 'weft-onnx/wasm';

import { answer } from './check.js';

addEventListener('message', (event) => answer(ort, event));
