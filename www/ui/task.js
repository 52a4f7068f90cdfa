// A view's slow work, one piece at a time, with its progress, its failure, and buttons to cancel it or try again.
// A task also owns the place where its results show, so that none outlives the input that it came from.
import { workersAtRest } from '../workers/remote.js';
import { make } from './dom.js';
import { explain } from './explain.js';
import { fileSize } from './format.js';

/**
 * @typedef {object} JobControls
 * @property {(...results: Node[]) => void} show Replaces the results.
 * @property {(loading: Promise<unknown>) => Promise<void>} prepare Waits for work that a new input will need too.
 *
 * @typedef {import('../workers/remote.js').Call & JobControls} Job It can do nothing more once it is cancelled.
 * @typedef {(job: Job) => Promise<string>} Work Gives the line to show once it is done.
 *
 * @typedef {object} Options
 * @property {HTMLElement} [results]
 * @property {boolean} [isTimed] Its work measures time, so no other task runs beside it.
 * @property {(state: State) => void} [onState] Hears when work begins, and how the last of it ends.
 *
 * @typedef {'idle' | 'busy' | 'done' | 'cancelled' | 'failed'} State
 */

/** @type {Task[]} */
const tasks = [];

export class Task {
  #root;
  #options;
  #status = make('p', { role: 'status' });
  #error = make('p', { role: 'alert', className: 'error' });
  #bar = make('progress', { ariaLabel: 'Progress' });
  /** Outside the status line, which a screen reader would read out for every chunk. */
  #amount = make('span', { className: 'amount' });
  /** One button for both, so that it keeps the keyboard's focus. */
  #button = make('button', { type: 'button', onclick: () => (this.#running ? this.cancel() : this.#retry()) });
  /** @type {AbortController | undefined} */
  #running;
  /** @type {Work | undefined} Set when the input changes while the running job prepares. */
  #waiting;
  #isPreparing = false;
  #retry = () => {};

  /**
   * @param {HTMLElement} root
   * @param {Options} [options]
   */
  constructor(root, options = {}) {
    this.#root = root;
    this.#options = options;
    root.classList.add('task');
    root.append(this.#status, this.#error, this.#amount, this.#button, this.#bar);
    this.#display('idle');
    tasks.push(this);
  }

  /**
   * Starts what the visitor asked for in the place of any other work, and brings it into view.
   * @param {Work} work
   */
  start(work) {
    void this.#run(work, true);
  }

  /**
   * Follows a change of input. A download goes on, and the page does not scroll away from the visitor's typing.
   * @param {Work} work
   */
  update(work) {
    if (this.#isPreparing) this.#waiting = work;
    else void this.#run(work, false);
  }

  cancel(message = 'Cancelled.') {
    if (this.#running) this.#end('cancelled', message);
  }

  /** Cancels, and takes away whatever was shown. */
  clear() {
    this.#end('idle');
  }

  #abort() {
    this.#running?.abort();
    [this.#running, this.#waiting, this.#isPreparing] = [undefined, undefined, false];
  }

  /** @param {State} state */
  #end(state, status = '', error = '') {
    this.#abort();
    if (state === 'done') this.#dropStale();
    else this.#present();
    this.#display(state, status, error);
    this.#options.onState?.(state);
  }

  /**
   * @param {Work} work
   * @param {boolean} reveals
   */
  async #run(work, reveals) {
    const { results, isTimed, onState } = this.#options;
    for (const other of tasks.filter((task) => task !== this)) {
      if (isTimed) other.cancel('Stopped, so that a timing had the machine to itself.');
      else if (other.#options.isTimed) other.cancel('Stopped, because other work would have skewed its times.');
    }
    this.#abort();
    const { signal } = (this.#running = new AbortController());
    this.#retry = () => this.start(work);
    // The last results fade rather than vanish, so that quick work does not make them flicker.
    results?.classList.add('stale');
    this.#display('busy', this.#root.dataset.state === 'done' ? this.#status.textContent : '');
    onState?.('busy');
    const reveal = () => reveals && (this.#root.closest('.card') ?? this.#root).scrollIntoView({ block: 'nearest' });
    reveal();

    const job = this.#jobFor(signal);
    try {
      if (isTimed) {
        job.step('Waiting for other work to stop');
        await workersAtRest();
        signal.throwIfAborted();
      }
      const status = await work(job);
      if (signal.aborted) return;
      this.#end('done', status);
    } catch (error) {
      if (signal.aborted) return;
      this.#end('failed', '', explain(error));
    }
    reveal();
  }

  /**
   * @param {AbortSignal} signal
   * @returns {Job}
   */
  #jobFor(signal) {
    return {
      signal,
      show: (...results) => void (signal.aborted || this.#present(...results)),
      step: (text) => {
        if (signal.aborted) return;
        this.#dropStale();
        this.#display('busy', `${text}…`);
      },
      onProgress: ({ loaded, total }) => {
        if (signal.aborted) return;
        this.#amount.textContent = fileSize(loaded) + (total ? ` of ${fileSize(total)}` : '');
        if (total && loaded < total) this.#bar.value = loaded / total;
        else this.#bar.removeAttribute('value');
      },
      prepare: async (loading) => {
        this.#isPreparing = !signal.aborted;
        await loading;
        signal.throwIfAborted();
        this.#isPreparing = false;
        if (this.#waiting) this.update(this.#waiting);
        signal.throwIfAborted();
      },
    };
  }

  /** @param {Node[]} results */
  #present(...results) {
    this.#options.results?.replaceChildren(...results);
    this.#options.results?.classList.remove('stale');
  }

  #dropStale() {
    if (this.#options.results?.classList.contains('stale')) this.#present();
  }

  /** @param {State} state */
  #display(state, status = '', error = '') {
    this.#root.dataset.state = state;
    if (this.#status.textContent !== status) this.#status.textContent = status;
    this.#error.textContent = error;
    this.#amount.textContent = '';
    this.#bar.removeAttribute('value');
    this.#button.textContent = state === 'busy' ? 'Cancel' : 'Try again';
  }
}
