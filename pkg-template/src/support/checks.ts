// The checks that cannot wait for the wasm, worded as the core words its own.

/** The built-in class of a value, such as `Float32Array`. Unlike `instanceof`, it holds across frames and test realms. */
export const classOf = (value: unknown): string | undefined =>
  (value as { [Symbol.toStringTag]?: string } | null | undefined)?.[Symbol.toStringTag];

export const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

export const isBuffer = (value: unknown): value is ArrayBufferLike =>
  classOf(value) === 'ArrayBuffer' || classOf(value) === 'SharedArrayBuffer';

export const isBlob = (value: unknown): value is Blob => classOf(value) === 'Blob' || classOf(value) === 'File';

export const isCount = (value: unknown): value is number => Number.isSafeInteger(value) && (value as number) >= 0;

export const messageOf = (error: unknown): string => String((error as Error | undefined)?.message ?? error);

const SHOWN_ITEMS = 8;
const SHOWN_CHARACTERS = 200;

/** A short description of any value, for an error message. */
export function show(value: unknown, nested = false): string {
  if (typeof value === 'string') {
    return JSON.stringify(value.length > SHOWN_CHARACTERS ? `${value.slice(0, SHOWN_CHARACTERS)}…` : value);
  }
  if (typeof value === 'function') return 'a function';
  if (typeof value !== 'object' || value === null) return String(value);
  if (!Array.isArray(value)) return classOf(value) ? `an object of class ${classOf(value)}` : 'an object';
  if (nested) return 'an array';
  const items = value.slice(0, SHOWN_ITEMS).map((item) => show(item, true));
  return `[${items.join(', ')}${value.length > SHOWN_ITEMS ? ', …' : ''}]`;
}

export const oneOf = (choices: readonly unknown[]): string => `one of ${choices.map((c) => show(c)).join(', ')}`;

export const wrong = (name: string, value: unknown, allowed: string): TypeError =>
  new TypeError(`${name} must be ${allowed}, but is ${show(value)}.`);

/** Whether `data` is, or views, a buffer that was given away. Not every platform has `buffer.detached`. */
export function isDetached(data: unknown): boolean {
  const buffer = ArrayBuffer.isView(data) ? data.byteLength === 0 && data.buffer : data;
  if (!isBuffer(buffer) || buffer.byteLength > 0) return false;
  try {
    new Uint8Array(buffer);
    return false;
  } catch {
    return true;
  }
}

export const detached = (name: string, consequence = ''): Error =>
  new Error(`${name} is detached: its buffer was transferred, as by postMessage.${consequence}`);

export function checkAttached(name: string, data: unknown): void {
  if (isDetached(data)) throw detached(name);
}

export function checkChoice<T>(name: string, value: unknown, choices: readonly T[]): T {
  if (!choices.includes(value as T)) throw wrong(name, value, oneOf(choices));
  return value as T;
}

export function checkOptions<T extends object>(name: string, options: T | undefined): Partial<T> {
  if (options !== undefined && !isObject(options)) throw wrong(name, options, 'an object');
  return options ?? {};
}

export function checkCallback<T>(name: string, callback: T): T {
  if (callback !== undefined && typeof callback !== 'function') throw wrong(name, callback, 'a function');
  return callback;
}

export function checkSignal(signal: AbortSignal | undefined): AbortSignal | undefined {
  if (signal !== undefined && typeof signal?.throwIfAborted !== 'function') {
    throw wrong('signal', signal, 'an AbortSignal');
  }
  signal?.throwIfAborted();
  return signal;
}
