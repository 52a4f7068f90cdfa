// Names what is in a picture, in a worker. ResNet-18 writes 1,000 logits into a tensor on the backend's device, and a
// second model reads them there, so only the top five come back.
import { countByProvider } from './backends.js';
import { openDevice } from './device.js';
import { downloadJson } from './download.js';
import { heldModel } from './held-model.js';
import { siteUrl } from './site.js';
import { InferenceSession, Tensor } from './weft.js';

const FOLDER = siteUrl('models/resnet-18');
const SIDE = 224;
/** ImageNet's mean and deviation for red, green and blue, out of 255. An element is `(pixel + bias) / mean`. */
const norm = /** @type {{ bias: [number, number, number], mean: [number, number, number] }} */ ({
  bias: [-123.675, -116.28, -103.53],
  mean: [58.395, 57.12, 57.375],
});

const held = heldModel('ResNet-18', async (provider, { signal, onProgress }) => {
  /** @type {string[]} */
  const labels = await downloadJson(`${FOLDER}/labels.json`, { signal });
  const device = await openDevice(provider);
  const options = { signal, cache: true, executionProviders: [device.provider] };
  /** @type {import('weft-onnx').WeftSession[]} */
  const sessions = [];
  const close = () => Promise.all(sessions.map((session) => session.release())).then(device.close);
  try {
    sessions.push(await InferenceSession.create(`${FOLDER}/model.onnx`, { ...options, onProgress }));
    sessions.push(await InferenceSession.create(`${FOLDER}/top-five.onnx`, options));
    const pixels = await device.allocate([1, 3, SIDE, SIDE]);
    const logits = await device.allocate([1, labels.length]);
    const release = () => (pixels.dispose(), logits.dispose(), close());
    return { labels, device, sessions, pixels, logits, release };
  } catch (error) {
    await close();
    throw error;
  }
});

export const load = held.load;

/**
 * @param {ImageData} picture
 * @param {import('../workers/remote.js').Call} call
 */
export const classify = (picture, call) =>
  held.use(call, async ({ labels, device, sessions: [resnet, topFive], pixels, logits }) => {
    const { signal } = call;
    const { data } = await Tensor.fromImage(picture, { resizedWidth: SIDE, resizedHeight: SIDE, norm });
    device.check?.();
    await device.write(pixels, /** @type {Float32Array<ArrayBuffer>} */ (data));
    const { scores, classes } = await resnet
      .run({ pixels }, { logits }, { signal })
      .then(() => topFive.run({ logits }, { signal }))
      .finally(device.check);
    const top = Array.from(/** @type {Float32Array} */ (scores.data), (score, rank) => {
      return { label: labels[Number(classes.data[rank])], score };
    });
    return { top, location: logits.location, nodes: countByProvider(resnet.placement) };
  });
