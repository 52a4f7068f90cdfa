// Calls a module of inference/ in a worker of its own, so that no model and no input can stall the page.

/**
 * What a function in a worker gets after its input. The caller's side has the same form.
 * @typedef {object} Call
 * @property {AbortSignal} signal
 * @property {(text: string) => void} step Says what is happening now.
 * @property {(progress: { loaded: number, total?: number }) => void} onProgress Says how far a download is.
 * @property {(partial: any) => void} [onPartial] Hands over the result so far.
 *
 * @typedef {{ report: 'step' | 'onProgress' | 'onPartial', value: any }} Report
 * @typedef {Report | { result: any } | { error: string, isFatal?: boolean }} Message
 */

/** Chromium lets a busy worker go on for two seconds after `terminate()`. */
const DYING_MS = 2100;

/** @type {Set<Promise<unknown>>} Whatever may be using the processor now. */
const unsettled = new Set();

/** @param {Promise<unknown>} work */
function track(work) {
  unsettled.add(work);
  void work.then(() => unsettled.delete(work));
}

/** Waits until no worker is busy. */
export async function workersAtRest() {
  while (unsettled.size) await Promise.all(unsettled);
}

/** @template {Record<string, any>} Module */
export class Remote {
  #name;
  #patienceMs;
  /** @type {Worker | undefined} */
  #worker;
  /** @type {((message: Message) => void) | undefined} Set while the worker is busy. */
  #listener;
  /** @type {Promise<unknown>} */
  #queue = Promise.resolve();

  /**
   * @param {string} name The module's file, without its ending.
   * @param {{ patienceMs?: number }} [options] How long a cancelled call may take to stop, before its worker is ended.
   */
  constructor(name, { patienceMs = 10_000 } = {}) {
    this.#name = name;
    this.#patienceMs = patienceMs;
    this.#start();
  }

  /**
   * Calls are made one at a time. A cancelled one rejects at once.
   * @template {keyof Module & string} Name
   * @param {Name} name
   * @param {Parameters<Module[Name]>[0]} input
   * @param {Pick<Call, 'signal'> & Partial<Call>} call
   * @returns {Promise<Awaited<ReturnType<Module[Name]>>>}
   */
  call(name, input, call) {
    const { signal } = call;
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const cancel = () => reject(signal.reason);
      signal.addEventListener('abort', cancel);
      this.#queue = this.#queue
        .then(() => this.#send(name, input, call))
        .then(resolve, reject)
        .finally(() => signal.removeEventListener('abort', cancel));
      track(this.#queue);
    });
  }

  /** Ends the worker, with all that it holds. The next call starts another. */
  end(error = 'The worker was ended.') {
    if (this.#listener) track(new Promise((resolve) => setTimeout(resolve, DYING_MS)));
    this.#worker?.terminate();
    this.#worker = undefined;
    this.#listener?.({ error });
  }

  #start() {
    const worker = new Worker(new URL(`./worker.js?${this.#name}`, import.meta.url), { type: 'module' });
    worker.onmessage = ({ data }) => worker === this.#worker && this.#listener?.(data);
    worker.onerror = (event) => {
      event.preventDefault();
      if (worker === this.#worker) this.end(event.message || 'Failed to fetch the worker.');
    };
    return (this.#worker = worker);
  }

  /**
   * @param {string} name
   * @param {unknown} input
   * @param {Pick<Call, 'signal'> & Partial<Call>} call
   * @returns {Promise<any>}
   */
  #send(name, input, call) {
    const { signal } = call;
    signal.throwIfAborted();
    const worker = this.#worker ?? this.#start();
    worker.postMessage({ name, input });
    return new Promise((resolve, reject) => {
      /** @type {ReturnType<typeof setTimeout> | undefined} */
      let deadline;
      const cancel = () => {
        worker.postMessage('cancel');
        deadline = setTimeout(() => this.end(), this.#patienceMs);
      };
      signal.addEventListener('abort', cancel);
      this.#listener = (message) => {
        if ('report' in message) return void (signal.aborted || call[message.report]?.(message.value));
        this.#listener = undefined;
        signal.removeEventListener('abort', cancel);
        clearTimeout(deadline);
        if ('result' in message) return resolve(message.result);
        if (message.isFatal) this.end();
        reject(new Error(message.error));
      };
    });
  }
}
