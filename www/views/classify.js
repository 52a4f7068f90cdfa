// Classify a picture.
import { timed } from '../inference/timing.js';
import { backendPicker, whereRun } from '../ui/backend-picker.js';
import { bars, facts, find } from '../ui/dom.js';
import { explain } from '../ui/explain.js';
import { onFiles } from '../ui/files.js';
import { duration } from '../ui/format.js';
import { currentFrame, paint, readDrawing, readPicture, startCamera, stopCamera } from '../ui/pictures.js';
import { Task } from '../ui/task.js';
import { Remote } from '../workers/remote.js';

/** @typedef {import('../ui/pictures.js').Picture} Picture */

/** @type {Record<string, string>} */
const PLACES = { cpu: 'CPU memory', 'gpu-buffer': 'GPU buffers', 'ml-tensor': 'MLTensors' };

const view = find('classify-view', HTMLElement);
const frame = find('picture', HTMLElement);
const video = find('video', HTMLVideoElement);
const cameraButton = find('camera', HTMLButtonElement);
const pictureError = find('picture-error', HTMLElement);
const picker = find('classify-backend', HTMLFieldSetElement);

/** @type {Remote<typeof import('../inference/classifier.js')>} */
const classifier = new Remote('classifier');
const chosen = backendPicker(picker);
const task = new Task(find('classify-task', HTMLElement), {
  results: find('labels', HTMLElement),
  // The camera is on only while something watches it.
  onState: (state) => state !== 'busy' && source === 'camera' && setSource(currentFrame(video)),
});

/** @type {Picture | 'camera' | undefined} */
let source;
/** Ends when the visitor makes another choice, so that a slow one does not replace a later one. */
let choosing = new AbortController();

/** @type {import('../ui/task.js').Work} */
async function classify(job) {
  await job.prepare(classifier.call('load', chosen()[0].provider, job));
  if (source === 'camera') job.step('Watching the camera');
  while (source) {
    const { pixels } = source === 'camera' ? currentFrame(video) : source;
    const [{ top, nodes, location }, ms] = await timed(() => classifier.call('classify', pixels, job));
    const rows = top.map(({ label, score }) => ({ label, value: score, text: `${(100 * score).toFixed(1)}%` }));
    job.show(
      bars(rows, 1),
      facts([
        ['Picture to labels', duration(ms)],
        ['Nodes', whereRun(nodes)],
        ['Tensors stay in', PLACES[location]],
      ]),
    );
    if (source !== 'camera') return `Best guess: ${top[0].label}.`;
    await new Promise(requestAnimationFrame);
  }
  return 'Choose a picture.';
}

/** @param {Picture | 'camera'} next */
function setSource(next) {
  source = next;
  video.hidden = next !== 'camera';
  cameraButton.textContent = next === 'camera' ? 'Stop the camera' : 'Use the camera';
  if (next === 'camera') return;
  stopCamera(video);
  frame.replaceChildren(paint(next));
}

/**
 * A picture that cannot be read leaves the last one in place, with its labels.
 * @param {(signal: AbortSignal) => Promise<Picture | 'camera'>} open
 */
async function choose(open) {
  choosing.abort();
  const { signal } = (choosing = new AbortController());
  pictureError.textContent = '';
  frame.ariaBusy = 'true';
  try {
    const next = await open(signal);
    if (!signal.aborted) {
      setSource(next);
      task.update(classify);
    } else if (next === 'camera' && source !== 'camera') stopCamera(video);
  } catch (error) {
    if (!signal.aborted) pictureError.textContent = explain(error);
  } finally {
    if (signal === choosing.signal) frame.ariaBusy = null;
  }
}

const freeze = () => choose(async () => currentFrame(video));

onFiles(view, (files) =>
  choose(async (signal) => {
    const [file] = await files;
    if (!file) throw new Error('The folder is empty.');
    return readPicture(file, signal);
  }),
);
addEventListener('paste', ({ clipboardData }) => {
  const data = clipboardData?.files[0];
  if (data && !view.hidden) void choose((signal) => readPicture({ path: data.name, data }, signal));
});
cameraButton.onclick = () => (source === 'camera' ? freeze() : choose(() => startCamera(video).then(() => 'camera')));
addEventListener('hashchange', () => {
  if (view.hidden && source === 'camera') void freeze();
  // A request for the camera may still be waiting for permission.
  else if (view.hidden && source) choosing.abort();
});
picker.onchange = () => task.start(classify);

const samples = /** @type {NodeListOf<HTMLButtonElement>} */ (view.querySelectorAll('.samples button'));
for (const button of samples) {
  button.onclick = () => choose(() => readDrawing(/** @type {HTMLImageElement} */ (button.firstElementChild)));
}
samples[0].click();
