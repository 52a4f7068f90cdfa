// A view's slow work, one piece at a time, with its progress, its failure, and buttons to cancel it or try again.
import { make } from './dom.js';
import { fileSize, messageOf } from './format.js';

/**
 * @typedef {object} Job
 * @property {AbortSignal} signal
 * @property {(text: string) => void} step Says what is happening now.
 * @property {(name: string) => import('../inference/download.js').Transfer} loading Options that show a download.
 *
 * @typedef {(job: Job) => Promise<string>} Work Gives the line to show once it is done.
 */

export class Task {
  #root;
  #status = make('p', { role: 'status' });
  #error = make('p', { role: 'alert', className: 'error' });
  #bar = make('progress', { ariaLabel: 'Progress' });
  /** Outside the status line, which a screen reader would read out for every chunk. */
  #amount = make('span', { className: 'amount' });
  /** One button for both, so that it keeps the keyboard's focus. */
  #button = make('button', { type: 'button', onclick: () => (this.#running ? this.cancel() : this.#retry()) });
  /** @type {AbortController | undefined} */
  #running;
  /** @type {Work | undefined} */
  #waiting;
  #retry = () => {};

  /** @param {HTMLElement} root */
  constructor(root) {
    this.#root = root;
    root.classList.add('task');
    root.append(this.#status, this.#error, this.#amount, this.#button, this.#bar);
    this.#show('idle');
  }

  /**
   * Runs `work` after what is running now. Of several that wait, only the last runs.
   * @param {Work} work
   */
  run(work) {
    this.#waiting = work;
    if (!this.#running) void this.#drain();
  }

  /** @param {Work} work */
  runInstead(work) {
    this.cancel();
    this.run(work);
  }

  cancel() {
    this.#waiting = undefined;
    this.#running?.abort();
  }

  /** Cancels, and takes away whatever was shown. */
  clear() {
    this.runInstead(async () => '');
  }

  async #drain() {
    while (this.#waiting) {
      const work = this.#waiting;
      this.#waiting = undefined;
      this.#retry = () => this.run(work);
      const { signal } = (this.#running = new AbortController());
      this.#show('busy', this.#root.dataset.state === 'done' ? this.#status.textContent : '');
      try {
        this.#show(
          'done',
          await work({ signal, step: (text) => this.#step(text), loading: (name) => this.#loading(name, signal) }),
        );
      } catch (error) {
        if (signal.aborted) this.#show('cancelled', 'Cancelled.');
        else this.#show('failed', '', messageOf(error));
      }
    }
    this.#running = undefined;
  }

  /** @param {string} text */
  #step(text) {
    this.#show('busy', `${text}…`);
  }

  /**
   * @param {string} name
   * @param {AbortSignal} signal
   * @returns {import('../inference/download.js').Transfer}
   */
  #loading(name, signal) {
    this.#step(`Loading ${name}`);
    return {
      signal,
      onProgress: ({ loaded, total }) => {
        this.#amount.textContent = fileSize(loaded) + (total ? ` of ${fileSize(total)}` : '');
        if (total && loaded < total) this.#bar.value = loaded / total;
        else this.#bar.removeAttribute('value');
      },
    };
  }

  /** @param {'idle' | 'busy' | 'done' | 'cancelled' | 'failed'} state */
  #show(state, status = '', error = '') {
    this.#root.dataset.state = state;
    if (this.#status.textContent !== status) this.#status.textContent = status;
    this.#error.textContent = error;
    this.#amount.textContent = '';
    this.#bar.removeAttribute('value');
    this.#button.textContent = state === 'busy' ? 'Cancel' : 'Try again';
  }
}
