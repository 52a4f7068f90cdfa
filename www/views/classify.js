// Classify a picture.
import { loadClassifier } from '../inference/classifier.js';
import { timed } from '../inference/timing.js';
import { backendPicker, whereRun } from '../ui/backend-picker.js';
import { bars, facts, find } from '../ui/dom.js';
import { onFiles } from '../ui/files.js';
import { duration, messageOf } from '../ui/format.js';
import { heldModel } from '../ui/held-model.js';
import { currentFrame, readPicture, startCamera, stopCamera } from '../ui/pictures.js';
import { Task } from '../ui/task.js';

/** @type {Record<string, string>} */
const PLACES = { cpu: 'CPU memory', 'gpu-buffer': 'GPU buffers', 'ml-tensor': 'MLTensors' };

const view = find('classify-view', HTMLElement);
const frame = find('picture', HTMLElement);
const video = find('video', HTMLVideoElement);
const cameraButton = find('camera', HTMLButtonElement);
const pictureError = find('picture-error', HTMLElement);
const results = find('labels', HTMLElement);
const picker = find('classify-backend', HTMLFieldSetElement);

const chosen = backendPicker(picker);
const task = new Task(find('classify-task', HTMLElement));
const withClassifier = heldModel('ResNet-18', loadClassifier);

/** @type {HTMLCanvasElement | undefined} */
let picture;
let isLive = false;
/** Counts the visitor's choices, so that a slow one does not replace a later one. */
let choices = 0;

/** @type {import('../ui/task.js').Work} */
const classify = (job) =>
  withClassifier(chosen()[0], job, async (classifier) => {
    const canvas = isLive ? currentFrame(video) : picture;
    if (!canvas) return 'Choose a picture.';
    const [top, ms] = await timed(() => classifier.classify(canvas, job.signal));
    results.replaceChildren(
      bars(
        top.map(({ label, score }) => ({ label, value: score, text: `${(100 * score).toFixed(1)}%` })),
        1,
      ),
      facts([
        ['Picture to labels', duration(ms)],
        ['Nodes', whereRun(classifier.placement())],
        ['Tensors stay in', PLACES[classifier.location]],
      ]),
    );
    if (!isLive) return `Best guess: ${top[0].label}.`;
    requestAnimationFrame(() => isLive && task.run(classify));
    return 'Watching the camera.';
  });

/** @param {HTMLCanvasElement | 'camera'} source */
function show(source) {
  isLive = source === 'camera';
  video.hidden = !isLive;
  cameraButton.textContent = isLive ? 'Stop the camera' : 'Use the camera';
  if (source !== 'camera') {
    stopCamera(video);
    frame.replaceChildren((picture = source));
  }
  task.run(classify);
}

/** @param {Promise<HTMLCanvasElement | 'camera'>} opening */
async function choose(opening) {
  const choice = ++choices;
  pictureError.textContent = '';
  try {
    const source = await opening;
    if (choice === choices) show(source);
    else if (!isLive && source === 'camera') stopCamera(video);
  } catch (error) {
    if (choice === choices) pictureError.textContent = messageOf(error);
  }
}

function freeze() {
  choices++;
  if (isLive) show(currentFrame(video));
}

onFiles(view, (files) =>
  choose(
    files.then(([file]) =>
      file ? readPicture(file.path, file.data) : Promise.reject(new Error('The folder is empty.')),
    ),
  ),
);
addEventListener('paste', ({ clipboardData }) => {
  const file = clipboardData?.files[0];
  if (file && !view.hidden) void choose(readPicture(file.name, file));
});
cameraButton.onclick = () => (isLive ? freeze() : choose(startCamera(video).then(() => 'camera')));
addEventListener('hashchange', () => view.hidden && freeze());
picker.onchange = () => task.runInstead(classify);

const samples = /** @type {NodeListOf<HTMLButtonElement>} */ (view.querySelectorAll('.samples button'));
for (const button of samples) {
  const { alt, src } = /** @type {HTMLImageElement} */ (button.firstElementChild);
  button.onclick = () => choose(readPicture(alt, src));
}
samples[0].click();
