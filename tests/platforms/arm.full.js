// V8 and JavaScriptCore on Arm, under qemu. Their tiers compute the relaxed dot product in different ways.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { describe, test } from 'node:test';

import { lacksArm, setUpArm } from '../../scripts/setup/arm.js';
import { inRoot, PACKAGE } from '../support/index.js';
import { assertRight, operators, PRODUCTS, products } from './support.js';

const [WITH_SDOT, WITHOUT_SDOT] = ['neoverse-n1', 'cortex-a72'];

/** Flags that keep to the first tier, and that optimise whatever is warm at once, which the probe never is. */
const ENGINES = {
  V8: {
    program: 'node',
    first: ['--liftoff-only'],
    optimised: ['--wasm-sync-tier-up', '--wasm-tiering-budget=200000'],
    script: (path) => [path],
  },
  JavaScriptCore: {
    program: 'jsc',
    first: ['--useBBQJIT=0', '--useOMGJIT=0'],
    optimised: ['--useConcurrentJIT=0', '--useDFGJIT=0', '--thresholdForOMGOptimizeAfterWarmUp=5000'],
    script: (path) => ['-m', path, '--'],
  },
};

/** Instructions on whole vectors, without their three registers. */
const OPCODES = { [0x4e809400]: 'sdot', [0x4e20cc00]: 'fmla' };
const OPCODE_BITS = 0xffe0fc00;
/** Multiplications that are further apart, in bytes, belong to different tiles. */
const MAX_GAP = 128;
/** The log has millions of lines, so those of other instructions are dropped on the way. */
const FILTER = `exec "$@" 2> >(LC_ALL=C grep -aEv '^(0x[0-9a-f]+: +([^4 ]|4[^e])|IN:|-+$|$)' >&2)`;

/**
 * Reads qemu's log of the code that it is about to execute for the first time. Gives, for each batch and instruction,
 * how often it comes in one tile's loop at most; and the lines that are not qemu's.
 */
async function readTrace(stream) {
  const [counts, lines] = [{}, []];
  let [batch, last, count] = [{}, 0, 0];
  for await (const line of createInterface(stream)) {
    const [, address, word] = /^(0x\w+):\s+(\w{8}) /.exec(line)?.map((digits) => parseInt(digits, 16)) ?? [];
    const name = OPCODES[word & OPCODE_BITS];
    if (name) {
      count = address > last && address - last <= MAX_GAP ? count + 1 : 1;
      last = address;
      batch[name] = Math.max(batch[name] ?? 0, count);
    } else if (line.includes('BATCH ')) batch = counts[/BATCH (\w+(?:-\w+)*)/.exec(line)[1]] = {};
    else if (!word) lines.push(line);
  }
  return { counts, lines };
}

async function runOnArm({ program, script }, processor, flags, batches, { traces = false } = {}) {
  const [qemu, ...command] = await setUpArm(program, processor);
  const job = [...script(inRoot('tests', 'platforms', 'shell.js')), JSON.stringify({ pkg: PACKAGE, batches })];
  const logging = traces ? ['-d', 'in_asm', '-D', '/dev/stderr'] : [];
  const child = spawn('bash', ['-c', FILTER, 'bash', qemu, ...logging, ...command, ...flags, ...job]);
  const [output, { counts, lines }, [code]] = await Promise.all([
    text(child.stdout),
    readTrace(child.stderr),
    once(child, 'close'),
  ]);
  assert.equal(code, 0, [output, ...lines.slice(-20)].join('\n'));
  return { outcomes: JSON.parse(output), counts };
}

async function productBatches(times) {
  const folder = await products();
  return PRODUCTS.map((variant) => ({ folder, variant, times }));
}

for (const [name, engine] of Object.entries(ENGINES)) {
  describe(`${name} on Arm`, { skip: lacksArm }, () => {
    test('products are exact in the first tier', async () => {
      assertRight((await runOnArm(engine, WITH_SDOT, engine.first, await productBatches(1))).outcomes, 50);
    });

    test('products are exact as their kernels are optimised, which then use sdot and tall tiles', async (t) => {
      const batches = await productBatches(3);
      const { outcomes, counts } = await runOnArm(engine, WITH_SDOT, engine.optimised, batches, { traces: true });
      t.diagnostic(`counts: ${JSON.stringify(counts)}`);
      assertRight(outcomes, 150);
      // Four steps of a tile: x86's have at most 48.
      assert.ok(counts.float.fmla > 48 && counts['eight-bit'].sdot > 48);
      assert.ok(counts['four-bit'].sdot >= 9);
    });

    test('products are exact on a processor without sdot', async () => {
      assertRight((await runOnArm(engine, WITHOUT_SDOT, engine.optimised, await productBatches(2))).outcomes, 100);
    });

    test('a sample of the operator cases is right', async () => {
      const batch = { folder: await operators(), variant: 'declared', stride: 7 };
      assertRight((await runOnArm(engine, WITH_SDOT, [], [batch])).outcomes, 280);
    });
  });
}
