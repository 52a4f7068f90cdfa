// Reads and edits the instructions of a function's body.
import { join, Reader } from './binary.js';

const [BR_TABLE, TYPED_SELECT] = [0x0e, 0x1c];
/** `call`, `return_call` and `ref.func`. */
const NAMES_A_FUNCTION = [0x10, 0x12, 0xd2];

/** @typedef {[first: number, last: number, numbers: number, bytes?: number][]} Immediates By range of opcodes. */

/** @type {Immediates} */
const PLAIN = [
  [0x00, 0x01, 0],
  [0x02, 0x04, 1], // Blocks.
  [0x05, 0x05, 0],
  [0x0b, 0x0b, 0],
  [0x0c, 0x0d, 1],
  [0x0f, 0x0f, 0],
  [0x10, 0x10, 1], // Calls.
  [0x11, 0x11, 2],
  [0x12, 0x12, 1],
  [0x13, 0x13, 2],
  [0x1a, 0x1b, 0],
  [0x20, 0x26, 1], // Locals, globals and tables.
  [0x28, 0x3e, 2], // Loads and stores.
  [0x3f, 0x42, 1],
  [0x43, 0x43, 0, 4],
  [0x44, 0x44, 0, 8],
  [0x45, 0xc4, 0],
  [0xd0, 0xd0, 1],
  [0xd1, 0xd1, 0],
  [0xd2, 0xd2, 1],
];

/** @type {Record<number, Immediates>} */
const PREFIXED = {
  // Saturating conversions and bulk operations.
  0xfc: [
    [0, 7, 0],
    [8, 8, 2],
    [9, 9, 1],
    [10, 10, 2],
    [11, 11, 1],
    [14, 14, 2],
    [15, 17, 1],
  ],
  // SIMD.
  0xfd: [
    [0, 11, 2],
    [12, 13, 0, 16],
    [14, 20, 0],
    [21, 34, 0, 1],
    [35, 83, 0],
    [84, 91, 2, 1],
    [92, 93, 2],
    [94, 0x113, 0],
  ],
  // Atomics.
  0xfe: [
    [0, 2, 2],
    [3, 3, 0, 1],
    [0x10, 0x4e, 2],
  ],
};

/**
 * Steps over an instruction's immediates, and gives the opcode that follows a prefix.
 * @param {Reader} reader
 * @param {number} opcode
 */
function skipRest(reader, opcode) {
  if (opcode === BR_TABLE || opcode === TYPED_SELECT) {
    reader.vector(() => reader.number());
    // A branch table ends with its default.
    if (opcode === BR_TABLE) reader.number();
    return opcode;
  }
  const prefixed = PREFIXED[opcode];
  const code = prefixed ? reader.number() : opcode;
  const row = (prefixed ?? PLAIN).find((row) => row[0] <= code && code <= row[1]);
  if (!row) throw new Error(`The build does not know the instruction ${opcode}${prefixed ? ` ${code}` : ''}.`);
  for (let count = 0; count < row[2]; count++) reader.number();
  reader.at += row[3] ?? 0;
  return code;
}

/** @param {Reader} reader At the start of a body. Gives its locals, as runs of one type. */
export const readLocals = (reader) => reader.vector(() => ({ count: reader.number(), type: reader.byte() }));

/** @typedef {{ start: number, end: number }} Span */

/**
 * @param {Buffer} body
 * @param {(opcode: number, code: number) => boolean} isWanted `code` is what follows a prefix.
 * @returns {(Span & { code: number })[]}
 */
export function findInstructions(body, isWanted) {
  const reader = new Reader(body);
  const found = [];
  readLocals(reader);
  while (!reader.isDone) {
    const [start, opcode] = [reader.at, reader.byte()];
    const code = skipRest(reader, opcode);
    if (isWanted(opcode, code)) found.push({ start, end: reader.at, code });
  }
  return found;
}

/**
 * @template {Span} T
 * @param {Buffer} body
 * @param {T[]} spans In order.
 * @param {(span: T) => import('./binary.js').Piece} replacement
 */
export function replaced(body, spans, replacement) {
  const pieces = spans.flatMap((span, index) => [
    body.subarray(spans[index - 1]?.end ?? 0, span.start),
    replacement(span),
  ]);
  return join([...pieces, body.subarray(spans.at(-1)?.end ?? 0)]);
}

/** @typedef {Span & { target: number }} Mention Where a function's index is written. */

/**
 * @param {Buffer} body
 * @returns {Mention[]}
 */
export const mentionsIn = (body) =>
  findInstructions(body, (opcode) => NAMES_A_FUNCTION.includes(opcode)).map(({ start, end }) => ({
    start: start + 1,
    end,
    target: new Reader(body.subarray(start + 1)).number(),
  }));
