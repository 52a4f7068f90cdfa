// The WebAssembly binary format's numbers, names, vectors and sections.

export const SECTION = {
  custom: 0,
  type: 1,
  import: 2,
  function: 3,
  table: 4,
  memory: 5,
  global: 6,
  export: 7,
  start: 8,
  element: 9,
  code: 10,
  data: 11,
};

/** What an import or an export is. */
export const KIND = { function: 0, table: 1, memory: 2, global: 3 };

const HEADER = [0, 0x61, 0x73, 0x6d, 1, 0, 0, 0];

export class Reader {
  at = 0;

  /** @param {Buffer} bytes */
  constructor(bytes) {
    this.bytes = bytes;
  }

  get isDone() {
    return this.at >= this.bytes.length;
  }

  byte() {
    if (this.isDone) throw new Error('The wasm ends too soon.');
    return this.bytes[this.at++];
  }

  /** An unsigned LEB128. It also steps over a signed one. */
  number() {
    for (let [value, scale] = [0, 1]; ; scale *= 128) {
      const byte = this.byte();
      value += (byte & 127) * scale;
      if (byte < 128) return value;
    }
  }

  signed() {
    const [start, value] = [this.at, this.number()];
    return this.bytes[this.at - 1] & 64 ? value - 128 ** (this.at - start) : value;
  }

  /** Bytes that follow their count. */
  sized() {
    const size = this.number();
    return this.bytes.subarray(this.at, (this.at += size));
  }

  name() {
    return this.sized().toString();
  }

  /**
   * @template T
   * @param {(reader: Reader) => T} read
   */
  vector(read) {
    return Array.from({ length: this.number() }, () => read(this));
  }

  /**
   * The bytes that `read` passes over.
   * @param {() => unknown} read
   */
  raw(read) {
    const start = this.at;
    read();
    return this.bytes.subarray(start, this.at);
  }
}

/** @typedef {Uint8Array | number[]} Piece */

/** @param {Piece[]} pieces */
export const join = (pieces) =>
  Buffer.concat(pieces.map((piece) => (Array.isArray(piece) ? Buffer.from(piece) : piece)));

/**
 * @param {number} value
 * @returns {number[]}
 */
export const number = (value) => (value < 128 ? [value] : [(value & 127) | 128, ...number(value >>> 7)]);

/**
 * A value that is not negative, as a signed LEB128.
 * @param {number} value
 * @returns {number[]}
 */
const signed = (value) => (value < 64 ? [value] : [(value & 127) | 128, ...signed(value >>> 7)]);

/** @param {number} value */
export const constant = (value) => [0x41, ...signed(value), 0x0b];

/** @param {Piece} bytes */
export const sized = (bytes) => join([number(bytes.length), bytes]);

/** @param {string} text */
export const name = (text) => sized(Buffer.from(text));

/** @param {Piece[]} items */
export const vector = (items) => join([number(items.length), ...items]);

/** @typedef {{ id: number, name?: string, body: Buffer }} Section Only a custom section has a name. */

/**
 * @param {Buffer} wasm
 * @returns {Section[]}
 */
export function readSections(wasm) {
  const reader = new Reader(wasm.subarray(HEADER.length));
  const sections = [];
  while (!reader.isDone) {
    const [id, inside] = [reader.byte(), new Reader(reader.sized())];
    const name = id === SECTION.custom ? inside.name() : undefined;
    sections.push({ id, name, body: inside.bytes.subarray(inside.at) });
  }
  return sections;
}

/** @param {Section[]} sections */
export function writeSections(sections) {
  const write = (/** @type {Section} */ { id, name: title, body }) =>
    join([[id], sized(title === undefined ? body : join([name(title), body]))]);
  return join([HEADER, ...sections.map(write)]);
}

/**
 * Leaves out the custom sections whose names match.
 * @param {Buffer} wasm
 * @param {RegExp} names
 */
export const without = (wasm, names) =>
  writeSections(readSections(wasm).filter(({ name }) => name === undefined || !names.test(name)));
