// Sizes and values for a model's inputs, from the names and layouts that exporters commonly use.

/**
 * @typedef {import('weft-onnx').InferenceSession.TensorValueMetadata & { hasRank: boolean }} Port
 *
 * @typedef {object} Settings
 * @property {Map<string, number>} sizes Of the free dimensions, by `sizeKey`.
 * @property {Map<string, number[]>} shapes Of the inputs that declare no rank, by name.
 * @property {Map<string, number | undefined>} fills By `familyOf`. Undefined is random.
 */

/** Short text or a small picture; a frame of sound; a spectrogram; the least that there can be. */
const SCALES = [
  { length: 64, features: 64, side: 224, anyShape: [1, 64] },
  { length: 512, features: 1, side: 256, anyShape: [1, 3, 224, 224] },
  { length: 3000, features: 80, side: 224, anyShape: [64] },
  { length: 1, features: 1, side: 32, anyShape: [] },
];

/** @type {(port: Port, axis: number) => string} Axes of one name share a size. */
const sizeKey = ({ name, shape }, axis) => String(shape[axis]) || `${familyOf(name)}, axis ${axis}`;

/**
 * Inputs that differ only in a number, as the layers of a KV cache do, are set together.
 * @param {string} name
 */
export const familyOf = (name) => name.replace(/(?<=[._])\d+(?=[._])/g, '*');

/**
 * @param {Port} port
 * @param {number} axis
 * @param {(typeof SCALES)[number]} scale
 */
function usualSize({ shape }, axis, { length, features, side }) {
  const name = String(shape[axis]);
  if (/batch/i.test(name) || (axis === 0 && !/seq|len|token/i.test(name))) return 1;
  // With an empty KV cache, a decoder's other lengths are all equal.
  if (/past/i.test(name) && !name.includes('+')) return 0;
  if (shape.length === 4) return (axis === 1 && shape[3] !== 3) || /channel/i.test(name) ? 3 : side;
  return shape.length === 3 && axis === 1 && typeof shape[2] !== 'number' ? features : length;
}

/**
 * One is a valid mask, token and length, where a random integer might be out of range.
 * @param {Port} port
 */
function usualFill({ name, type }) {
  if (/^(sr|sampl(e|ing)_?rate)$/i.test(name)) return 16_000;
  if (/use_cache/i.test(name)) return 0;
  return type.startsWith('float') && !/mask/i.test(name) ? undefined : 1;
}

/**
 * Settings to try, likeliest first.
 * @param {Port[]} ports
 * @returns {Settings[]}
 */
export function guessesFor(ports) {
  const fills = new Map(ports.map((port) => [familyOf(port.name), usualFill(port)]));
  const guesses = SCALES.flatMap((scale) =>
    // A size that the first input lacks is either another length, or the batch of a state.
    [false, true].map((othersAreBatches) => {
      /** @type {Settings} */
      const settings = { sizes: new Map(), shapes: new Map(), fills };
      for (const [index, port] of ports.entries()) {
        if (!port.hasRank) settings.shapes.set(port.name, scale.anyShape);
        for (const [axis, size] of port.shape.entries()) {
          if (typeof size === 'number' || settings.sizes.has(sizeKey(port, axis))) continue;
          settings.sizes.set(sizeKey(port, axis), othersAreBatches && index > 0 ? 1 : usualSize(port, axis, scale));
        }
      }
      return settings;
    }),
  );
  return [...new Map(guesses.map((guess) => [JSON.stringify([...guess.sizes, ...guess.shapes]), guess])).values()];
}

/**
 * @param {Port[]} ports
 * @param {Settings} settings
 * @returns {import('./feeds.js').Input[]}
 */
export const inputsFor = (ports, { sizes, shapes, fills }) =>
  ports.map((port) => ({
    name: port.name,
    type: port.type,
    dims:
      shapes.get(port.name) ??
      port.shape.map((size, axis) => (typeof size === 'number' ? size : Number(sizes.get(sizeKey(port, axis))))),
    fill: fills.get(familyOf(port.name)),
  }));
