// The middle square of a picture. Files are decoded in a worker, since a large photograph takes seconds.

export const SIDE = 448;

/** From here on, a picture that fails to decode is taken to be too large rather than damaged. */
const HUGE_PIXELS = 100e6;
const HUGE_SIDE = 16_384;
const HEADER_BYTES = 1 << 20;

/**
 * It is on white, since `Tensor.fromImage` would make transparent pixels black.
 * @param {CanvasImageSource} picture
 * @param {number} width
 * @param {number} height
 */
export function middleSquare(picture, width, height) {
  const context = new OffscreenCanvas(SIDE, SIDE).getContext('2d', { willReadFrequently: true });
  if (!context) throw new Error('The browser is out of memory.');
  const scale = SIDE / Math.min(width, height);
  Object.assign(context, { fillStyle: 'white', imageSmoothingQuality: 'high' });
  context.fillRect(0, 0, SIDE, SIDE);
  context.drawImage(picture, (SIDE - scale * width) / 2, (SIDE - scale * height) / 2, scale * width, scale * height);
  return context.getImageData(0, 0, SIDE, SIDE);
}

/**
 * The width and height that a PNG, GIF or JPEG file declares. A browser does not say why it refused one.
 * @param {DataView} head
 */
function declaredSize(head) {
  if (head.byteLength < 24) return undefined;
  if (head.getUint32(0) === 0x89504e47) return [head.getUint32(16), head.getUint32(20)];
  if (head.getUint32(0) === 0x47494638) return [head.getUint16(6, true), head.getUint16(8, true)];
  if (head.getUint16(0) !== 0xffd8) return undefined;
  // A JPEG is a chain of segments, and a start of frame (0xffc0 to 0xffc2) has the size.
  for (let at = 2; at + 9 <= head.byteLength; at += 2 + head.getUint16(at + 2)) {
    if ([0xffc0, 0xffc1, 0xffc2].includes(head.getUint16(at))) return [head.getUint16(at + 7), head.getUint16(at + 5)];
  }
  return undefined;
}

/** @param {string} name */
export const notAPicture = (name) =>
  `"${name}" is not a picture that this browser can read. Try a JPEG, PNG or WebP file.`;

/** @param {import('./model-files.js').NamedFile} file */
export async function decode({ path, data }) {
  const bitmap = await createImageBitmap(data).catch(async (cause) => {
    const size = declaredSize(new DataView(await data.slice(0, HEADER_BYTES).arrayBuffer()));
    if (!size) throw new Error(notAPicture(path), { cause });
    const [width, height] = size;
    const isHuge = width * height >= HUGE_PIXELS || Math.max(width, height) > HUGE_SIDE;
    const why = isHuge
      ? `is too large for this browser, at ${width}×${height} pixels. Try a smaller copy`
      : 'is damaged';
    throw new Error(`The picture "${path}" ${why}.`, { cause });
  });
  try {
    return middleSquare(bitmap, bitmap.width, bitmap.height);
  } finally {
    bitmap.close();
  }
}
