// A race's result: as elements for the page, and as text to report.
import { whereRun } from '../ui/backend-picker.js';
import { bars, make } from '../ui/dom.js';
import { counted, duration, fileSize, number } from '../ui/format.js';
import { reportBox } from '../ui/report.js';
import { lead, outputsVerdict, tokensVerdict } from './verdicts.js';

/**
 * @typedef {import('../inference/racer.js').Result} Result
 *
 * @typedef {object} Measure
 * @property {string} title
 * @property {(result: Result) => import('./verdicts.js').Figure} of Less is better.
 * @property {(value: number) => number} [shown]
 * @property {(value: number) => string} format
 * @property {string[]} words
 */

/** A time that is taken once can be off by this much, through the clock's rounding or a pause to collect garbage. */
const JITTER_MS = 5;

/** @type {Measure} */
const SIZE = {
  title: 'Runtime download, gzipped',
  of: ({ bytes }) => ({ value: bytes, low: bytes, high: bytes }),
  format: fileSize,
  words: ['smaller', 'larger'],
};

/** @type {Measure} */
const FIRST = {
  title: 'From the model to a first result',
  of: ({ firstMs }) => ({ value: firstMs, low: firstMs - JITTER_MS, high: firstMs + JITTER_MS }),
  format: duration,
  words: ['sooner', 'later'],
};

/** @type {Measure} */
const WARM = {
  title: 'Warm run',
  of: ({ warm: { ms, low, high } }) => ({ value: ms, low, high }),
  format: duration,
  words: ['faster', 'slower'],
};

/** @type {Measure[]} */
const GENERATION = [
  { ...WARM, title: 'Tokens a second', shown: (ms) => 1000 / ms, format: number },
  { ...FIRST, title: 'From the model to a first token' },
  SIZE,
];

/** @type {(measure: Measure, results: Result[]) => { title: string, verdict: string, rows: Parameters<typeof bars>[0] }} */
const chartOf = ({ title, of, shown = (value) => value, format, words }, results) => ({
  title,
  verdict: lead(of(results[0]), of(results[1]), words),
  rows: results.map((result) => {
    const value = shown(of(result).value);
    return { label: result.name, value, text: format(value) };
  }),
});

/** @param {Result} result */
function setUpOf({ name, version, threads, warm, nodes, reply }) {
  const parts = [counted(threads, 'thread'), `${counted(warm.runs, reply ? 'token' : 'run')} timed`];
  return `${name} ${version}: ${parts.join(', ')}${nodes?.length ? `; nodes: ${whereRun(nodes)}` : ''}.`;
}

/**
 * @param {Result[]} results Weft's, then onnxruntime-web's.
 * @param {string[]} heading The first lines of the report.
 */
export function showStandings(results, heading) {
  const [ours, theirs] = results;
  const charts = (ours.reply ? GENERATION : [WARM, FIRST, SIZE]).map((measure) => chartOf(measure, results));
  const { agrees, title, detail } =
    ours.reply && theirs.reply
      ? tokensVerdict(ours.reply.ids, theirs.reply.ids)
      : outputsVerdict(/** @type {NonNullable<Result['distance']>} */ (theirs.distance));
  const replies = results.flatMap(({ name, reply }) => (reply ? `${name}: “${reply.text}…”` : []));
  const setUps = results.map(setUpOf);
  const agreement = make(
    'p',
    { className: agrees ? 'agreement' : 'agreement error' },
    make('b', {}, title),
    ` ${detail}`,
  );
  const articles = charts.map(({ title, verdict, rows }) =>
    make('article', {}, make('header', {}, make('h3', {}, title), make('strong', {}, verdict)), bars(rows)),
  );
  return [
    ...(agrees ? [...articles, agreement] : [agreement, ...articles]),
    ...[...replies, ...setUps].map((line) => make('p', { className: 'hint' }, line)),
    reportBox('result', [
      ...heading,
      ...charts.map(({ title, verdict, rows }) => {
        return `- ${title}: ${rows.map(({ label, text }) => `${label} ${text}`).join(', ')}. ${verdict}.`;
      }),
      ...[`${title} ${detail}`.trim(), ...setUps].map((line) => `- ${line}`),
    ]),
  ];
}
