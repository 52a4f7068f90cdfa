// What "Try your model" found: as elements for the page, and as text for a bug report.
import { LABELS } from '../inference/backends.js';
import { familyOf } from '../inference/guesses.js';
import { totals } from '../inference/totals.js';
import { bars, facts, make } from '../ui/dom.js';
import { explain } from '../ui/explain.js';
import { counted, duration, fileSize, number, shape } from '../ui/format.js';

/**
 * @typedef {import('../inference/inspector.js').Description} Description
 * @typedef {import('../inference/inspector.js').Measurement} Measurement
 * @typedef {import('../inference/model-files.js').Model} Model
 * @typedef {{ backend: import('../inference/backends.js').Backend } & ({ error: string } | Measurement)} Finding
 */

const MAX_OPERATORS = 8;
const MAX_OUTPUTS_OPEN = 4;

/** @param {Model} model */
const titleOf = ({ name, source, externalData }) =>
  `${name}, ${fileSize(externalData.reduce((size, { data }) => size + data.size, source.size))}`;

/** @type {(port: Description['inputs'][number], hasRank?: boolean) => string} */
const typeOf = (port, hasRank = true) =>
  port.isTensor ? `${port.type}${hasRank ? ` ${shape(port.shape)}` : ', any shape'}` : 'not a tensor';

/**
 * Ports of one family and type become one row, with their count.
 * @param {[name: string, detail: string][]} entries
 * @returns {[name: string, detail: string][]}
 */
function byFamily(entries) {
  /** @type {Map<string, { name: string, detail: string, count: number }>} */
  const families = new Map();
  for (const [name, detail] of entries) {
    const key = JSON.stringify([familyOf(name), detail]);
    families.set(key, { name, detail, count: (families.get(key)?.count ?? 0) + 1 });
  }
  return [...families.values()].map(({ name, detail, count }) => [
    count > 1 ? `${familyOf(name)} ×${count}` : name,
    detail,
  ]);
}

/** @param {[string, number][]} counts */
const listed = (counts) => counts.map(([operator, count]) => `${operator} ×${count}`).join(', ');

/** @type {(found: Measurement) => [string, string][]} */
const timesOf = ({ loadMs, firstMs, warm }) => [
  [`Warm, over ${counted(warm.runs, 'run')}`, duration(warm.ms)],
  ['First run', duration(firstMs)],
  ['Load', duration(loadMs)],
];

/** @param {Measurement['groups'][number]} group */
function placeOf({ provider, reason, nodes }) {
  const count = counted(nodes.length, 'node');
  if (!provider) return `${count} fused into others, or computed at load`;
  return `${count} on ${LABELS[provider] ?? provider}${reason ? `. ${reason}` : ''}`;
}

/** @type {(type: string, value: number | bigint | string) => string} */
function valueOf(type, value) {
  if (type === 'string') return JSON.stringify(value);
  return type.startsWith('float') ? number(Number(value)) : String(value);
}

/** @param {Measurement['outputs'][number]} output */
const rangeOf = ({ type, range }) => (range ? `from ${range.map((end) => valueOf(type, end)).join(' to ')}` : '');

/** @param {Measurement['outputs'][number]} output */
const faultsOf = ({ nans, infinities }) =>
  [nans && `${nans} NaN`, infinities && `${infinities} infinite`].filter(Boolean).join(', ');

/** @param {Measurement['outputs'][number]} output */
function showOutput(output) {
  const { name, type, dims, size, first } = output;
  const values = first.map((value) => valueOf(type, value)).join(', ') + (size > first.length ? ', …' : '');
  return make(
    'li',
    {},
    make('code', {}, `${name} ${shape(dims)}`),
    make('span', {}, rangeOf(output)),
    ...(faultsOf(output) ? [make('mark', {}, faultsOf(output))] : []),
    make('samp', {}, values),
  );
}

/**
 * Its contents are made when it is first opened, since a model may have many thousands of nodes.
 * @param {string} summary
 * @param {() => HTMLElement} contents
 */
function folded(summary, contents) {
  const details = make('details', {}, make('summary', {}, summary));
  details.addEventListener('toggle', () => details.append(contents()), { once: true });
  return details;
}

/** @param {Measurement} found */
function showOutputs({ outputs }) {
  // Those with a NaN come first, so that none hides in the fold.
  const sorted = outputs.toSorted((a, b) => +!faultsOf(a) - +!faultsOf(b));
  const [open, rest] = [sorted.slice(0, MAX_OUTPUTS_OPEN), sorted.slice(MAX_OUTPUTS_OPEN)];
  /** @param {typeof outputs} some */
  const list = (some) =>
    make('ul', { className: 'rows values', tabIndex: 0, ariaLabel: 'Outputs' }, ...some.map(showOutput));
  return [list(open), ...(rest.length ? [folded(counted(rest.length, 'more output'), () => list(rest))] : [])];
}

