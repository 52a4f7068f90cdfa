// Pictures from files and from the camera.
import { make } from './dom.js';
import { messageOf } from './format.js';

const SIDE = 448;

/**
 * The middle square of a picture. It is on white, since `Tensor.fromImage` would make transparent pixels black.
 * @param {CanvasImageSource} picture
 * @param {number} width
 * @param {number} height
 */
function middleSquare(picture, width, height) {
  const canvas = make('canvas', { width: SIDE, height: SIDE, role: 'img' });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext('2d'));
  const scale = SIDE / Math.min(width, height);
  Object.assign(context, { fillStyle: 'white', imageSmoothingQuality: 'high' });
  context.fillRect(0, 0, SIDE, SIDE);
  context.drawImage(picture, (SIDE - scale * width) / 2, (SIDE - scale * height) / 2, scale * width, scale * height);
  return canvas;
}

/**
 * An `<img>` reads every format that the browser has, SVG included, and follows a photo's EXIF rotation.
 * @param {string} name
 * @param {Blob | string} source
 */
export async function readPicture(name, source) {
  const image = make('img', { src: typeof source === 'string' ? source : URL.createObjectURL(source) });
  try {
    await image.decode();
    return Object.assign(middleSquare(image, image.naturalWidth || SIDE, image.naturalHeight || SIDE), {
      ariaLabel: name,
    });
  } catch (cause) {
    throw new Error(`"${name}" is not a picture that this browser can read. Try a JPEG, PNG or WebP file.`, { cause });
  } finally {
    URL.revokeObjectURL(image.src);
  }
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

/** @param {HTMLVideoElement} video */
export const currentFrame = (video) =>
  Object.assign(middleSquare(video, video.videoWidth, video.videoHeight), { ariaLabel: "The camera's last frame" });
