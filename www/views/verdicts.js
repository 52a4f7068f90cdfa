// What a race's figures amount to, in words.
import { LABELS } from '../inference/backends.js';
import { number } from '../ui/format.js';

/** @typedef {{ value: number, low: number, high: number }} Figure With the span that noise could move it over. */

/** Figures closer than this are level, however steady. */
const LEVEL = 1.1;
/** Float32 sums in another order stay well within this share of an output's largest value. */
const ROUNDING = 1e-3;
/** A value that rounds to the next of 256 levels moves all that follow it, by a tenth or so overall. */
const QUANTIZATION = 0.2;

/**
 * @param {Figure} ours
 * @param {Figure} theirs
 * @param {string[]} words For when ours is the lesser, and for when it is the greater.
 */
export function lead(ours, theirs, words) {
  const [less, more] = ours.value < theirs.value ? [ours, theirs] : [theirs, ours];
  const ratio = more.value / less.value;
  if (!(ratio >= LEVEL)) return 'About level';
  if (less.high >= more.low || !Number.isFinite(ratio)) return 'Too close to call';
  return `Weft is ${ratio.toFixed(1)}× ${words[less === ours ? 0 : 1]}`;
}

/** @param {ReturnType<typeof import('../inference/outputs.js').compareOutputs>} distance */
export function outputsVerdict({ name, largest, overall }) {
  if (largest === 0) return { agrees: true, title: 'The outputs are identical.', detail: '' };
  const detail = Number.isFinite(largest)
    ? `In "${name}" they are ${number(100 * overall)}% apart overall, and at worst by ${number(100 * largest)}% of the largest value.`
    : `In "${name}" the shapes differ, or a NaN, an infinity, a string or a nonzero value is on one side only.`;
  if (largest <= ROUNDING) return { agrees: true, title: 'The outputs agree.', detail };
  if (overall > QUANTIZATION)
    return { agrees: false, title: 'The outputs disagree, so these times mean little.', detail };
  const usual = 'That is usual for a quantised or half-precision model, and a fault in any other.';
  return { agrees: true, title: 'The outputs are close.', detail: `${detail} ${usual}` };
}

/**
 * @param {number[]} ours
 * @param {number[]} theirs
 */
export function tokensVerdict(ours, theirs) {
  const shared = ours.findIndex((id, index) => id !== theirs[index]);
  if (shared < 0) return { agrees: true, title: `Both wrote the same ${ours.length} tokens.`, detail: '' };
  return {
    agrees: shared > 0,
    title: shared ? `The replies part after ${shared} of ${ours.length} tokens.` : 'The replies differ from the start.',
    detail: 'With four-bit weights, rounding can tip a close choice of word, and the rest follows from that.',
  };
}

/**
 * Where a runtime really ran, as in "WebGPU and CPU".
 * @param {import('../inference/backends.js').NodeCounts | undefined} nodes Not asked for on the CPU.
 */
export const placesOf = (nodes) =>
  nodes ? nodes.map(([name]) => LABELS[name] ?? name).join(' and ') || 'no device that it names' : LABELS.wasm;
