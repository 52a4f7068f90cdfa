// Try your model.
import { modelAt, modelsAmong } from '../inference/model-files.js';
import { backendPicker } from '../ui/backend-picker.js';
import { find, make } from '../ui/dom.js';
import { onFiles } from '../ui/files.js';
import { counted, messageOf } from '../ui/format.js';
import { reportBox } from '../ui/report.js';
import { Task } from '../ui/task.js';
import { Remote } from '../workers/remote.js';
import { report, showDescription, showFinding } from './findings.js';
import { inputForm } from './input-form.js';
import { own, SAMPLES } from './subjects.js';

/**
 * @typedef {import('../inference/model-files.js').Origin} Origin
 * @typedef {import('../ui/task.js').Job} Job
 */

const address = find('address', HTMLInputElement);
const choice = find('model-choice', HTMLSelectElement);
const settings = find('settings', HTMLFormElement);
const fields = find('fields', HTMLElement);
const cards = find('findings', HTMLElement);

/** @type {Remote<typeof import('../inference/inspector.js')>} One node of a visitor's model may take minutes. */
const inspector = new Remote('inspector', { patienceMs: 300 });
const chosen = backendPicker(find('inspect-backend', HTMLFieldSetElement), { type: 'checkbox' });
const running = new Task(find('run-task', HTMLElement), { results: cards, isTimed: true });
const opening = new Task(find('open-task', HTMLElement), {
  results: find('description', HTMLElement),
  // From the moment that another model is chosen, nothing can run the last one.
  onState(state) {
    settings.hidden = state !== 'done';
    if (state === 'done') return;
    running.clear();
    own.set(state === 'busy' ? 'loading' : undefined);
  },
});

/**
 * @param {import('../inference/inspector.js').Description} description
 * @param {import('../inference/inspector.js').Trial} trial
 * @param {Job} job
 */
async function run(description, trial, job) {
  const backends = chosen();
  if (backends.length === 0) throw new Error('Choose at least one backend.');
  /** @type {import('./findings.js').Finding[]} */
  const findings = [];
  const shown = [];
  for (const backend of backends) {
    job.step(`Running on ${backend.label}`);
    const measuring = inspector.call('measure', { ...trial, provider: backend.provider }, job);
    const finding = { backend, ...(await measuring.catch((error) => ({ error: messageOf(error) }))) };
    job.signal.throwIfAborted();
    findings.push(finding);
    shown.push(showFinding(finding));
    job.show(
      make('div', { className: 'side-by-side' }, ...shown),
      reportBox('report', report(description, trial.inputs, findings)),
    );
  }
  const failures = findings.filter((finding) => 'error' in finding).length;
  return `Tried ${counted(backends.length, 'backend')}${failures ? `; ${failures} failed` : ''}.`;
}

/**
 * @param {Origin} origin
 * @param {Job} job
 */
async function open(origin, job) {
  job.step(`Loading ${origin.name}`);
  const description = await inspector.call('describe', origin, job);
  const { model, fetches, failure } = description;
  const form = inputForm(description);
  const trial = () => ({ model, fetches, inputs: form.read() });
  job.show(...showDescription(description));
  fields.replaceChildren(...form.elements);
  settings.onsubmit = (event) => {
    event.preventDefault();
    running.start(async (job) => run(description, trial(), job));
  };
  own.set({ name: model.name, trial });
  return failure ? 'Loaded, but it ran with none of the sizes that this page tried. Set its own.' : 'Loaded.';
}

/** @param {() => Origin} locate */
function openOne(locate) {
  choice.hidden = true;
  opening.start(async (job) => open(locate(), job));
}

onFiles(find('inspect-view', HTMLElement), (files) => {
  choice.hidden = true;
  opening.start(async (job) => {
    const models = modelsAmong(await files);
    job.signal.throwIfAborted();
    choice.hidden = models.length === 1;
    choice.replaceChildren(...models.map(({ name }) => make('option', {}, name)));
    choice.onchange = () => opening.start((job) => open(models[choice.selectedIndex], job));
    return open(models[0], job);
  });
});

find('url-form', HTMLFormElement).onsubmit = (event) => {
  event.preventDefault();
  const text = address.value.trim();
  openOne(() => modelAt(text));
};

for (const [name, { url }] of Object.entries(SAMPLES)) {
  const onclick = () => openOne(() => ({ name, url, cache: true }));
  find('sample-models', HTMLElement).append(make('button', { type: 'button', onclick }, name));
}

fields.oninput = () => {
  running.clear();
  own.set(own.model);
};
