// Reads safetensors files: a length, a JSON header of that length, and the data.

/** @typedef {{ name: string, dtype: string, shape: number[], bytes: Uint8Array }} Stored */

/**
 * @param {Buffer} file
 * @returns {Stored[]}
 */
export function readSafetensors(file) {
  const start = 8 + Number(file.readBigUInt64LE());
  return Object.entries(JSON.parse(file.toString('utf8', 8, start)))
    .filter(([name]) => name !== '__metadata__')
    .map(([name, { dtype, shape, data_offsets: offsets }]) => {
      return { name, dtype, shape, bytes: file.subarray(start + offsets[0], start + offsets[1]) };
    });
}

/**
 * A bfloat16 is the upper half of a float32.
 * @param {Stored} tensor
 */
export function widenBfloat16({ name, dtype, bytes }) {
  if (dtype !== 'BF16') throw new Error(`The tensor ${name} is ${dtype}, not BF16.`);
  const words = new Uint32Array(bytes.length / 2);
  for (let index = 0; index < words.length; index++) {
    words[index] = (bytes[2 * index] << 16) | (bytes[2 * index + 1] << 24);
  }
  return new Float32Array(words.buffer);
}
