// Numbers and errors as a person reads them.

const rounded = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 }).format;

/** @param {number} ms */
export const duration = (ms) => (ms < 999.5 ? `${rounded(ms)} ms` : `${rounded(ms / 1000)} s`);

/** @param {number} bytes */
export const fileSize = (bytes) => (bytes < 999_500 ? `${rounded(bytes / 1e3)} kB` : `${rounded(bytes / 1e6)} MB`);

/** @param {number} value */
export const number = (value) => (value && Math.abs(value) < 1e-3 ? value.toExponential(1) : rounded(value));

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${count.toLocaleString('en')} ${noun}${count === 1 ? '' : 's'}`;

/** @param {readonly (number | string)[]} dims */
export const shape = (dims) => `[${dims.map((size) => (size === '' ? '?' : size)).join(', ')}]`;

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
