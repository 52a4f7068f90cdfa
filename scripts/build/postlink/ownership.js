// Works out, from the linker's relocations, which table slots and constants only a part can reach.
//
// A static named `PART_NAME` is the door to a part: the data behind it stays in the base, but its function pointers
// lead into the part. Whatever the exports reach by any other way stays, so a missed door costs bytes, never a trap.
import { Reader, SECTION } from './binary.js';
import { entriesOf, reach, readModule } from './module.js';

const DOOR = /\dPART_([A-Z]+)/;

/** Helper threads have no parts, and run whatever closures the CPU backend hands them. */
const ON_EVERY_THREAD = /weft_(cpu|kernels)/;

// From the tool conventions' Linking.md.
const [FUNCTION, DATA, SECTION_SYMBOL] = [0, 1, 3];
const [UNDEFINED, EXPORTED, EXPLICIT_NAME] = [0x10, 0x20, 0x40];
const [SEGMENT_INFO, SYMBOL_TABLE] = [5, 8];
const [FUNCTION_INDEX, ADDRESS_I32, TYPE_INDEX] = [0, 5, 6];
const HAS_ADDEND = [3, 4, 5, 8, 9, 11, 14, 15, 16, 17, 21, 22, 23, 25];

/**
 * A function, a function's slot in the table, or an object in memory, with all that it refers to.
 * @typedef {{ next: Item[], slot?: number }} Item
 * @typedef {Item & { name: string, flags: number, segment: number, start: number, end: number }} Datum
 * @typedef {{ kind: number, index?: number, name?: string, datum?: Datum }} LinkerSymbol
 */

/**
 * @param {Reader} reader
 * @returns {LinkerSymbol}
 */
function symbol(reader) {
  const [kind, flags] = [reader.byte(), reader.number()];
  if (kind !== DATA) {
    const isNamed = kind !== SECTION_SYMBOL && (!(flags & UNDEFINED) || flags & EXPLICIT_NAME);
    return { kind, index: reader.number(), name: isNamed ? reader.name() : undefined };
  }
  const name = reader.name();
  if (flags & UNDEFINED) return { kind };
  const [segment, start, size] = [reader.number(), reader.number(), reader.number()];
  return { kind, datum: { next: [], name, flags, segment, start, end: start + size } };
}

/** @param {import('./module.js').Module} module */
function readLinking({ section }) {
  /** @param {string} name */
  const open = (name) => {
    const body = section(name);
    if (!body) throw new Error(`The linker left no section "${name}".`);
    // A version, or the section that the relocations apply to.
    const reader = new Reader(body);
    reader.number();
    return reader;
  };
  const [linking, subsections] = [open('linking'), /** @type {Reader[]} */ ([])];
  while (!linking.isDone) subsections[linking.byte()] = new Reader(linking.sized());
  const symbols = subsections[SYMBOL_TABLE].vector(symbol);
  const segments = subsections[SEGMENT_INFO].vector((reader) => [reader.name(), reader.number(), reader.number()]);
  /** @param {Reader} reader */
  const relocation = (reader) => {
    const [type, at, index] = [reader.byte(), reader.number(), reader.number()];
    return { type, at, target: symbols[index], addend: HAS_ADDEND.includes(type) ? reader.signed() : 0 };
  };
  const [inCode, inData] = ['reloc.CODE', 'reloc.DATA'].map((name) =>
    open(name)
      .vector(relocation)
      .filter(({ type }) => type !== TYPE_INDEX)
      .sort((a, b) => a.at - b.at),
  );
  return { symbols, inCode, inData, readOnly: segments.findIndex(([name]) => name === '.rodata') };
}

/**
 * @param {import('./module.js').Module} module
 * @param {ReturnType<typeof readLinking>} linking
 */
