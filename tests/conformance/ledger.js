// What each backend is known to do, from ledgers/PROVIDER.json:
//   title      the backend's column in docs/operators.md
//   refusals   [{ reason, error, cases }]: cases that it refuses with a message that matches `error`
//   operators  for a device: whether it took "all", "some" or "none" of each operator's nodes in the cases
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { basename } from 'node:path';

import { inRoot } from '../support/index.js';

const FOLDER = inRoot('tests', 'conformance', 'ledgers');

/** With this set, tests write what they generate instead of comparing it. Refusals are never written. */
export const isUpdating = process.env.WEFT_UPDATE === '1';
export const HOW_TO_UPDATE = 'WEFT_UPDATE=1 npm test -- tests/conformance';

export const readLedger = (provider) => JSON.parse(readFileSync(`${FOLDER}/${provider}.json`, 'utf8'));

export const readLedgers = () =>
  readdirSync(FOLDER)
    .sort()
    .map((file) => readLedger(basename(file, '.json')));

export function writeLedger(provider, ledger) {
  writeFileSync(`${FOLDER}/${provider}.json`, `${JSON.stringify(ledger, null, 2)}\n`);
}
