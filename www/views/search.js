// Search by meaning: ranks the lines against the question whenever either changes.
import { backendPicker, whereRun } from '../ui/backend-picker.js';
import { bars, facts, find, make } from '../ui/dom.js';
import { counted, duration } from '../ui/format.js';
import { Task } from '../ui/task.js';
import { Remote } from '../workers/remote.js';

const MAX_SHOWN = 20;
const VOCABULARY = 'It was trained on English, and has no tokens for emoji or for many scripts.';

const query = find('query', HTMLInputElement);
const field = find('lines', HTMLTextAreaElement);
const picker = find('search-backend', HTMLFieldSetElement);

/** @type {Remote<typeof import('../inference/embedder.js')>} */
const embedder = new Remote('embedder');
const chosen = backendPicker(picker);
const task = new Task(find('search-task', HTMLElement), { results: find('ranking', HTMLElement) });

/** @param {string} text */
const note = (text) => make('p', { className: 'note' }, `${text} ${VOCABULARY}`);

/** @type {import('../ui/task.js').Work} */
async function rank(job) {
  await job.prepare(embedder.call('load', chosen()[0].provider, job));
  const question = query.value.trim();
  const lines = field.value.split('\n').flatMap((line) => line.trim() || []);
  if (!question || lines.length === 0) return 'Write a question and at least one line.';

  const ranking = await embedder.call('rank', { question, lines, limit: MAX_SHOWN }, job);
  if (!ranking) {
    job.show(note('The model cannot read this question.'));
    return 'Nothing was ranked.';
  }
  const { closest, unreadable, embedded, ms, nodes } = ranking;
  const rows = closest.map(({ line, score }) => ({ label: line, value: score, text: score.toFixed(2) }));
  job.show(
    ...(unreadable ? [note(`Left out ${counted(unreadable, 'line')} that the model cannot read.`)] : []),
    bars(rows, 1),
    facts([
      [`Embedding ${counted(embedded, 'new text')}`, duration(ms)],
      ['Nodes', whereRun(nodes)],
    ]),
  );
  const ranked = lines.length - unreadable;
  return `Ranked ${counted(ranked, 'line')}.${ranked > MAX_SHOWN ? ` These are the closest ${MAX_SHOWN}.` : ''}`;
}

query.oninput = field.oninput = () => task.update(rank);
picker.onchange = () => task.start(rank);
task.update(rank);
