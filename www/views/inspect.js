// Try your model.
import { describe, measure } from '../inference/inspector.js';
import { fileUrl, modelAt, modelsAmong } from '../inference/model-files.js';
import { backendPicker } from '../ui/backend-picker.js';
import { find, make } from '../ui/dom.js';
import { onFiles } from '../ui/files.js';
import { counted, messageOf } from '../ui/format.js';
import { Task } from '../ui/task.js';
import { report, showDescription, showFinding } from './findings.js';
import { inputForm } from './input-form.js';
import { SAMPLES, visitor } from './subjects.js';

/**
 * @typedef {import('../inference/model-files.js').Model} Model
 * @typedef {import('../ui/task.js').Job} Job
 */

const address = find('address', HTMLInputElement);
const choice = find('model-choice', HTMLSelectElement);
const summary = find('description', HTMLElement);
const settings = find('settings', HTMLFormElement);
const cards = find('findings', HTMLElement);
const reportBox = find('report-box', HTMLElement);
const reportText = find('report', HTMLElement);
const copied = find('copied', HTMLElement);

const chosen = backendPicker(find('inspect-backend', HTMLFieldSetElement), 'checkbox');
const opening = new Task(find('open-task', HTMLElement));
const running = new Task(find('run-task', HTMLElement));

/** @param {unknown} error */
const lacksData = (error) => messageOf(error).includes('needs the external data file');

function clearFindings() {
  cards.replaceChildren();
  reportBox.hidden = true;
  copied.textContent = '';
}

/**
 * @param {Model} model
 * @param {import('../inference/inspector.js').Description} description
 * @param {import('../inference/feeds.js').Input[]} inputs
 * @param {Job} job
 */
async function run(model, description, inputs, { signal, step, loading }) {
  const backends = chosen();
  if (backends.length === 0) throw new Error('Choose at least one backend.');
  const findings = [];
  for (const backend of backends) {
    // A model that is known only by its URL is downloaded for each backend.
    const transfer = typeof model.source === 'string' ? loading(model.name) : { signal };
    step(`Running on ${backend.label}`);
    const found = await measure(model, inputs, backend.provider, transfer).catch((error) => ({
      error: messageOf(error),
    }));
    signal.throwIfAborted();
    findings.push({ backend, ...found });
    cards.append(showFinding({ backend, ...found }));
    if (findings.length === 1) cards.scrollIntoView({ block: 'nearest' });
    reportText.textContent = report(model, description, inputs, findings);
    reportBox.hidden = false;
  }
  const failures = findings.filter((finding) => 'error' in finding).length;
  return `Tried ${counted(backends.length, 'backend')}${failures ? `; ${failures} failed` : ''}.`;
}

/**
 * A model that fails to open leaves the last one in place.
 * @param {Model} model
 * @param {Job} job
 */
async function open(model, job) {
  const description = await describe(model, job.loading(model.name)).catch((cause) => {
    const advice = lacksData(cause) ? ' On this page, drop or choose it together with the model.' : '';
    throw new Error(`"${model.name}" did not load: ${messageOf(cause)}${advice}`, { cause });
  });
  const form = inputForm(description.inputs);
  visitor.opened = { model, inputs: form.read };
  running.clear();
  clearFindings();
  summary.replaceChildren(...showDescription(model, description));
  find('fields', HTMLElement).replaceChildren(...form.elements);
  settings.hidden = false;
  settings.onsubmit = (event) => {
    event.preventDefault();
    running.runInstead((job) => (clearFindings(), run(model, description, form.read(), job)));
  };
  return 'Loaded. Set its inputs, then run it.';
}

/** @param {string} text */
function openUrl(text) {
  choice.hidden = true;
  opening.runInstead(async (job) => {
    const url = fileUrl(text);
    const model = await modelAt(url, job.loading('the model'));
    return open(model, job).catch((error) => {
      if (!lacksData(error)) throw error;
      // Given the URL, Weft finds the weights beside the model.
      return open({ ...model, source: url.href }, job);
    });
  });
}

onFiles(find('inspect-view', HTMLElement), (files) =>
  opening.runInstead(async (job) => {
    const models = modelsAmong(await files);
    choice.hidden = models.length === 1;
    choice.replaceChildren(...models.map(({ name }) => make('option', {}, name)));
    choice.onchange = () => opening.runInstead((job) => open(models[choice.selectedIndex], job));
    return open(models[0], job);
  }),
);

find('url-form', HTMLFormElement).onsubmit = (event) => {
  event.preventDefault();
  openUrl(address.value.trim());
};

for (const [name, { url }] of Object.entries(SAMPLES)) {
  find('sample-models', HTMLElement).append(make('button', { type: 'button', onclick: () => openUrl(url) }, name));
}

find('copy', HTMLButtonElement).onclick = async () => {
  try {
    await navigator.clipboard.writeText(reportText.textContent);
    copied.textContent = 'Copied.';
  } catch {
    copied.textContent = 'The browser refused the clipboard. Open the report below, and copy it from there.';
  }
};
