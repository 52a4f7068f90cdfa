// The browser decodes a picture to RGBA bytes; the core does the rest.
import { checkOptions, classOf, isBlob, isCount, messageOf, show, wrong } from '../support/checks.js';
import { type HostTensor, takeTensor } from '../engine/core.js';
import { fetchFile } from '../loading/files.js';
import { startCore } from '../startup/start.js';
import type { ImageSource, OptionsDimensions, TensorFromUrlOptions } from '../types/image.js';

type Pixels = Pick<ImageData, 'data' | 'width' | 'height'>;

const SOURCES = 'an ImageData, an image, canvas or video element, an ImageBitmap, a VideoFrame, a Blob or a URL';

/** A picture's own size, whatever size the page lays it out at. */
function sizeOf(image: unknown): [number, number] {
  switch (classOf(image)) {
    case 'HTMLImageElement':
      return [(image as HTMLImageElement).naturalWidth, (image as HTMLImageElement).naturalHeight];
    case 'HTMLVideoElement':
      return [(image as HTMLVideoElement).videoWidth, (image as HTMLVideoElement).videoHeight];
    case 'VideoFrame':
      return [(image as VideoFrame).displayWidth, (image as VideoFrame).displayHeight];
    case 'HTMLCanvasElement':
    case 'OffscreenCanvas':
    case 'ImageBitmap':
      return [(image as ImageBitmap).width, (image as ImageBitmap).height];
    default:
      throw wrong('The image', image, SOURCES);
  }
}

function draw(image: CanvasImageSource, size: OptionsDimensions = {}): Pixels {
  const [ownWidth, ownHeight] = sizeOf(image);
  const { width = ownWidth, height = ownHeight } = size;
  if (!width || !height) throw new Error(`The ${classOf(image)} has no pixels: it is empty, closed or not yet loaded.`);
  const context = new OffscreenCanvas(width, height).getContext('2d', { willReadFrequently: true });
  if (!context) throw new Error(`The browser cannot make a canvas of ${width}×${height} pixels.`);
  context.imageSmoothingQuality = 'high';
  context.drawImage(image, 0, 0, width, height);
  return context.getImageData(0, 0, width, height);
}

async function decodeElement(image: HTMLImageElement): Promise<HTMLImageElement> {
  await image.decode().catch((cause: unknown) => {
    throw new Error(`The image ${show(image.currentSrc || image.src)} cannot be loaded or decoded.`, { cause });
  });
  return image;
}

/** Only an `<img>` can draw SVG. */
async function drawVector(file: Blob, size: OptionsDimensions): Promise<Pixels> {
  const src = URL.createObjectURL(file);
  try {
    return draw(await decodeElement(Object.assign(new Image(), { src })), size);
  } finally {
    URL.revokeObjectURL(src);
  }
}

async function decodeFile(source: Blob | URL | string, { width, height }: OptionsDimensions): Promise<Pixels> {
  for (const [name, length] of Object.entries({ width, height })) {
    if (length !== undefined && !(isCount(length) && length > 0)) throw wrong(name, length, 'a positive integer');
  }
  if (typeof createImageBitmap !== 'function') throw new Error('Only a browser decodes images: pass RGBA ImageData.');
  const file = isBlob(source) ? source : await (await fetchFile(source)).blob();
  if (file.type.startsWith('image/svg') && typeof Image === 'function') return drawVector(file, { width, height });
  const bitmap = await createImageBitmap(file).catch((cause: unknown) => {
    const name = isBlob(source) ? 'in the Blob' : show(String(source));
    throw new Error(`The image ${name} cannot be decoded: ${messageOf(cause)}`, { cause });
  });
  try {
    return draw(bitmap, { width, height });
  } finally {
    bitmap.close();
  }
}

/** Node has no `ImageData`, so anything of its shape counts. */
const isPixels = (image: unknown): image is Pixels => ArrayBuffer.isView((image as Pixels | undefined)?.data);

async function pixelsOf(image: ImageSource, size: OptionsDimensions): Promise<Pixels> {
  if (isPixels(image)) return image;
  if (typeof image === 'string' || image instanceof URL || isBlob(image)) return decodeFile(image, size);
  // Anything that is ready is drawn before the first `await`, while a video or canvas still shows the same frame.
  const element = classOf(image) === 'HTMLImageElement' ? (image as HTMLImageElement) : undefined;
  return draw(element && !(element.complete && element.naturalWidth) ? await decodeElement(element) : image);
}

export async function readImage(image: ImageSource, given: TensorFromUrlOptions | undefined): Promise<HostTensor> {
  const options = { ...checkOptions('options', given) };
  const [pixels, core] = await Promise.all([pixelsOf(image, options), startCore()]);
  return core.call(({ Tensor }) => takeTensor(Tensor.fromImage(pixels, options)));
}
