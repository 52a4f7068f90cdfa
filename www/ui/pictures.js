// Pictures from files and from the camera, each as the pixels of its middle square.
import { middleSquare, notAPicture, SIDE } from '../inference/picture.js';
import { Remote } from '../workers/remote.js';
import { make } from './dom.js';
import { messageOf } from './format.js';

/** @typedef {{ name: string, pixels: ImageData }} Picture */

/** @type {Remote<typeof import('../inference/picture.js')>} */
const decoder = new Remote('picture', { patienceMs: 200 });

/**
 * @param {HTMLImageElement} image
 * @returns {Promise<Picture>}
 */
export async function readDrawing(image) {
  await image.decode().catch((cause) => {
    throw new Error(notAPicture(image.alt), { cause });
  });
  return { name: image.alt, pixels: middleSquare(image, image.naturalWidth || SIDE, image.naturalHeight || SIDE) };
}

/**
 * @param {import('../inference/model-files.js').NamedFile} file
 * @param {AbortSignal} signal
 * @returns {Promise<Picture>}
 */
export async function readPicture(file, signal) {
  if (!file.data.type.startsWith('image/svg')) {
    return { name: file.path, pixels: await decoder.call('decode', file, { signal }) };
  }
  // Only an `<img>` can draw SVG.
  const image = make('img', { src: URL.createObjectURL(file.data), alt: file.path });
  return readDrawing(image).finally(() => URL.revokeObjectURL(image.src));
}

/** @param {Picture} picture */
export function paint({ name, pixels }) {
  const canvas = make('canvas', { width: SIDE, height: SIDE, role: 'img', ariaLabel: name });
  canvas.getContext('2d')?.putImageData(pixels, 0, 0);
  return canvas;
}

/** @type {Record<string, string>} */
const CAMERA_FAULTS = {
  NotAllowedError: 'Permission to use the camera was refused. Allow it in the address bar, and try again.',
  NotFoundError: 'This device has no camera.',
  NotReadableError: 'The camera cannot be read. Another program may be using it.',
};

/** @param {HTMLVideoElement} video */
export async function startCamera(video) {
  if (!isSecureContext) throw new Error('The camera needs a page on HTTPS or localhost.');
  let stream;
  try {
    stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: 'environment' } });
    stopCamera(video);
    video.srcObject = stream;
    await video.play();
  } catch (cause) {
    if (video.srcObject === stream) stopCamera(video);
    const known = cause instanceof Error && CAMERA_FAULTS[cause.name];
    throw new Error(known || `The camera did not start: ${messageOf(cause)}`, { cause });
  }
}

/** @param {HTMLVideoElement} video */
export function stopCamera(video) {
  if (video.srcObject instanceof MediaStream) for (const track of video.srcObject.getTracks()) track.stop();
  video.srcObject = null;
}

/** @type {(video: HTMLVideoElement) => Picture} */
export const currentFrame = (video) => ({
  name: "The camera's last frame",
  pixels: middleSquare(video, video.videoWidth || SIDE, video.videoHeight || SIDE),
});
