// What "Try your model" found: as elements for the page, and as text for a bug report.
import { env } from 'weft-onnx';

import { LABELS } from '../inference/backends.js';
import { totals } from '../inference/inspector.js';
import { bars, facts, make } from '../ui/dom.js';
import { counted, duration, fileSize, number, shape } from '../ui/format.js';

/**
 * @typedef {import('../inference/inspector.js').Description} Description
 * @typedef {import('../inference/inspector.js').Measurement} Measurement
 * @typedef {import('../inference/model-files.js').Model} Model
 * @typedef {{ backend: import('../inference/backends.js').Backend } & ({ error: string } | Measurement)} Finding
 */

const MAX_OPERATORS = 8;
const PROXY_NOTE = 'These include the trip to a worker and back.';

/** @param {Model} model */
const titleOf = ({ name, source }) => (typeof source === 'string' ? name : `${name} (${fileSize(source.size)})`);

/** @param {Description['inputs'][number]} port */
const typeOf = (port) => (port.isTensor ? `${port.type} ${shape(port.shape)}` : 'not a tensor');

/** @param {[string, number][]} counts */
const listed = (counts) => counts.map(([operator, count]) => `${operator} ×${count}`).join(', ');

/** @type {(found: Measurement) => [string, string][]} */
const timesOf = ({ loadMs, firstMs, warm }) => [
  [`Warm, median of ${warm.runs}`, duration(warm.ms)],
  ['First run', duration(firstMs)],
  ['Load', duration(loadMs)],
];

/** @param {Measurement['groups'][number]} group */
const placeOf = ({ provider, reason, nodes }) =>
  `${counted(nodes.length, 'node')} on ${LABELS[provider] ?? provider}${reason ? `. ${reason}` : ''}`;

/** @param {Measurement} found */
const outputsOf = ({ outputs }) => outputs.map(({ name, dims }) => `${name} ${shape(dims)}`).join(', ');

/** @param {Measurement} found */
function verdictOf({ difference }) {
  if (difference === undefined) return 'The other backends are compared with this one.';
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

/** @type {(model: Model, description: Description) => HTMLElement[]} */
export const showDescription = (model, { inputs, outputs, operators }) => [
  make('h3', { className: 'name' }, titleOf(model)),
  ...Object.entries({ Inputs: inputs, Outputs: outputs }).flatMap(([title, ports]) => [
    make('h4', {}, title),
    rows(
      title,
      ports.map((port) => [port.name, typeOf(port)]),
    ),
  ]),
  make('h4', {}, 'Operators that do work at run time'),
  make(
    'ul',
    { className: 'chips' },
    ...operators.map(([name, count]) => make('li', {}, name, ' ', make('b', {}, `${count}`))),
  ),
];

/** @param {Finding} finding */
export function showFinding(finding) {
  const card = make('article', { className: 'card' }, make('h3', {}, finding.backend.label));
  if ('error' in finding) {
    const advice = 'The inputs are made up. If the model needs certain sizes or values, set them and run it again.';
    card.append(make('p', { className: 'error' }, finding.error), make('p', { className: 'hint' }, advice));
    return card;
  }
  const slowest = totals(
    finding.msByOperator.map(([name, ms], rank) => [rank < MAX_OPERATORS ? name : 'The rest', ms]),
  );
  const places = finding.groups.map((group) => {
    const nodes = rows(
      'Nodes',
      group.nodes.map(({ node, opType }) => [node || '(no name)', opType]),
    );
    return make('details', {}, make('summary', {}, placeOf(group)), nodes);
  });
  card.append(
    facts(timesOf(finding)),
    ...(finding.backend.provider?.name === 'wasm' ? [make('p', { className: 'hint' }, PROXY_NOTE)] : []),
    make('h4', {}, 'Time by operator, after fusion'),
    bars(slowest.map(([label, value]) => ({ label, value, text: duration(value) }))),
    make('h4', {}, 'Where the nodes ran'),
    ...places,
    make('h4', {}, 'Results'),
    make('p', {}, outputsOf(finding)),
    make('p', { className: 'verdict' }, verdictOf(finding)),
  );
  return card;
}

/** @param {Finding} finding */
function reportFinding(finding) {
  const title = `\n${finding.backend.label} (${finding.backend.note})`;
  if ('error' in finding) return [title, `- Failed: ${finding.error}`];
  const lines = [
    ...timesOf(finding).map((entry) => entry.join(': ')),
    ...finding.groups.map(
      (group) => `${placeOf(group)} (${listed(totals(group.nodes.map(({ opType }) => [opType, 1])))})`,
    ),
    `Milliseconds by operator: ${finding.msByOperator.map(([name, ms]) => `${name} ${number(ms)}`).join(', ')}`,
    `Outputs: ${outputsOf(finding)}`,
    verdictOf(finding),
  ];
  return [title, ...lines.map((line) => `- ${line}`)];
}

/**
 * It holds names, shapes and times, but no weights and no URL.
 * @type {(model: Model, description: Description, inputs: import('../inference/feeds.js').Input[], findings: Finding[]) => string}
 */
export const report = (model, { operators }, inputs, findings) =>
  [
    `Weft ${env.versions.weft}, ${counted(env.wasm.numThreads ?? 1, 'thread')}, ${navigator.userAgent}`,
    `\nModel: ${titleOf(model)}`,
    ...inputs.map(({ name, type, dims, fill }) => `- Input ${name}: ${type} ${shape(dims)}, ${fill ?? 'random'}`),
    `- Operators: ${listed(operators)}`,
    ...findings.flatMap(reportFinding),
  ].join('\n');
