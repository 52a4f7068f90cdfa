import * as ort from 'onnxruntime-web';

import { embed } from '../embed.js';

addEventListener('message', ({ data }) => {
  embed(ort, `${location.origin}/model.onnx`, data).then(postMessage, reportError);
});
