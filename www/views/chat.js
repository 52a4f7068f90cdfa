// Chat with a language model.
import { CHAT_BYTES, isChatKept } from '../inference/chat-files.js';
import { backendPicker, whereRun } from '../ui/backend-picker.js';
import { facts, find, make } from '../ui/dom.js';
import { counted, duration, fileSize, number } from '../ui/format.js';
import { Task } from '../ui/task.js';
import { Remote } from '../workers/remote.js';

/**
 * @typedef {NonNullable<Awaited<ReturnType<typeof import('../inference/chatter.js').answer>>>} Reply
 * @typedef {{ question: string, reply?: Reply, element: HTMLElement, text: HTMLElement, caption: HTMLElement }} Turn
 */

/** A reader who has scrolled up by more than this is left there. */
const FOLLOW_PIXELS = 48;

const transcript = find('transcript', HTMLElement);
const gate = find('chat-gate', HTMLElement);
const loadButton = find('chat-load', HTMLButtonElement);
const openers = find('openers', HTMLElement);
const composer = find('composer', HTMLFormElement);
const message = find('message', HTMLTextAreaElement);
const send = find('send', HTMLButtonElement);
const restart = find('new-chat', HTMLButtonElement);
const speed = find('chat-speed', HTMLElement);
const picker = find('chat-backend', HTMLFieldSetElement);

/** @type {Remote<typeof import('../inference/chatter.js')>} */
const chatter = new Remote('chatter', { patienceMs: 2000 });
const chosen = backendPicker(picker, { unfit: { webnn: 'It would compile the model again for every token.' } });
const task = new Task(find('chat-task', HTMLElement), { onState });

/** @type {Turn[]} */
let turns = [];
/** @type {Turn | undefined} The one that is being answered. */
let current;
let isLoaded = false;
let isBusy = false;

function refresh() {
  gate.hidden = isLoaded;
  loadButton.disabled = isBusy;
  openers.hidden = !isLoaded || turns.length > 0;
  transcript.hidden = turns.length === 0;
  transcript.ariaBusy = String(isBusy);
  message.disabled = !isLoaded;
  send.disabled = !isLoaded || (isBusy && !current);
  send.textContent = current ? 'Stop' : 'Send';
  composer.parentElement?.classList.toggle('answering', Boolean(current));
  restart.disabled = turns.length === 0;
}

/** @param {import('../ui/task.js').State} state */
function onState(state) {
  isBusy = state === 'busy';
  if (current && !isBusy) {
    if (state !== 'done')
      current.caption.append(`${current.reply ? ' · ' : ''}${state === 'failed' ? 'Failed' : 'Stopped'}`);
    current.element.classList.remove('writing');
    current = undefined;
  }
  refresh();
}

/** @type {(turn: Turn, reply: Reply) => void} */
function showReply(turn, reply) {
  const { text, tokens, firstMs, restMs, nodes, isCutShort } = reply;
  const follows = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < FOLLOW_PIXELS;
  // The first token's time is mostly that of reading the prompt.
  const rate = restMs > 0 ? number((1000 * (tokens - 1)) / restMs) : '–';
  turn.reply = reply;
  turn.text.textContent = text;
  turn.caption.textContent = `${counted(tokens, 'token')} · ${rate} a second${isCutShort ? ' · Cut at the limit' : ''}`;
  speed.replaceChildren(
    facts([
      ['Tokens a second', rate],
      ['First token', duration(firstMs)],
      ['Nodes', whereRun(nodes)],
    ]),
  );
  if (follows) transcript.scrollTop = transcript.scrollHeight;
}

/** @type {import('../ui/task.js').Work} */
async function load(job) {
  const [{ provider, label }] = chosen();
  await chatter.call('load', provider, job);
  isLoaded = true;
  refresh();
  return `Ready on ${label}.`;
}

/** @type {(turn: Turn) => import('../ui/task.js').Work} */
const answer = (turn) => async (job) => {
  current = Object.assign(turn, { reply: undefined });
  turn.text.textContent = turn.caption.textContent = '';
  turn.element.classList.add('writing');
  speed.replaceChildren();
  await load(job);
  job.step('Writing');
  /** @type {import('../inference/generator.js').Message[]} A question that got no answer is left out. */
  const messages = turns.flatMap(({ question, reply }) =>
    reply?.text
      ? [
          { role: 'user', content: question },
          { role: 'assistant', content: reply.text },
        ]
      : [],
  );
  messages.push({ role: 'user', content: turn.question });
  const reply = await chatter.call('answer', messages, { ...job, onPartial: (reply) => showReply(turn, reply) });
  if (reply) showReply(turn, reply);
  else turn.caption.textContent = 'This message is too long. The model reads about 1,200 words at a time.';
  return '';
};

/** @param {string} question */
function ask(question) {
  const [text, caption] = [make('p', { className: 'reply' }), make('p', { className: 'hint' })];
  const element = make('div', { className: 'turn' }, make('p', { className: 'question' }, question), text, caption);
  const turn = { question, element, text, caption };
  turns.push(turn);
  transcript.append(element);
  task.start(answer(turn));
  refresh();
  transcript.scrollTop = transcript.scrollHeight;
}

function submit() {
  if (isBusy || !message.value.trim()) return;
  ask(message.value.trim());
  message.value = '';
}

composer.addEventListener('submit', (event) => {
  event.preventDefault();
  if (current) task.cancel('Stopped.');
  else submit();
});
message.addEventListener('keydown', (event) => {
  if (event.key !== 'Enter' || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  submit();
});
for (const button of openers.querySelectorAll('button')) {
  button.onclick = () => (ask(button.textContent), send.focus());
}
restart.onclick = () => {
  task.clear();
  turns = [];
  transcript.replaceChildren();
  speed.replaceChildren();
  refresh();
  message.focus();
};
picker.onchange = () => {
  if (!isLoaded && !isBusy) return;
  task.cancel();
  speed.replaceChildren();
  task.start(load);
};
loadButton.onclick = () =>
  task.start(async (job) => {
    const status = await load(job);
    // The button had the focus, and is gone. On a phone, the keyboard would cover the page.
    if (document.activeElement === document.body && matchMedia('(pointer: fine)').matches) message.focus();
    return status;
  });

loadButton.textContent = (await isChatKept()) ? 'Start: it is on this device' : `Download it (${fileSize(CHAT_BYTES)})`;
refresh();
