// This machine's limit for float multiply-adds in WebAssembly: a loop that does nothing else and touches no memory.
import binaryen from 'binaryen';

import { ENTRY } from '../scripts/lib/site.js';

/** Too few sums leave the pipeline waiting and too many spill registers. Which is best depends on the processor. */
const SUM_COUNTS = [8, 10, 12, 16, 24];

/** Four lanes, each a multiply and an add. */
const FLOPS_PER_INSTRUCTION = 8;

/** @param {number} sumCount */
function loopOf(sumCount) {
  /** @param {(sum: string, index: number) => string} write */
  const forEachSum = (write) => Array.from({ length: sumCount }, (_, index) => write(`$sum${index}`, index)).join('\n');
  const module = binaryen.parseText(`(module
    (func (export "spin") (param $turns i32) (param $factor f32) (result f32)
      (local $x v128) ${forEachSum((sum) => `(local ${sum} v128)`)}
      (local.set $x (f32x4.splat (local.get $factor)))
      ${forEachSum((sum, index) => `(local.set ${sum} (f32x4.splat (f32.const ${index + 1})))`)}
      (loop $turn
        ${forEachSum(
          (sum) => `(local.set ${sum}
          (f32x4.relaxed_madd (local.get $x) (local.get $x) (local.get ${sum})))`,
        )}
        (br_if $turn (local.tee $turns (i32.sub (local.get $turns) (i32.const 1)))))
      ${forEachSum((sum) => `(local.set $x (f32x4.add (local.get $x) (local.get ${sum})))`)}
      (f32x4.extract_lane 0 (local.get $x))))`);
  module.setFeatures(binaryen.Features.SIMD128 | binaryen.Features.RelaxedSIMD);
  return [...module.emitBinary()];
}

/**
 * In GFLOP/s, on one thread.
 * @param {import('./harness.js').Bench} bench
 */
export async function measureLimit(bench) {
  const tab = await bench.open(ENTRY);
  const rates = [];
  for (const count of SUM_COUNTS) rates.push(await tab.call('spin', loopOf(count), count * FLOPS_PER_INSTRUCTION));
  await tab.close();
  return Math.max(...rates);
}
