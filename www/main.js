// The demo page: ranks the lines against the question whenever either changes.

const MODEL = 'models/Xenova/all-MiniLM-L6-v2';

/** @typedef {Awaited<ReturnType<typeof import('./embedder.js').loadEmbedder>>} Embed */

const query = /** @type {HTMLInputElement} */ (document.getElementById('query'));
const lines = /** @type {HTMLTextAreaElement} */ (document.getElementById('lines'));
const download = /** @type {HTMLProgressElement} */ (document.getElementById('download'));
const matchTemplate = /** @type {HTMLTemplateElement} */ (document.getElementById('match'));
const ranking = /** @type {HTMLElement} */ (document.getElementById('ranking'));
const statusLine = /** @type {HTMLElement} */ (document.getElementById('status'));
const errorBox = /** @type {HTMLElement} */ (document.getElementById('error'));

/** @type {Map<string, Float32Array>} The texts last shown, so that typing embeds only what changed. */
let embeddings = new Map();

/** @param {{ line: string, score: number }} match */
function renderMatch({ line, score }) {
  const item = document.importNode(matchTemplate.content, true);
  const [text, number, bar] = /** @type {NodeListOf<HTMLElement>} */ (item.querySelectorAll('li > *'));
  text.textContent = line;
  number.textContent = score.toFixed(2);
  bar.style.setProperty('--filled', `${100 * Math.max(score, 0)}%`);
  return item;
}

/** @param {{ matches?: { line: string, score: number }[], status?: string, error?: unknown }} view */
function show({ matches = [], status = '', error }) {
  download.hidden = true;
  ranking.replaceChildren(...matches.map(renderMatch));
  statusLine.textContent = status;
  errorBox.hidden = !error;
  errorBox.textContent = error instanceof Error ? error.message : String(error ?? '');
}

/**
 * @param {Embed} embed
 * @param {AbortSignal} signal
 */
async function rank(embed, signal) {
  const question = query.value.trim();
  const candidates = lines.value.split('\n').flatMap((line) => line.trim() || []);
  if (!question || candidates.length === 0) return show({ status: 'Write a question and at least one line.' });

  const start = performance.now();
  let runs = 0;
  const current = new Map();
  for (const text of [question, ...candidates]) {
    if (!embeddings.has(text)) {
      embeddings.set(text, await embed(text, signal));
      runs++;
    }
    current.set(text, embeddings.get(text));
  }
  const ms = performance.now() - start;
  signal.throwIfAborted();
  embeddings = current;

  /** @type {(a: Float32Array, b: Float32Array) => number} */
  const cosine = (a, b) => a.reduce((sum, value, index) => sum + value * b[index], 0);
  const matches = candidates.map((line) => ({ line, score: cosine(current.get(question), current.get(line)) }));
  const status = `Embedded ${runs} new ${runs === 1 ? 'text' : 'texts'} in ${ms.toFixed(1)} ms.`;
  show({ matches: matches.sort((a, b) => b.score - a.score), status });
}

try {
  // Imported here, so that a failure to load the package is shown in the page too.
  const { loadEmbedder } = await import('./embedder.js');
  const embed = await loadEmbedder(MODEL, ({ loaded, total }) => {
    if (total) download.value = loaded / total;
  });

  let latest = new AbortController();
  const update = () => {
    latest.abort();
    const { signal } = (latest = new AbortController());
    rank(embed, signal).catch((error) => signal.aborted || show({ error }));
  };
  document.addEventListener('input', update);
  update();
} catch (error) {
  show({ error });
}