/** @param {Measurement} found */
function verdictOf({ difference }) {
  if (difference === undefined) return '';
  if (difference === null) return 'No node differs from the CPU.';
  const { node, opType, dims, expectedDims, count, index, expected, actual, error } = difference;
  const first = `The first node that differs is the ${opType} "${node}"`;
  if (String(dims) !== String(expectedDims))
    return `${first}: it gives ${shape(dims)}, and the CPU ${shape(expectedDims)}.`;
  const worst = `The worst, at index ${index}, is ${actual} where the CPU has ${expected}.`;
  const isRounding = error === 1 && /Quantize|QLinear/.test(opType);
  return `${first}, in ${counted(count, 'element')}. ${worst}${isRounding ? ' One step is ordinary rounding.' : ''}`;
}

/**
 * A list that the keyboard can scroll, since a model may have hundreds of entries.
 * @type {(label: string, rows: [name: string, detail: string][]) => HTMLElement}
 */
function rows(label, entries) {
  const list = make('ul', { className: 'rows', tabIndex: 0, ariaLabel: label });
  for (const [name, detail] of entries) list.append(make('li', {}, make('code', {}, name), make('span', {}, detail)));
  return list;
}

/** @param {Description} description */
export function showDescription({ model, producer, inputs, outputs, ports, operators }) {
  const unranked = new Set(ports.flatMap(({ name, hasRank }) => (hasRank ? [] : name)));
  const nodes = operators.reduce((sum, [, count]) => sum + count, 0);
  // A run says which outputs are scalars.
  const typeOfOutput = (/** @type {Description['outputs'][number]} */ port) =>
    port.isTensor && port.shape.length === 0 ? port.type : typeOf(port);
  return [
    make('h3', { className: 'name' }, titleOf(model)),
    ...(producer ? [make('p', { className: 'hint' }, `Made by ${producer}`)] : []),
    make('h4', {}, 'Inputs'),
    rows('Inputs', byFamily(inputs.map((port) => [port.name, typeOf(port, !unranked.has(port.name))]))),
    make('h4', {}, 'Outputs'),
    rows('Outputs', byFamily(outputs.map((port) => [port.name, typeOfOutput(port)]))),
    make('h4', {}, counted(nodes, 'node')),
    make(
      'ul',
      { className: 'chips' },
      ...operators.map(([name, count]) => make('li', {}, name, ' ', make('b', {}, `${count}`))),
    ),
  ];
}

/** @param {Finding} finding */
export function showFinding(finding) {
  const card = make('article', {}, make('h3', {}, finding.backend.label));
  if ('error' in finding) {
    const advice = 'The inputs are made up. If the model needs certain sizes or values, set them and run it again.';
    const cause = explain(finding.error);
    card.append(make('p', { className: 'error' }, cause));
    if (cause === finding.error) card.append(make('p', { className: 'hint' }, advice));
    return card;
  }
  const slowest = totals(
    finding.msByOperator.map(([name, ms], rank) => [rank < MAX_OPERATORS ? name : 'The rest', ms]),
  );
  const places = finding.groups.map((group) =>
    folded(placeOf(group), () =>
      rows(
        'Nodes',
        group.nodes.map(({ node, opType }) => [node || '(no name)', opType]),
      ),
    ),
  );
  card.append(
    facts(timesOf(finding)),
    make('h4', {}, 'Outputs'),
    ...showOutputs(finding),
    make('p', { className: 'verdict' }, verdictOf(finding)),
    make('h4', {}, 'Time by operator, after fusion'),
    bars(slowest.map(([label, value]) => ({ label, value, text: duration(value) }))),
    make('h4', {}, 'Where the nodes ran'),
    make('div', { className: 'places' }, ...places),
  );
  return card;
}

/** @param {Finding} finding */
function reportFinding(finding) {
  const title = `\nOn ${finding.backend.label}`;
  if ('error' in finding) return [title, `- Failed: ${finding.error}`];
  const lines = [
    `Weft ${finding.version}, ${counted(finding.threads, 'thread')}`,
    ...timesOf(finding).map((entry) => entry.join(': ')),
    ...finding.groups.map(
      (group) => `${placeOf(group)} (${listed(totals(group.nodes.map(({ opType }) => [opType, 1])))})`,
    ),
    `Milliseconds by operator: ${finding.msByOperator.map(([name, ms]) => `${name} ${number(ms)}`).join(', ')}`,
    ...finding.outputs.map((output) =>
      [`Output ${output.name} ${shape(output.dims)}`, rangeOf(output), faultsOf(output)].filter(Boolean).join(', '),
    ),
    verdictOf(finding),
  ];
  return [title, ...lines.filter(Boolean).map((line) => `- ${line}`)];
}

/**
 * It holds names, shapes, ranges and times, but no weights and no URL.
 * @param {Description} description
 * @param {import('../inference/feeds.js').Input[]} inputs
 * @param {Finding[]} findings
 */
export const report = ({ model, operators }, inputs, findings) => [
  `Model: ${titleOf(model)}`,
  ...inputLines(inputs),
  `- Operators: ${listed(operators)}`,
  ...findings.flatMap(reportFinding),
];

/** @param {import('../inference/feeds.js').Input[]} inputs */
export const inputLines = (inputs) =>
  byFamily(inputs.map(({ name, type, dims, fill }) => [name, `${type} ${shape(dims)}, ${fill ?? 'random'}`])).map(
    ([name, detail]) => `- Input ${name}: ${detail}`,
  );
