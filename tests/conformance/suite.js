// Runs every operator case on one provider. No result may be wrong, and the refusals must be exactly the known ones.
import assert from 'node:assert/strict';
import { before, describe, test } from 'node:test';

import { cacheUrl, generated, inRoot, isFull, useSite } from '../support/index.js';
import { HOW_TO_UPDATE, isUpdating, readLedger, writeLedger } from './ledger.js';

/** Small enough that a batch on a slow device ends well within the browser's patience for one call. */
const BATCH = 100;
const MIN_CASES = 2000;
const SHARES = ['none', 'some', 'all'];

async function runAll(page, options, variants, stride) {
  const folder = cacheUrl(await generated('conformance', inRoot('tests', 'conformance', 'generate.py')));
  const load = async (folder, variants, only, stride) => {
    const cases = await (await import('/tests/conformance/page.js')).loadCases(folder);
    globalThis.cases = cases
      .filter(({ name, variant }) => name.match(only) && (variants?.includes(variant) ?? true))
      .filter((_, index) => index % stride === 0);
    return globalThis.cases.length;
  };
  const runBatch = async (size, options) => {
    const { runCase } = await import('/tests/conformance/page.js');
    const outcomes = [];
    for (const given of globalThis.cases.splice(0, size)) outcomes.push(await runCase(given, options));
    return outcomes;
  };
  const count = await page.evaluate(load, folder, variants, process.env.WEFT_ONLY ?? '', stride);
  const outcomes = [];
  while (outcomes.length < count) outcomes.push(...(await page.evaluate(runBatch, BATCH, options)));
  return outcomes;
}

/** For each operator, how many of its nodes ran on `provider`, in the cases as they are declared. */
function shares(outcomes, provider) {
  const nodes = outcomes.flatMap(({ placement, variant }) => (variant === 'declared' && placement) || []);
  const found = {};
  for (const node of nodes) {
    const share = node.provider === provider ? 'all' : 'none';
    found[node.opType] = (found[node.opType] ?? share) === share ? share : 'some';
  }
  return Object.fromEntries(Object.entries(found).sort());
}

function assertNone(complaints) {
  assert.ok(complaints.length === 0, `${complaints.length} failed:\n${complaints.join('\n')}`);
}

/**
 * `provider` names a ledger. `variants` picks some of those in case.py, and `options` adds session options.
 * `quickStride` runs only every so many cases, except in `test:full` and when the ledgers are updated.
 * WEFT_ONLY=PATTERN runs only the cases whose names match.
 */
export function conformanceSuite(title, { provider, browser, simd, variants, options, skip, quickStride = 1 }) {
  describe(title, { skip }, () => {
    const site = useSite({ browser });
    const ledger = readLedger(provider);
    const known = new Map(ledger.refusals.flatMap(({ error, cases }) => cases.map((name) => [name, error])));
    const isWhole = !process.env.WEFT_ONLY;
    const stride = isFull || isUpdating || !isWhole ? 1 : quickStride;
    let outcomes;
    const complaints = (complain) =>
      outcomes.filter(complain).map((outcome) => `${outcome.name} (${outcome.variant}): ${complain(outcome)}`);

    before(async () => {
      const page = await site.open({ simd });
      outcomes = await runAll(page, { executionProviders: [provider], ...options }, variants, stride);
    });

    test('no result is wrong', (t) => {
      const names = new Set(outcomes.map(({ name }) => name));
      const refused = new Set(outcomes.filter(({ refusal }) => refusal).map(({ name }) => name));
      t.diagnostic(`${names.size} cases in ${outcomes.length} forms, of which ${refused.size} cases are refused`);
      assert.ok(names.size >= (isWhole ? MIN_CASES / stride : 1), `only ${names.size} cases were found`);
      assertNone(complaints(({ fault }) => fault));
    });

    test('every refusal is a known one, with its known message', () => {
      assertNone(complaints(({ name, refusal }) => !(known.has(name) && refusal?.match(known.get(name))) && refusal));
    });

    test('every known refusal is still refused', () => {
      const isRefused = (name) => outcomes.some((outcome) => outcome.name === name && outcome.refusal);
      const isDue = (name) => (isWhole && stride === 1) || outcomes.some((outcome) => outcome.name === name);
      const listed = [...known.keys()].filter(isDue);
      assertNone(listed.filter((name) => !isRefused(name)).map((name) => `${name}: take it out of the ledger`));
    });

    if (ledger.operators && isWhole) {
      test('the device runs the operators that its ledger says it does', () => {
        const operators = shares(outcomes, provider);
        assert.ok(Object.values(operators).includes('all'), `nothing ran on ${provider}`);
        if (isUpdating) return writeLedger(provider, { ...ledger, operators });
        // A sample can contradict only "all".
        const isJudged = (name, share) => stride === 1 || (share === 'all' && name in operators);
        const hasSlipped = ([name, share]) =>
          isJudged(name, share) && SHARES.indexOf(operators[name] ?? 'none') < SHARES.indexOf(share);
        const slipped = Object.entries(ledger.operators).filter(hasSlipped);
        assertNone(slipped.map(([name, share]) => `${name}: "${share}" in the ledger; see ${HOW_TO_UPDATE}`));
      });
    }
  });
}
