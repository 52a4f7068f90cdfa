// Names what is in a picture. ResNet-18 writes 1,000 logits into a tensor on the backend's device, and a second model
// reads them there, so only the top five come back.
import { InferenceSession, Tensor } from 'weft-onnx';

import { openDevice } from './device.js';
import { downloadJson } from './download.js';

const FOLDER = 'models/resnet-18';
const SIDE = 224;
/** ImageNet's mean and deviation for red, green and blue, out of 255. An element is `(pixel + bias) / mean`. */
const norm = /** @type {{ bias: [number, number, number], mean: [number, number, number] }} */ ({
  bias: [-123.675, -116.28, -103.53],
  mean: [58.395, 57.12, 57.375],
});

/**
 * @param {import('./backends.js').Provider} provider
 * @param {import('./download.js').Transfer} transfer
 */
export async function loadClassifier(provider, transfer) {
  /** @type {string[]} */
  const labels = await downloadJson(`${FOLDER}/labels.json`, transfer);
  const device = await openDevice(provider);
  const options = { signal: transfer.signal, executionProviders: [device.provider] };
  /** @type {import('weft-onnx').WeftSession[]} */
  const sessions = [];
  const close = () => Promise.all(sessions.map((session) => session.release())).then(device.close);
  try {
    sessions.push(await InferenceSession.create(`${FOLDER}/model.onnx`, { ...options, ...transfer }));
    sessions.push(await InferenceSession.create(`${FOLDER}/top-five.onnx`, options));
  } catch (error) {
    await close();
    throw error;
  }
  const [resnet, topFive] = sessions;
  const pixels = await device.allocate([1, 3, SIDE, SIDE]);
  const logits = await device.allocate([1, labels.length]);

  return {
    /**
     * One call at a time, since all share the two tensors.
     * @param {HTMLCanvasElement} picture
     * @param {AbortSignal} signal
     */
    async classify(picture, signal) {
      const { data } = await Tensor.fromImage(picture, { resizedWidth: SIDE, resizedHeight: SIDE, norm });
      await device.write(pixels, /** @type {Float32Array<ArrayBuffer>} */ (data));
      await resnet.run({ pixels }, { logits }, { signal });
      const { scores, classes } = await topFive.run({ logits }, { signal });
      return Array.from(/** @type {Float32Array} */ (scores.data), (score, rank) => {
        return { label: labels[Number(classes.data[rank])], score };
      });
    },
    location: logits.location,
    placement: () => resnet.placement,
    async release() {
      pixels.dispose();
      logits.dispose();
      await close();
    },
  };
}
