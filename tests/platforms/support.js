// What the suites for other engines and processors share.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';

import { readLedger } from '../conformance/ledger.js';
import { generated, inRoot, PACKAGE } from '../support/index.js';

export const models = () => generated('platform-models', inRoot('tests', 'platforms', 'models.py'));
export const products = () => generated('platform-products', inRoot('tests', 'platforms', 'products.py'));
export const operators = () => generated('conformance', inRoot('tests', 'conformance', 'generate.py'));

/** The groups of products.py. */
export const PRODUCTS = ['float', 'four-bit', 'eight-bit', 'extreme', 'lowest'];

/** At least `count` cases ran, none is wrong, and only those in the CPU's ledger were refused. */
export function assertRight(outcomes, count) {
  assert.ok(outcomes.length >= count, `only ${outcomes.length} cases ran`);
  const known = new Set(readLedger('cpu').refusals.flatMap(({ cases }) => cases));
  const failed = outcomes.filter(({ name, fault, refusal }) => fault || (refusal && !known.has(name)));
  assert.deepEqual(
    failed.map(({ name, fault, refusal }) => `${name}: ${fault ?? refusal}`),
    [],
  );
}

/** Runs a scenario of faults.js. Each has a process of its own, since a hang would be a spin. */
export async function play(scenario, program = process.execPath) {
  const args = [inRoot('tests', 'platforms', 'faults.js'), scenario, PACKAGE, await models()];
  return JSON.parse((await promisify(execFile)(program, args, { timeout: 180_000 })).stdout);
}
