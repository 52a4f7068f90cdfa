// The inverse of `fromImage`. Its callers expect an answer at once, so it cannot wait for the wasm to load.
import { checkChoice, checkOptions, show, wrong } from '../support/checks.js';
import type { HostTensor } from '../engine/core.js';
import type { TensorToImageDataOptions } from '../types/image.js';

const FORMATS = ['RGB', 'RGBA', 'BGR', 'RBG'];
const OPAQUE = 255;

/** A value for each of red, green, blue and alpha. */
function perChannel(name: string, value: unknown, fallback: number): number[] {
  const given = Array.isArray(value) ? value : Array(4).fill(value ?? fallback);
  if (given.length < 3 || given.length > 4 || !given.every(Number.isFinite)) {
    throw wrong(name, value, 'a finite number, or an array of 3 or 4');
  }
  return [...given, fallback].slice(0, 4);
}

export function toImageData({ type, dims, data }: HostTensor, given: TensorToImageDataOptions | undefined): ImageData {
  const options = checkOptions('options', given);
  checkChoice('The type of a tensor to show as an image', type, ['float32', 'uint8']);
  const layout = checkChoice('tensorLayout', options.tensorLayout ?? 'NCHW', ['NCHW', 'NHWC']);
  const isPlanar = layout === 'NCHW';
  const sides = dims.slice(-3);
  const [channels, height, width] = isPlanar ? sides : [sides[2], sides[0], sides[1]];
  const formatName = options.tensorFormat === undefined ? 'format' : 'tensorFormat';
  const format = checkChoice(formatName, options[formatName] ?? (channels === 4 ? 'RGBA' : 'RGB'), FORMATS);
  const pixelCount = width * height;
  if (channels !== format.length || !pixelCount || pixelCount * channels !== data.length) {
    const expected = isPlanar ? `[1, ${format.length}, height, width]` : `[1, height, width, ${format.length}]`;
    throw new RangeError(`An ${layout} tensor in ${format} has dims ${expected}, but these are ${show(dims)}.`);
  }

  if (type === 'uint8' && options.norm !== undefined) throw wrong('norm', options.norm, 'left out for uint8');
  const norm = checkOptions('norm', options.norm);
  const biases = perChannel('norm.bias', norm.bias, 0);
  const means = perChannel('norm.mean', norm.mean, type === 'uint8' ? 1 : 255);

  if (typeof ImageData !== 'function') throw new Error('toImageData needs ImageData, which only browsers have.');
  const image = new ImageData(width, height);
  const [pixels, values] = [image.data.fill(OPAQUE), data as Float32Array];
  const [channelStep, pixelStep] = isPlanar ? [pixelCount, 1] : [1, channels];
  for (const [channel, colour] of [...format].entries()) {
    const target = 'RGBA'.indexOf(colour);
    const [mean, bias, first] = [means[target], biases[target], channel * channelStep];
    for (let pixel = 0; pixel < pixelCount; pixel++) {
      pixels[4 * pixel + target] = values[first + pixel * pixelStep] * mean - bias;
    }
  }
  return image;
}

export function toDataURL(tensor: HostTensor, options: TensorToImageDataOptions | undefined): string {
  if (typeof document === 'undefined') {
    throw new Error('toDataURL needs a document. In a worker, put toImageData() on an OffscreenCanvas instead.');
  }
  const image = toImageData(tensor, options);
  const canvas = Object.assign(document.createElement('canvas'), { width: image.width, height: image.height });
  canvas.getContext('2d')?.putImageData(image, 0, 0);
  return canvas.toDataURL();
}
