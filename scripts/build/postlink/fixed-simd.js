// Rewrites relaxed SIMD instructions as fixed ones, so that one compile serves engines with and without them.
import { join, KIND, number, Reader, SECTION, sized, vector, writeSections } from './binary.js';
import { findInstructions, readLocals, replaced } from './code.js';
import { readModule } from './module.js';

const [SIMD, V128, FIRST_RELAXED] = [0xfd, 0x7b, 0x100];
const SCRATCH_LOCALS = 3;

/** @param {number} code */
const simd = (code) => [SIMD, ...number(code)];

/** @type {(code: number) => (bits: number) => number[]} */
const shift = (code) => (bits) => [0x41, bits, ...simd(code)];

const F32 = { add: simd(0xe4), sub: simd(0xe5), mul: simd(0xe6), pmin: simd(0xea), pmax: simd(0xeb) };
const F64 = { add: simd(0xf0), sub: simd(0xf1), mul: simd(0xf2), pmin: simd(0xf6), pmax: simd(0xf7) };
const I16 = { add: simd(0x8e), mul: simd(0x95), shl: shift(0x8b), shrS: shift(0x8c), shrU: shift(0x8d) };
const I32 = { add: simd(0xae), addPairs: simd(0x7e) };
const BITSELECT = simd(0x52);

/**
 * What stands for each relaxed instruction, in the order of their opcodes.
 * @param {number} scratch The index of the first spare local.
 */
function replacements(scratch) {
  const [set, get] = [0x21, 0x20].map((opcode) => (/** @type {number} */ at) => [opcode, ...number(scratch + at)]);
  const multiplyAdds = (/** @type {typeof F32} */ { add, sub, mul }) => [
    [set(0), mul, get(0), add],
    [set(0), mul, set(1), get(0), get(1), sub],
  ];
  // As on x86, a NaN in either operand gives the second.
  const extremes = (/** @type {typeof F32} */ { pmin, pmax }) =>
    [pmin, pmax].map((pick) => [set(1), set(0), get(1), get(0), pick]);
  // Exact for the seven bits that the instruction defines. No processor drops the eighth, as this does, so the kernels'
  // probes find no byte dot product and choose other arithmetic.
  const dot = [
    ...[set(1), set(0)],
    ...[get(0), I16.shl(8), I16.shrS(8), get(1), I16.shl(9), I16.shrU(9), I16.mul],
    ...[get(0), I16.shrS(8), get(1), I16.shl(1), I16.shrU(9), I16.mul, I16.add],
  ];
  return [
    [simd(0x0e)], // Swizzle.
    ...[0xf8, 0xf9, 0xfc, 0xfd].map((saturatingTruncation) => [simd(saturatingTruncation)]),
    ...[F32, F64].flatMap(multiplyAdds),
    ...[[BITSELECT], [BITSELECT], [BITSELECT], [BITSELECT]],
    ...[F32, F64].flatMap(extremes),
    [simd(0x82)], // Q15 product.
    dot,
    [set(2), ...dot, I32.addPairs, get(2), I32.add],
  ].map(join);
}

/**
 * @param {Buffer} body
 * @param {number} parameters
 */
function fixedBody(body, parameters) {
  const relaxed = findInstructions(body, (opcode, code) => opcode === SIMD && code >= FIRST_RELAXED);
  if (relaxed.length === 0) return body;
  const reader = new Reader(body);
  const locals = readLocals(reader);
  const fixed = replacements(locals.reduce((sum, { count }) => sum + count, parameters));
  const declared = [...locals, { count: SCRATCH_LOCALS, type: V128 }].map(({ count, type }) => [
    ...number(count),
    type,
  ]);
  return join([
    vector(declared),
    replaced(body, relaxed, ({ code }) => fixed[code - FIRST_RELAXED]).subarray(reader.at),
  ]);
}

/** @param {Buffer} wasm */
export function withFixedSimd(wasm) {
  const { sections, types, importedFunctions, parameterCounts, bodies } = readModule(wasm);
  const defined = types[KIND.function].slice(importedFunctions);
  const code = vector(
    bodies.map(({ body }, at) => sized(fixedBody(body, parameterCounts[new Reader(defined[at]).number()]))),
  );
  return writeSections(sections.map((section) => (section.id === SECTION.code ? { ...section, body: code } : section)));
}
