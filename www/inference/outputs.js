// What a run gave: its values in brief, and how far two runtimes' are apart.

/** @typedef {{ name: string, type: string, dims: readonly number[], data: ArrayLike<number | bigint | string> }} Output */

const MAX_VALUES_SHOWN = 6;
const MAX_TEXT_SHOWN = 60;

/** @param {number} bits */
function halfToFloat(bits) {
  const [sign, exponent, fraction] = [bits & 0x8000 ? -1 : 1, (bits >> 10) & 31, (bits & 1023) / 1024];
  if (exponent === 31) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? 2 ** (exponent - 15) * (1 + fraction) : 2 ** -14 * fraction);
}

/**
 * @param {import('weft-onnx').InferenceSession.ReturnType} results
 * @returns {Output[]}
 */
export const outputsOf = (results) =>
  Object.entries(results).map(([name, { type, dims, data }]) => {
    // A browser without Float16Array gives the bits.
    const isBits = type === 'float16' && data instanceof Uint16Array;
    return { name, type, dims, data: isBits ? Float32Array.from(data, halfToFloat) : data };
  });

/**
 * The first values, the range of the finite ones, and how many are not.
 * @param {Output} output
 */
export function digest({ name, type, dims, data }) {
  let [min, max, nans, infinities] = [Infinity, -Infinity, 0, 0];
  for (let index = 0; type !== 'string' && index < data.length; index++) {
    const value = Number(data[index]);
    if (Number.isNaN(value)) nans++;
    else if (!Number.isFinite(value)) infinities++;
    else {
      min = Math.min(min, value);
      max = Math.max(max, value);
    }
  }
  const first = Array.from({ length: Math.min(data.length, MAX_VALUES_SHOWN) }, (_, index) =>
    type === 'string' ? String(data[index]).slice(0, MAX_TEXT_SHOWN) : data[index],
  );
  return { name, type, dims, size: data.length, first, range: min <= max ? [min, max] : undefined, nans, infinities };
}

/**
 * @param {Output} ours
 * @param {Output | undefined} theirs
 */
function distance({ name, dims, data }, theirs) {
  const apart = { name, largest: Infinity, overall: Infinity };
  if (!theirs || String(theirs.dims) !== String(dims)) return apart;
  let [difference, magnitude, errors, squares] = [0, 0, 0, 0];
  for (let index = 0; index < data.length; index++) {
    const expected = Number(theirs.data[index]);
    if (Number.isFinite(expected)) {
      magnitude = Math.max(magnitude, Math.abs(expected));
      squares += expected ** 2;
    }
    if (data[index] === theirs.data[index] || Object.is(data[index], theirs.data[index])) continue;
    const error = Math.abs(Number(data[index]) - expected);
    // A NaN or a string that only one side has is as far off as can be.
    if (!Number.isFinite(error) || error === 0) return apart;
    difference = Math.max(difference, error);
    errors += error ** 2;
  }
  return { name, largest: difference && difference / magnitude, overall: errors && Math.sqrt(errors / squares) };
}

/**
 * The output that differs most. `largest` is its worst element's error over its largest magnitude, and `overall` the
 * same for the root mean square. Each output has its own scale, so that a large one does not hide a small one.
 * @param {Output[]} ours
 * @param {Output[]} theirs
 */
export function compareOutputs(ours, theirs) {
  const others = new Map(theirs.map((output) => [output.name, output]));
  return ours
    .map((output) => distance(output, others.get(output.name)))
    .reduce((worst, next) => (next.largest > worst.largest ? next : worst), { name: '', largest: 0, overall: 0 });
}
