// Run in a worker, so that the page never stalls, and cancel a run that is no longer wanted.
import { env, InferenceSession, Tensor } from 'weft-onnx';

import { onProgress } from './page/progress.js';

// Weft starts the worker. A worker of your own can also import the package and use it as a page does.
env.wasm.proxy = true;
const session = await InferenceSession.create('../models/resnet-18/model.onnx', { cache: true, onProgress });
const pixels = new Tensor(new Float32Array(4 * 3 * 224 * 224), [4, 3, 224, 224]);

let ticks = 0;
const timer = setInterval(() => ticks++, 10);
const { logits } = await session.run({ pixels });
clearInterval(timer);
console.log(`Computed logits of shape [${logits.dims}] while the page's timer fired ${ticks} times`);

const controller = new AbortController();
const unwanted = session.run({ pixels }, { signal: controller.signal });
controller.abort();
await unwanted.catch((error) => console.log(`The second run ended with an ${error.name}`));
await session.release();
