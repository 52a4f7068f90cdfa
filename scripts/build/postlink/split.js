// Splits a finished module into a base and parts. A part imports the base's memory, tables, globals and functions, and
// instantiating it fills in the table slots and the constants that the base leaves blank.
//
// Slots and addresses are as the linker left them, whatever wasm-bindgen and wasm-opt did to the functions since.
import { createHash } from 'node:crypto';

import { constant, join, KIND, name, number, SECTION, sized, vector, writeSections } from './binary.js';
import { mentionsIn, replaced } from './code.js';
import { entriesOf, reach, readModule } from './module.js';
import { orderForGzip } from './order.js';

/** A segment's header costs more than writing this many bytes of the base's again. */
const MAX_GAP = 8;

/**
 * @typedef {import('./module.js').Module} Module
 * @typedef {{ body: Buffer, mentions: import('./code.js').Mention[] }} Code
 * @typedef {{ kind: number, index: number }} Shared Something of the base's that a part uses.
 */

/** @param {Iterable<number>} numbers */
const sorted = (numbers) => [...numbers].sort((a, b) => a - b);

/**
 * Groups sorted items whose positions are at most `gap` apart.
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number} position
 * @param {number} gap
 */
function runs(items, position, gap) {
  /** @type {T[][]} */
  const groups = [];
  items.forEach((item, index) => {
    if (index === 0 || position(item) - position(items[index - 1]) > gap + 1) groups.push([]);
    groups[groups.length - 1].push(item);
  });
  return groups;
}

/**
 * The sections that define some of the module's functions, numbered after `imported`, and put them in the table.
 * @param {Module} module
 * @param {Code[]} codes
 * @param {{ imported: number[], own: number[], slots: Module['slots'] }} selection
 */
function functionSections(module, codes, { imported, own, slots }) {
  const defined = orderForGzip(own.map((old) => codes[old].body)).map((at) => own[at]);
  const indices = new Map([...imported, ...defined].map((old, index) => [old, index]));
  const indexOf = (/** @type {number} */ old) => /** @type {number} */ (indices.get(old));
  const element = (/** @type {Module['slots']} */ run) =>
    join([
      [2],
      number(run[0].table),
      constant(run[0].slot),
      [0],
      vector(run.map(({ target }) => number(indexOf(target)))),
    ]);
  const renumbered = (/** @type {Code} */ { body, mentions }) =>
    replaced(body, mentions, ({ target }) => number(indexOf(target)));
  return {
    indexOf,
    functions: vector(defined.map((old) => module.types[KIND.function][old])),
    elements: vector(runs(slots, ({ slot }) => slot, 0).map(element)),
    code: vector(defined.map((old) => sized(renumbered(codes[old])))),
  };
}

/**
 * @param {Buffer} wasm
 * @param {import('./ownership.js').Ownership} ownership
 * @returns {Record<string, Buffer>} The base, as `base`, and each part.
 */
export function split(wasm, { constants, address, parts }) {
  const module = readModule(wasm);
  const mark = {
    id: SECTION.custom,
    name: 'weft.split',
    body: Buffer.from(createHash('sha256').update(wasm).digest('hex').slice(0, 16)),
  };
  const imported = Array.from({ length: module.importedFunctions }, (_, index) => index);
  /** @type {Code[]} */
  const codes = [
    ...imported.map(() => ({ body: Buffer.of(), mentions: [] })),
    ...module.bodies.map(({ body }) => ({ body, mentions: mentionsIn(body) })),
  ];
  const callees = (/** @type {number} */ index) => codes[index].mentions.map(({ target }) => target);

  const baseSlots = module.slots.filter(({ slot }) => ![...parts.values()].some(({ slots }) => slots.has(slot)));
  const base = reach([...imported, ...entriesOf(module), ...baseSlots.map(({ target }) => target)], callees);

  /** @type {Map<string, Shared & { name: string }>} */
  const shared = new Map();
  /** @param {Shared} item */
  const share = ({ kind, index }) => {
    const key = `${kind} ${index}`;
    const item = shared.get(key) ?? { kind, index, name: String(shared.size) };
    shared.set(key, item);
    return join([name('base'), name(item.name), [kind], module.types[kind][index]]);
  };

  /** @type {Record<string, Buffer>} */
  const files = {};
  for (const [part, { slots: ownSlots, bytes }] of parts) {
    const slots = module.slots.filter(({ slot }) => ownSlots.has(slot));
    const used = sorted(
      reach(
        slots.map(({ target }) => target),
        (index) => (base.has(index) ? [] : callees(index)),
      ),
    );
    const [borrowed, own] = [true, false].map((isBase) => used.filter((index) => base.has(index) === isBase));
    const { functions, elements, code } = functionSections(module, codes, { imported: borrowed, own, slots });
    const imports = module.types.flatMap((types, kind) =>
      (kind === KIND.function ? borrowed : [...types.keys()]).map((index) => share({ kind, index })),
    );
    const segments = runs(
      [...bytes.keys()].filter((at) => bytes[at]),
      Number,
      MAX_GAP,
    ).map((run) => join([[0], constant(address + run[0]), sized(constants.subarray(run[0], run[run.length - 1] + 1))]));
    const sections = [
      { id: SECTION.type, body: /** @type {Buffer} */ (module.section(SECTION.type)) },
      { id: SECTION.import, body: vector(imports) },
      { id: SECTION.function, body: functions },
      { id: SECTION.element, body: elements },
      { id: SECTION.code, body: code },
      { id: SECTION.data, body: vector(segments) },
    ];
    files[part] = writeSections([mark, ...sections]);
  }

  const own = sorted(base).slice(imported.length);
  const { indexOf, functions, elements, code } = functionSections(module, codes, { imported, own, slots: baseSlots });
  const exports = [...module.exports, ...shared.values()].map(({ name: title, kind, index }) =>
    join([name(title), [kind], number(kind === KIND.function ? indexOf(index) : index)]),
  );
  const data = Buffer.from(/** @type {Buffer} */ (module.section(SECTION.data)));
  const segment = module.segments.find(({ bytes }) => bytes.equals(constants));
  if (!segment) throw new Error('The constants have changed since the link.');
  for (const { bytes } of parts.values()) bytes.forEach((isOwn, at) => isOwn && (data[segment.at + at] = 0));
  /** @type {Record<number, Buffer>} */
  const rewritten = {
    [SECTION.function]: functions,
    [SECTION.export]: vector(exports),
    [SECTION.start]: join([number(indexOf(module.start ?? 0))]),
    [SECTION.element]: elements,
    [SECTION.code]: code,
    [SECTION.data]: data,
  };
  const sections = module.sections.filter(({ id }) => id !== SECTION.custom);
  return {
    ...files,
    base: writeSections([mark, ...sections.map(({ id, body }) => ({ id, body: rewritten[id] ?? body }))]),
  };
}
