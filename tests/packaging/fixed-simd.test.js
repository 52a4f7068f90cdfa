// The rewrite that makes the binaries without relaxed SIMD, one instruction at a time.
import assert from 'node:assert/strict';
import { test } from 'node:test';

import { join, name, number, sized, vector, writeSections } from '../../scripts/build/postlink/binary.js';
import { withFixedSimd } from '../../scripts/build/postlink/fixed-simd.js';

/** Applies an instruction to the operands, in a function that has a parameter and a local to keep apart from. */
function apply(opcode, operands, Result) {
  const load = (_, at) => [0x20, 0, 0xfd, 0, 4, 16 * at];
  const store = [0xfd, 0x0b, 4, 0];
  const body = join([[1, 1, 0x7f], [0x20, 1], ...operands.map(load), [0xfd, ...number(opcode)], store, [0x0b]]);
  const relaxed = writeSections([
    { id: 1, body: vector([[0x60, 1, 0x7f, 0]]) },
    { id: 3, body: vector([[0]]) },
    { id: 5, body: vector([[0, 1]]) },
    { id: 7, body: vector([join([name('run'), [0, 0]]), join([name('memory'), [2, 0]])]) },
    { id: 10, body: vector([sized(body)]) },
  ]);
  const fixed = withFixedSimd(relaxed);
  assert.ok(!fixed.includes(Buffer.of(0xfd, ...number(opcode))), 'the relaxed instruction is gone');
  const { run, memory } = new WebAssembly.Instance(new WebAssembly.Module(fixed)).exports;
  operands.forEach(({ buffer }, at) => new Uint8Array(memory.buffer).set(new Uint8Array(buffer), 16 * at));
  run(0);
  return [...new Result(memory.buffer.slice(0, 16))];
}

const [f32, f64, i32, i16, i8] = [Float32Array, Float64Array, Int32Array, Int16Array, Int8Array];
const bytes = (byte) => i8.from({ length: 16 }, (_, at) => byte(at));
const [signed, small] = [bytes((at) => 17 * at - 128), bytes((at) => 127 - 8 * at)];
const pairs = Array.from(
  { length: 8 },
  (_, at) => signed[2 * at] * small[2 * at] + signed[2 * at + 1] * small[2 * at + 1],
);
const floats = [f32.of(1, 2, 3, 4), f32.of(5, -6, 7, 8), f32.of(0.5, 1, 2, 3)];
const doubles = [f64.of(2, 3), f64.of(5, -7), f64.of(1, 0.5)];
const unordered = [f32.of(1, 5, NaN, 3), f32.of(2, 4, 7, NaN)];
const choice = [i32.of(1, 2, 3, 4), i32.of(5, 6, 7, 8), i32.of(-1, -1, 0, 0)];

const CASES = [
  ['swizzle', [signed, bytes((at) => 15 - at)], i8, [...signed].reverse()],
  ['trunc_f32x4_s', [f32.of(1.9, -2.9, 0, 7)], i32, [1, -2, 0, 7]],
  ['trunc_f32x4_u', [f32.of(1.9, 3e9, 0, 7)], Uint32Array, [1, 3e9, 0, 7]],
  ['trunc_f64x2_s', [f64.of(1.9, -2.9)], i32, [1, -2, 0, 0]],
  ['trunc_f64x2_u', [f64.of(1.9, 3e9)], Uint32Array, [1, 3e9, 0, 0]],
  ['f32x4.madd', floats, f32, [5.5, -11, 23, 35]],
  ['f32x4.nmadd', floats, f32, [-4.5, 13, -19, -29]],
  ['f64x2.madd', doubles, f64, [11, -20.5]],
  ['f64x2.nmadd', doubles, f64, [-9, 21.5]],
  ...[8, 16, 32, 64].map((bits) => [`laneselect of ${bits} bits`, choice, i32, [1, 2, 7, 8]]),
  ['f32x4.min', unordered, f32, [1, 4, 7, NaN]],
  ['f32x4.max', unordered, f32, [2, 5, 7, NaN]],
  ['f64x2.min', doubles.slice(0, 2), f64, [2, -7]],
  ['f64x2.max', doubles.slice(0, 2), f64, [5, 3]],
  ['q15mulr', [new i16(8).fill(16384), new i16(8).fill(-101)], i16, Array(8).fill(-50)],
  ['dot', [signed, small], i16, pairs],
  ['dot_add', [signed, small, choice[0]], i32, [0, 1, 2, 3].map((at) => pairs[2 * at] + pairs[2 * at + 1] + at + 1)],
];

for (const [index, [title, operands, Result, expected]] of CASES.entries()) {
  test(title, () => assert.deepEqual(apply(0x100 + index, operands, Result), expected));
}

test("a dot product drops the second operand's top bit, by which the kernels know it", () => {
  assert.deepEqual(apply(0x112, [bytes(() => 1), bytes(() => 0xff)], i16), Array(8).fill(2 * 127));
});
