// The helper threads of one instance of the wasm. They start when first wanted, and sleep while there is no work.
import { messageOf } from '../support/checks.js';
import { pageLog } from '../support/log.js';
import { GrowthProbe } from './growth-probe.js';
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
  private readonly starts: Promise<string | undefined>[] = [];
  /** Those that can be terminated now. One that is instantiating may hold the allocator's lock. */
  private readonly stoppable = new Set<Thread>();
  private probe?: GrowthProbe;
  private isStopped = false;

  constructor(
    private readonly module: WebAssembly.Module,
    private readonly memory: WebAssembly.Memory,
    private readonly closePool: () => void,
  ) {}

  /**
   * Starts those that are missing, and says why if one fails. Worth waiting for: a browser starts a worker only while
   * its parent is idle, which back-to-back runs would never let it be.
   */
  async grow({ count, script }: ThreadRequest): Promise<string | undefined> {
    if (this.isStopped) return undefined;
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

  /** Ends them all for good, so that none holds the memory. The instance's sessions go on alone. */
  stop(): void {
    this.isStopped = true;
    try {
      this.closePool();
    } catch {
      // After a trap, the instance may be past answering.
    }
    for (const worker of this.stoppable) this.end(worker);
  }

  private end(worker: Thread): void {
    worker.onmessage = null;
    worker.terminate();
    this.stoppable.delete(worker);
    running.delete(worker);
  }

  private start(script: string, thread: number): Promise<void> {
    return new Promise((resolve, reject) => {
      const probe = (this.probe ??= new GrowthProbe());
      let report = reject;
      const fail = (error: Error) => {
        this.end(worker);
        report(error);
      };
      const onReady = () => {
        // The run that it was helping learns only that it stopped.
        report = (error) => pageLog.warn(`A helper thread stopped: ${messageOf(error)}`);
        if (this.isStopped) this.end(worker);
        else this.stoppable.add(worker);
        resolve();
      };
      const worker = spawn(script, fail);
      running.add(worker);
      this.stoppable.add(worker);
      worker.onmessage = ({ data: pages }: MessageEvent<number>) => {
        if (!probe.sees(pages))
          return fail(new Error('threads do not see shared memory grow here (WebKit bug 303387)'));
        this.stoppable.delete(worker);
        worker.onmessage = onReady;
        worker.postMessage({ module: this.module, memory: this.memory, thread } satisfies Assignment, []);
      };
      worker.postMessage(probe.memory, []);
      worker.holdProcess?.(false);
    });
  }
}
