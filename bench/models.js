// Real models: warm time, first result, share of the machine's limit, and where Weft's time goes.
import { say } from '../scripts/lib/process.js';
import { prepare } from '../tests/models/catalog.js';
import { ENTRIES } from './harness.js';
import { figure, percent, printTable, times } from './tables.js';
import { measureLimit } from './limit.js';

/** Operators under this share of a run are summed into one row. */
const SMALLEST_SHARE = 0.01;

/** @typedef {Awaited<ReturnType<typeof measureModel>>} Measured */

/** @param {number[]} values */
const sum = (values) => values.reduce((total, value) => total + value, 0);

/** @type {(flops: number, ms: number) => number} */
const gigaflops = (flops, ms) => flops / ms / 1e6;

/**
 * @param {import('./harness.js').Bench} bench
 * @param {string} name
 */
async function measureModel(bench, name) {
  const model = await prepare(name);
  say(`Timing ${name}`);
  const tabs = [];
  const first = [];
  for (const entry of ENTRIES) {
    const tab = await bench.open(entry);
    first.push(tab.importMs + (await tab.call('firstResult', model)));
    tabs.push(tab);
  }
  const warm = await bench.race(tabs);
  const operators = await tabs[0].call('profile', 300);
  for (const tab of tabs) await tab.close();
  return { name, first, warm, operators };
}

/** @param {Measured} measured */
function printOperators({ name, operators }) {
  const totalMs = sum(operators.map(({ ms }) => ms));
  const shown = operators.filter(({ ms }) => ms >= SMALLEST_SHARE * totalMs);
  const rest = operators.slice(shown.length);
  /** @param {'ms' | 'flops' | 'calls'} field */
  const restOf = (field) => sum(rest.map((operator) => operator[field]));
  if (rest.length) shown.push({ name: 'the rest', ms: restOf('ms'), flops: restOf('flops'), calls: restOf('calls') });
  const rows = shown.map(({ name, ms, flops, calls }) => ({
    'Operator (kernel)': name,
    Calls: calls.toFixed(0),
    ms: figure(ms),
    Share: percent(ms / totalMs),
    'GFLOP/s': flops ? figure(gigaflops(flops, ms)) : '',
  }));
  printTable(`${name}: time by operator`, rows);
}

/**
 * @param {Measured[]} results
 * @param {number} limit
 */
function printSummary(results, limit) {
  /** @param {'warm' | 'first'} field */
  const meanSpeedUp = (field) =>
    times(Math.exp(sum(results.map(({ [field]: [ours, peer] }) => Math.log(peer / ours))) / results.length));
  const rows = results.map(({ name, warm, first, operators }) => {
    const [ours, peer] = warm.map((ms) => gigaflops(sum(operators.map(({ flops }) => flops)), ms));
    return {
      Model: name,
      'Weft ms': figure(warm[0]),
      'Peer ms': figure(warm[1]),
      'Speed-up': times(warm[1] / warm[0]),
      'Weft GFLOP/s': figure(ours),
      'Peer GFLOP/s': figure(peer),
      'Weft / limit': percent(ours / limit),
      'Weft first ms': figure(first[0]),
      'Peer first ms': figure(first[1]),
      'First speed-up': times(first[1] / first[0]),
    };
  });
  const means = { Model: 'geometric mean', 'Speed-up': meanSpeedUp('warm'), 'First speed-up': meanSpeedUp('first') };
  printTable(`Models, against a multiply-add limit of ${figure(limit)} GFLOP/s`, [...rows, means]);
}

/**
 * @param {import('./harness.js').Bench} bench
 * @param {string[]} names
 */
export async function benchModels(bench, names) {
  const limit = (await measureLimit(bench)) * bench.threads;
  const results = [];
  for (const name of names) {
    const measured = await measureModel(bench, name);
    printOperators(measured);
    results.push(measured);
  }
  printSummary(results, limit);
}