function referenceGraph(module, { symbols, inCode, inData }) {
  /** @type {Item[]} */
  const functions = module.types[FUNCTION].map(() => ({ next: [] }));
  const slots = new Map(module.slots.map(({ slot, target }) => [target, { next: [functions[target]], slot }]));
  const data = symbols.flatMap(({ datum }) => datum ?? []);
  /** @type {Item[]} */
  const roots = [
    ...entriesOf(module).map((index) => functions[index]),
    ...data.filter(({ flags }) => flags & EXPORTED),
  ];
  for (const { kind, index = 0, name = '' } of module.hasSharedMemory ? symbols : []) {
    const slot = kind === FUNCTION && slots.get(index);
    if (slot && ON_EVERY_THREAD.test(name)) roots.push(slot);
  }

  /**
   * @param {(typeof inCode)[0]} relocation
   * @returns {Item[]}
   */
  const targets = ({ type, target: { kind, index = 0, datum } }) => {
    if (kind !== FUNCTION) return datum ? [datum] : [];
    return [(type !== FUNCTION_INDEX && slots.get(index)) || functions[index]];
  };
  let body = 0;
  for (const relocation of inCode) {
    while (module.bodies[body].end <= relocation.at) body++;
    functions[module.importedFunctions + body].next.push(...targets(relocation));
  }
  const pointers = new Map(inData.map((relocation) => [relocation.at, relocation]));
  const stray = new Set(inData);
  for (const datum of data) {
    // Zeroed statics have no segment.
    const { at } = module.segments[datum.segment] ?? {};
    for (let offset = datum.start; at !== undefined && offset < datum.end; offset++) {
      const relocation = pointers.get(at + offset);
      if (relocation) datum.next.push(...targets(relocation));
      if (relocation) stray.delete(relocation);
    }
  }
  return { data, roots: [...roots, ...[...stray].flatMap(targets)] };
}

/**
 * Where the constants lie in memory, which a build with threads says only in code. Every pointer to one must agree.
 * @param {import('./module.js').Module} module
 * @param {ReturnType<typeof readLinking>} linking
 */
function addressOfConstants(module, { inData, readOnly }) {
  const section = /** @type {Buffer} */ (module.section(SECTION.data));
  const addresses = new Set(
    inData.flatMap(({ type, at, addend, target: { datum } }) =>
      type === ADDRESS_I32 && datum?.segment === readOnly ? section.readUInt32LE(at) - addend - datum.start : [],
    ),
  );
  if (addresses.size !== 1) throw new Error("The linker's symbols disagree with its pointers.");
  return [...addresses][0];
}

/**
 * @typedef {object} Ownership
 * @property {Buffer} constants The read-only segment.
 * @property {number} address Where that lies in memory.
 * @property {Map<string, { slots: Set<number>, bytes: Uint8Array }>} parts What each reaches and the base does not.
 *   `bytes` has a 1 for each such byte of the constants. Parts may overlap.
 */

/**
 * @param {Buffer} linked The output of the linker with `--emit-relocs`.
 * @returns {Ownership}
 */
export function findOwnership(linked) {
  const module = readModule(linked);
  const linking = readLinking(module);
  const { data, roots } = referenceGraph(module, linking);
  const constants = module.segments[linking.readOnly].bytes;
  /** @type {Map<Item, string>} */
  const doors = new Map();
  for (const datum of data) {
    const [, name] = DOOR.exec(datum.name) ?? [];
    if (name) doors.set(datum, name.toLowerCase());
  }
  const base = reach(roots, (item) => (doors.has(item) ? [] : item.next));
  const onlyData = (/** @type {Item} */ { next }) => next.filter((item) => 'segment' in item);
  const kept = new Set([...base, ...reach(doors.keys(), onlyData)]);

  /** @param {Set<Item>} items */
  const bytesOf = (items) => {
    const bytes = new Uint8Array(constants.length);
    for (const datum of data) {
      if (datum.segment === linking.readOnly && items.has(datum)) bytes.fill(1, datum.start, datum.end);
    }
    return bytes;
  };
  // The linker lets strings share their ends, so objects may overlap.
  const keptBytes = bytesOf(kept);
  /** @type {Ownership['parts']} */
  const parts = new Map();
  for (const part of [...new Set(doors.values())].sort()) {
    const ownDoors = [...doors.keys()].filter((door) => doors.get(door) === part);
    const own = reach(ownDoors, ({ next }) => next.filter((item) => !base.has(item)));
    const slots = new Set([...own].flatMap(({ slot }) => slot ?? []));
    parts.set(part, { slots, bytes: bytesOf(own).map((isOwn, at) => isOwn & ~keptBytes[at]) });
  }
  return { constants, address: addressOfConstants(module, linking), parts };
}
