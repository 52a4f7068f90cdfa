// Search by meaning: ranks the lines against the question whenever either changes.
import { loadEmbedder, similarity } from '../inference/embedder.js';
import { backendPicker, whereRun } from '../ui/backend-picker.js';
import { bars, facts, find } from '../ui/dom.js';
import { counted, duration } from '../ui/format.js';
import { heldModel } from '../ui/held-model.js';
import { Task } from '../ui/task.js';

const MAX_SHOWN = 20;

const query = find('query', HTMLInputElement);
const lines = find('lines', HTMLTextAreaElement);
const results = find('ranking', HTMLElement);
const picker = find('search-backend', HTMLFieldSetElement);

const chosen = backendPicker(picker);
const task = new Task(find('search-task', HTMLElement));
const withEmbedder = heldModel('MiniLM', async (provider, transfer) => ({
  ...(await loadEmbedder(provider, transfer)),
  /** @type {Map<string, Float32Array>} The texts last shown, so that typing embeds only what changed. */
  known: new Map(),
}));

/** @type {import('../ui/task.js').Work} */
const rank = (job) =>
  withEmbedder(chosen()[0], job, async ({ embed, placement, known }) => {
    const question = query.value.trim();
    const candidates = lines.value.split('\n').flatMap((line) => line.trim() || []);
    if (!question || candidates.length === 0) {
      results.replaceChildren();
      return 'Write a question and at least one line.';
    }

    const texts = new Set([question, ...candidates]);
    for (const text of known.keys()) if (!texts.has(text)) known.delete(text);
    const fresh = [...texts].filter((text) => !known.has(text));
    const start = performance.now();
    for (const [index, text] of fresh.entries()) {
      if (index > 0 && index % 25 === 0) job.step(`Embedded ${index} of ${fresh.length} lines`);
      known.set(text, await embed(text, job.signal));
    }
    const ms = performance.now() - start;

    const vectorOf = (/** @type {string} */ text) => /** @type {Float32Array} */ (known.get(text));
    const matches = candidates.map((label) => {
      const value = similarity(vectorOf(question), vectorOf(label));
      return { label, value, text: value.toFixed(2) };
    });
    results.replaceChildren(
      bars(matches.sort((a, b) => b.value - a.value).slice(0, MAX_SHOWN), 1),
      facts([
        [`Embedding ${counted(fresh.length, 'new text')}`, duration(ms)],
        ['Nodes', whereRun(placement())],
      ]),
    );
    const cut = candidates.length > MAX_SHOWN ? ` These are the closest ${MAX_SHOWN}.` : '';
    return `Ranked ${counted(candidates.length, 'line')}.${cut}`;
  });

query.oninput = lines.oninput = () => task.run(rank);
picker.onchange = () => task.runInstead(rank);
task.run(rank);
