// Reads as much of a module as the build's rewrites need.
import { KIND, Reader, readSections, SECTION } from './binary.js';

/** @param {Reader} reader */
function limits(reader) {
  const [flags] = [reader.byte(), reader.number()];
  if (flags & 1) reader.number();
}

/** @type {((reader: Reader) => unknown)[]} Passes over a type, by kind. */
const TYPES = [
  (reader) => reader.number(),
  (reader) => [reader.byte(), limits(reader)],
  limits,
  (reader) => [reader.byte(), reader.byte()],
];

/**
 * @param {Reader} reader
 * @param {number} kind
 */
const typeOf = (reader, kind) => reader.raw(() => TYPES[kind](reader));

/** @param {Reader} reader An expression that is one integer. */
function constant(reader) {
  const [opcode, value, end] = [reader.byte(), reader.signed(), reader.byte()];
  if ((opcode !== 0x41 && opcode !== 0x42) || end !== 0x0b) throw new Error('The wasm has a computed initial value.');
  return value;
}

/** @param {Reader} reader */
function elements(reader) {
  const flags = reader.number();
  if (flags !== 0 && flags !== 2) throw new Error(`The wasm has an element segment of form ${flags}.`);
  const [table, first] = [flags && reader.number(), constant(reader)];
  if (flags) reader.byte();
  return reader.vector(() => reader.number()).map((target, index) => ({ table, slot: first + index, target }));
}

/** @param {Reader} reader `at` is where the segment's bytes start in the section. */
function segment(reader) {
  if (reader.number() === 0) constant(reader);
  const bytes = reader.sized();
  return { bytes, at: reader.at - bytes.length };
}

/** @param {Buffer} wasm */
export function readModule(wasm) {
  const sections = readSections(wasm);
  /** @param {number | string} key An id, or a custom section's name. */
  const section = (key) => sections.find(({ id, name }) => id === key || name === key)?.body;
  /** @type {<T>(id: number, read: (reader: Reader) => T) => T[]} */
  const list = (id, read) => new Reader(section(id) ?? Buffer.of(0)).vector(read);

  const imports = list(SECTION.import, (reader) => {
    const [, , kind] = [reader.name(), reader.name(), reader.byte()];
    return { kind, type: typeOf(reader, kind) };
  });
  const imported = (/** @type {number} */ wanted) =>
    imports.filter(({ kind }) => kind === wanted).map(({ type }) => type);
  /** @type {(kind: number, id: number, rest?: (reader: Reader) => unknown) => Buffer[]} */
  const all = (kind, id, rest) => [
    ...imported(kind),
    ...list(id, (reader) => {
      const type = typeOf(reader, kind);
      rest?.(reader);
      return type;
    }),
  ];
  const start = section(SECTION.start);
  return {
    sections,
    section,
    /** By kind and then by index, imports first. */
    types: [
      all(KIND.function, SECTION.function),
      all(KIND.table, SECTION.table),
      all(KIND.memory, SECTION.memory),
      all(KIND.global, SECTION.global, constant),
    ],
    /** By index of type. */
    parameterCounts: list(SECTION.type, (reader) => {
      const [, parameters] = [reader.byte(), reader.sized(), reader.sized()];
      return parameters.length;
    }),
    hasSharedMemory: imported(KIND.memory).length > 0,
    importedFunctions: imported(KIND.function).length,
    exports: list(SECTION.export, (reader) => ({ name: reader.name(), kind: reader.byte(), index: reader.number() })),
    start: start && new Reader(start).number(),
    slots: list(SECTION.element, elements).flat(),
    /** `end` is where a body ends in the section. */
    bodies: list(SECTION.code, (reader) => ({ body: reader.sized(), end: reader.at })),
    segments: list(SECTION.data, segment),
  };
}

/** @typedef {ReturnType<typeof readModule>} Module */

/** @param {Module} module The functions that JavaScript or the instance's start calls. */
export function entriesOf({ exports, start }) {
  const entries = exports.filter(({ kind }) => kind === KIND.function).map(({ index }) => index);
  return start === undefined ? entries : [...entries, start];
}

/**
 * Everything that `roots` lead to, themselves included.
 * @template T
 * @param {Iterable<T>} roots
 * @param {(node: T) => Iterable<T>} next
 */
export function reach(roots, next) {
  // The loop also visits what it adds.
  const reached = new Set(roots);
  for (const node of reached) for (const other of next(node)) reached.add(other);
  return reached;
}
