// Race: one model on Weft and on onnxruntime-web.
import { fileUrl, modelAt } from '../inference/model-files.js';
import { compareOutputs, runHeat, runtimesFor } from '../inference/race.js';
import { backendPicker } from '../ui/backend-picker.js';
import { bars, facts, find, make } from '../ui/dom.js';
import { counted, duration, fileSize, messageOf, number } from '../ui/format.js';
import { Task } from '../ui/task.js';
import { SAMPLES, visitor } from './subjects.js';

/** @typedef {import('../inference/race.js').Result & { name: string }} Entrant */

/** Times closer than this are within the noise of one race. */
const LEVEL = 1.1;

/** @type {{ title: string, of: (entrant: Entrant) => number, format: (value: number) => string, words: string[] }[]} */
const MEASURES = [
  { title: 'Runtime download, gzipped', of: ({ bytes }) => bytes, format: fileSize, words: ['smaller', 'larger'] },
  { title: 'Time to the first result', of: ({ firstMs }) => firstMs, format: duration, words: ['sooner', 'later'] },
  { title: 'Warm run', of: ({ warm }) => warm.ms, format: duration, words: ['faster', 'slower'] },
];

const select = find('race-model', HTMLSelectElement);
const results = find('standings', HTMLElement);
const chosen = backendPicker(find('race-backend', HTMLFieldSetElement));
const task = new Task(find('race-task', HTMLElement));

/** @type {Map<string, import('../inference/model-files.js').Model>} */
const downloaded = new Map();

/** @param {import('../ui/task.js').Job} job */
async function subject(job) {
  if (ownOption.selected && visitor.opened) return { model: visitor.opened.model, inputs: visitor.opened.inputs() };
  const name = select.value;
  const { url, inputs } = SAMPLES[name];
  const model = downloaded.get(name) ?? { ...(await modelAt(fileUrl(url), job.loading(name))), name };
  downloaded.set(name, model);
  return { model, inputs };
}

/**
 * @param {(typeof MEASURES)[number]} measure
 * @param {Entrant[]} entrants
 */
function chart({ title, of, format, words }, entrants) {
  const [ours, theirs] = entrants.map(of);
  const ratio = Math.max(ours, theirs) / Math.min(ours, theirs);
  const isClear = Number.isFinite(ratio) && ratio >= LEVEL;
  const verdict = isClear ? `Weft is ${ratio.toFixed(1)}× ${words[ours < theirs ? 0 : 1]}` : 'About level';
  return make(
    'article',
    {},
    make('header', {}, make('h3', {}, title), make('strong', {}, verdict)),
    bars(entrants.map((entrant) => ({ label: entrant.name, value: of(entrant), text: format(of(entrant)) }))),
  );
}

/** @type {import('../ui/task.js').Work} */
async function race(job) {
  results.replaceChildren();
  const [{ provider, label }] = chosen();
  const { model, inputs } = await subject(job);
  /** @type {Entrant[]} */
  const entrants = [];
  for (const { name, entry } of runtimesFor(provider)) {
    const options = { signal: job.signal, onStep: (/** @type {string} */ step) => job.step(`${name}: ${step}`) };
    const result = await runHeat({ entry, model, inputs, provider }, options).catch((cause) => {
      throw new Error(`${name} failed: ${messageOf(cause)}`, { cause });
    });
    entrants.push({ ...result, name });
  }

  const { difference, magnitude } = compareOutputs(entrants[0].outputs, entrants[1].outputs);
  const setUps = entrants.map(({ name, version, threads = 1, warm }) => {
    return `${name} ${version}: ${counted(threads, 'thread')}, median of ${counted(warm.runs, 'warm run')}.`;
  });
  results.replaceChildren(
    ...MEASURES.map((measure) => chart(measure, entrants)),
    facts([
      ['Largest difference between outputs', number(difference)],
      ['Largest output', number(magnitude)],
    ]),
    make('p', { className: 'hint' }, setUps.join(' ')),
  );
  return `${model.name} on ${label}, measured in this browser.`;
}

const ownOption = make('option');
function offerOwnModel() {
  ownOption.disabled = !visitor.opened;
  ownOption.text = visitor.opened ? `Yours: ${visitor.opened.model.name}` : 'Yours: open it in "Try your model"';
}

select.append(...Object.keys(SAMPLES).map((name) => make('option', {}, name)), ownOption);
offerOwnModel();
addEventListener('hashchange', offerOwnModel);
find('race-form', HTMLFormElement).onsubmit = (event) => {
  event.preventDefault();
  task.runInstead(race);
};
