import ort from 'weft-onnx';

import { answer } from './check.js';

addEventListener('message', (event) => answer(ort, event));
