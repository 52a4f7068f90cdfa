// The helper threads of one instance of the wasm. They start when first wanted, and sleep while there is no work.
import { messageOf } from '../support/checks.js';
import { pageLog } from '../support/log.js';
import { spawn, type Thread } from './spawn.js';

export interface Assignment {
  module: WebAssembly.Module;
  memory: WebAssembly.Memory;
  thread: number;
}

/** How many threads a session wants, and the URL of the script that makes a helper. */
export interface ThreadRequest {
  count: number;
  script: string;
}

/** A helper that takes longer joins when it is ready. */
const PATIENCE_MS = 1000;

/** Held, so that no collector ends one in the middle of its work. */
const running = new Set<Thread>();

export class Helpers {
  private readonly workers: Thread[] = [];
  private readonly starts: Promise<string | undefined>[] = [];

  constructor(
    private readonly module: WebAssembly.Module,
    private readonly memory: WebAssembly.Memory,
  ) {}

  /**
   * Starts those that are missing, and says why if one fails. Worth waiting for: a browser starts a worker only while
   * its parent is idle, which back-to-back runs would never let it be.
   */
  async grow({ count, script }: ThreadRequest): Promise<string | undefined> {
    const { starts } = this;
    const known = starts.length;
    for (let thread = known + 1; thread < count; thread++) {
      starts.push(this.start(script, thread).then(() => undefined, messageOf));
    }
    let timer: ReturnType<typeof setTimeout> | undefined;
    const expiry = new Promise<undefined[]>((resolve) => (timer = setTimeout(resolve, PATIENCE_MS, [])));
    const failures = await Promise.race([Promise.all(starts.slice(known)), expiry]);
    clearTimeout(timer);
    return failures.find(Boolean);
  }

  /** Ends them all, after which none holds the memory. Between steps they hold no task, so sessions can go on alone. */
  stop(): void {
    for (const worker of this.workers.splice(0)) {
      worker.terminate();
      running.delete(worker);
    }
    this.starts.length = 0;
  }

  private start(script: string, thread: number): Promise<void> {
    return new Promise((resolve, reject) => {
      let onFailure = reject;
      const worker = spawn(script, (error) => onFailure(error));
      this.workers.push(worker);
      running.add(worker);
      worker.onmessage = () => {
        onFailure = (error) => pageLog.warn(`A helper thread stopped: ${messageOf(error)}`);
        resolve();
      };
      worker.postMessage({ module: this.module, memory: this.memory, thread } satisfies Assignment, []);
      worker.holdProcess?.(false);
    });
  }
}
