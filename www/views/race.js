// Race: one model on Weft and on onnxruntime-web.
import { CHAT_BYTES, downloadChat } from '../inference/chat-files.js';
import { download } from '../inference/download.js';
import { peerFor, WEFT } from '../inference/site.js';
import { backendPicker } from '../ui/backend-picker.js';
import { find, make } from '../ui/dom.js';
import { fileSize, messageOf } from '../ui/format.js';
import { Task } from '../ui/task.js';
import { Remote } from '../workers/remote.js';
import { inputLines } from './findings.js';
import { showStandings } from './standings.js';
import { own, SAMPLES } from './subjects.js';
import { placesOf } from './verdicts.js';

/** @typedef {import('../ui/task.js').Job} Job */

const form = find('race-form', HTMLFormElement);
const select = find('race-model', HTMLSelectElement);
const startButton = find('start', HTMLButtonElement);
const chosen = backendPicker(find('race-backend', HTMLFieldSetElement));
const task = new Task(find('race-task', HTMLElement), { results: find('standings', HTMLElement), isTimed: true });

const chatOption = make('option', { value: 'SmolLM2' }, `SmolLM2, writing a reply (${fileSize(CHAT_BYTES)})`);
const ownOption = make('option', { value: 'own' });

/**
 * Every file is in hand before either runtime starts.
 * @param {Job} job
 * @returns {Promise<[name: string, subject: import('../inference/racer.js').Subject]>}
 */
async function chosenSubject(job) {
  if (ownOption.selected) {
    if (typeof own.model !== 'object') throw new Error('Open your model in "Try your model" first.');
    return [own.model.name, own.model.trial()];
  }
  const name = select.value;
  job.step(`Loading ${name}`);
  if (chatOption.selected) return [name, { files: await downloadChat(job) }];
  const { url, inputs, fetches } = SAMPLES[name];
  const source = await download(url, { ...job, cache: true });
  return [name, { model: { name, source, externalData: [] }, inputs, fetches }];
}

/**
 * Each runtime gets a new worker, so that neither starts warm.
 * @param {import('../inference/racer.js').Heat} heat
 * @param {Job} job
 */
async function runHeat(heat, { signal, step }) {
  const { name } = heat.runtime;
  /** @type {Remote<typeof import('../inference/racer.js')>} */
  const racer = new Remote('racer');
  try {
    return await racer.call('compete', heat, { signal, step: (text) => step(`${name}: ${text}`) });
  } catch (cause) {
    throw new Error(`${name} failed: ${messageOf(cause)}`, { cause });
  } finally {
    racer.end();
  }
}

/** @type {import('../ui/task.js').Work} */
async function race(job) {
  const [{ provider, label }] = chosen();
  if (chatOption.selected && provider.name === 'webnn') {
    throw new Error('WebNN would compile SmolLM2 again for every token. Choose another backend.');
  }
  const [name, subject] = await chosenSubject(job);
  const ours = await runHeat({ runtime: WEFT, provider, subject }, job);
  const theirs = await runHeat({ runtime: peerFor(provider), provider, subject, rivalOutputs: ours.outputs }, job);

  const [here, there] = [placesOf(ours.nodes), placesOf(theirs.nodes)];
  const places = here === there ? `both ran on ${here}` : `Weft ran on ${here}, and onnxruntime-web on ${there}`;
  const summary = `${name}: ${places}.${[here, there].some((place) => place !== label) ? ` You chose ${label}.` : ''}`;
  job.show(...showStandings([ours, theirs], [summary, ...('inputs' in subject ? inputLines(subject.inputs) : [])]));
  return summary;
}

function refresh() {
  const { model } = own;
  const title = typeof model === 'object' ? model.name : model ? 'still loading…' : 'open it in "Try your model"';
  ownOption.text = `Yours: ${title}`;
  ownOption.disabled = typeof model !== 'object';
  startButton.disabled = ownOption.selected && ownOption.disabled;
}

select.append(...Object.keys(SAMPLES).map((name) => make('option', {}, name)), chatOption, ownOption);
refresh();
own.addEventListener('change', () => {
  if (ownOption.selected) task.clear();
  refresh();
});
form.onchange = () => {
  task.clear();
  refresh();
};
form.addEventListener('submit', (event) => {
  event.preventDefault();
  task.start(race);
});
