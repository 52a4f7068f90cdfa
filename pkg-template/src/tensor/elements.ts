// Which array holds each element type, and how callers' data becomes that array.
import { checkChoice, classOf, isCount, show, wrong } from '../support/checks.js';
import type { Tensor } from '../types/tensor.js';

type NumericType = Tensor.CpuPinnedDataTypes;
type NumericData = Tensor.DataTypeMap[NumericType];

interface ArrayClass {
  readonly name: string;
  new (source: ArrayLike<never> | ArrayBufferLike, byteOffset?: number, length?: number): NumericData;
}

const NativeHalfArray = (globalThis as { Float16Array?: ArrayClass }).Float16Array;

/** An array's type is inferred as the first one here that it holds. */
const CLASSES = {
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
  float16: NativeHalfArray ?? Uint16Array,
  int4: Uint8Array,
  uint4: Uint8Array,
  bool: Uint8Array,
} as Record<NumericType, ArrayClass>;

/** Classes with the same bits, which are accepted too. */
const ALIASES: Partial<Record<NumericType, string[]>> = {
  float16: ['Float16Array', 'Uint16Array'],
  int4: ['Int8Array'],
  uint8: ['Uint8ClampedArray'],
};

export const NUMERIC_TYPES = Object.keys(CLASSES) as NumericType[];
const TYPES: Tensor.Type[] = [...NUMERIC_TYPES, 'string'];

/** Four-bit types keep two elements in a byte, the first in the low half. */
export const elementsPerItem = (type: Tensor.Type): number => (type === 'int4' || type === 'uint4' ? 2 : 1);

const holds = (type: NumericType, data: unknown): boolean =>
  classOf(data) === CLASSES[type].name || (ALIASES[type]?.includes(classOf(data) as string) ?? false);

export const checkType = (type: unknown): Tensor.Type => checkChoice("The tensor's type", type, TYPES);

export function inferType(data: unknown): Tensor.Type {
  if (Array.isArray(data) && typeof data[0] === 'string') return 'string';
  if (Array.isArray(data) && typeof data[0] === 'boolean') return 'bool';
  const type = NUMERIC_TYPES.find((candidate) => holds(candidate, data));
  if (type) return type;
  throw wrong("A tensor's first argument", data, 'a type, a typed array, or an array of strings or booleans');
}

/** The number of elements. */
export function checkDims(dims: unknown): number {
  let size = Array.isArray(dims) ? 1 : NaN;
  for (let axis = 0; size >= 0 && axis < (dims as unknown[]).length; axis++) {
    const length = (dims as unknown[])[axis];
    size *= isCount(length) ? length : NaN;
  }
  if (!(size >= 0)) throw wrong('dims', dims, 'an array of non-negative integers');
  return size;
}

export function checkLength(type: Tensor.Type, dims: readonly number[], size: number, length: number): void {
  const needed = Math.ceil(size / elementsPerItem(type));
  if (length !== needed) {
    throw new RangeError(`A tensor of ${type} with dims ${show(dims)} needs data of length ${needed}, not ${length}.`);
  }
}

export function checkTypedArray(name: string, type: NumericType, data: unknown): NumericData {
  if (holds(type, data)) return data as NumericData;
  const names = new Set([CLASSES[type].name, ...(ALIASES[type] ?? [])]);
  throw wrong(`${name} of a ${type} tensor`, data, `of class ${[...names].join(' or ')}`);
}

/** Rounds to the nearest float16, ties to even, for platforms without `Float16Array`. */
function halfBits(value: number): number {
  if (Number.isNaN(value)) return 0x7e00;
  const magnitude = Math.min(Math.abs(value), 2 ** 16);
  const exponent = Math.max(Math.floor(Math.log2(magnitude)), -14);
  const steps = magnitude * 2 ** (10 - exponent);
  const rounded = steps % 1 === 0.5 ? 2 * Math.round(steps / 2) : Math.round(steps);
  // `rounded` includes the leading one, which carries into the exponent's field.
  return (value < 0 || Object.is(value, -0) ? 0x8000 : 0) | (((exponent + 14) << 10) + rounded);
}

function packNibbles(values: readonly number[]): Uint8Array {
  const packed = new Uint8Array(Math.ceil(values.length / 2));
  values.forEach((value, index) => (packed[index >> 1] |= (value & 15) << (index % 2 ? 4 : 0)));
  return packed;
}

function checkElements(type: Tensor.Type, values: readonly unknown[], allowed: string, test: (v: unknown) => boolean) {
  const index = values.findIndex((value) => !test(value));
  if (index >= 0) throw wrong(`Element ${index} of a ${type} tensor`, values[index], allowed);
}

const isNumeric = (value: unknown): boolean => typeof value === 'number' || typeof value === 'boolean';
const isInteger = (value: unknown): boolean =>
  typeof value === 'bigint' || typeof value === 'boolean' || Number.isInteger(value);

function fromPlainArray(type: Tensor.Type, values: readonly unknown[]): Tensor.DataType {
  if (type === 'string') {
    checkElements(type, values, 'a string', (value) => typeof value === 'string');
    return values as string[];
  }
  if (type === 'int64' || type === 'uint64') {
    checkElements(type, values, 'an integer', isInteger);
    return new CLASSES[type](values.map((value) => BigInt(value as number) as never));
  }
  checkElements(type, values, 'a number', isNumeric);
  if (type === 'bool') return Uint8Array.from(values, (value) => (value ? 1 : 0));
  if (type === 'float16' && !NativeHalfArray) return Uint16Array.from(values as number[], halfBits);
  return elementsPerItem(type) === 2 ? packNibbles(values as number[]) : new CLASSES[type](values as never[]);
}

/** What a tensor of `type` keeps for the caller's `data`. A typed array's memory is shared, never copied. */
export function toStorage(type: Tensor.Type, data: unknown): Tensor.DataType {
  if (Array.isArray(data)) return fromPlainArray(type, data);
  if (type === 'string') throw wrong('The data of a string tensor', data, 'an array of strings');
  const array = checkTypedArray('The data', type, data);
  const isKept = classOf(array) === CLASSES[type].name || type === 'int4';
  return isKept ? array : new CLASSES[type](array.buffer, array.byteOffset, array.length);
}

export const bytesOf = (view: ArrayBufferView): Uint8Array =>
  new Uint8Array(view.buffer, view.byteOffset, view.byteLength);

/** The elements in `bytes`, which fill their buffer. */
export const fromBytes = (type: NumericType, bytes: Uint8Array): NumericData => new CLASSES[type](bytes.buffer);

/** A copy in memory of its own. Node's `Buffer` has a `slice` that makes none. */
export const copyOf = <T extends Tensor.DataType>(data: T): T =>
  (ArrayBuffer.isView(data) ? Uint8Array.prototype.slice.call(data) : data?.slice?.()) as T;
