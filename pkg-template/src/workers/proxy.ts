// The page's side of `env.wasm.proxy`: one worker, shared by every session that asks for it.
import { Channel, type PageSide, type WorkerSide } from './channel.js';
import type { HostTensor } from '../engine/core.js';
import { bytesOf, copyOf } from '../tensor/elements.js';
import type { Cancellable, Description, Engine, EngineOptions, FileLoader, Job, Outcome } from '../engine/engine.js';
import { findScript } from '../startup/package-files.js';
import { withinInitTimeout } from '../startup/start.js';
import type { ThreadRequest } from './threads.js';
import { ignore, untilAborted } from '../support/waiting.js';
import { spawn, type Thread } from './spawn.js';

let starting: Promise<EngineWorker> | undefined;

export class EngineWorker {
  readonly channel: Channel<WorkerSide, PageSide>;
  /** Added to the worker's times to give the page's. */
  clockOffset = 0;
  private readonly worker: Thread;
  private readonly loaders = new Map<number, FileLoader>();
  private nextModel = 0;

  private constructor(script: string) {
    this.worker = spawn(script, (failure) => this.stop(failure));
    this.channel = new Channel<WorkerSide, PageSide>(
      this.worker,
      { loadFiles: (model, locations) => this.loaders.get(model)!(locations) },
      (isWaiting) => this.worker.holdProcess?.(isWaiting),
    );
  }

  static start(module: WebAssembly.Module): Promise<EngineWorker> {
    starting ??= withinInitTimeout(async (signal) => {
      if (typeof Worker !== 'function') throw new Error('workers cannot be started here');
      const self = new EngineWorker(await findScript('worker.js', signal));
      const { timeOrigin } = await untilAborted(self.channel.call('start', module), signal).catch((error: Error) => {
        self.stop(error);
        throw error;
      });
      self.clockOffset = timeOrigin - performance.timeOrigin;
      return self;
    }).catch((error: unknown) => {
      starting = undefined;
      throw error;
    });
    return starting;
  }

  useThreads(request: ThreadRequest): Promise<string | undefined> {
    return this.channel.call('useThreads', request);
  }

  /** `load` must give files that can be moved to the worker. */
  async open(bytes: Uint8Array, options: EngineOptions, load: FileLoader): Promise<Engine> {
    const model = this.nextModel++;
    this.loaders.set(model, load);
    try {
      return new RemoteEngine(this, model, await this.channel.call('open', model, copyOf(bytes), options));
    } finally {
      this.loaders.delete(model);
    }
  }

  private stop(failure: Error): void {
    starting = undefined;
    this.worker.terminate();
    this.channel.close(failure);
  }
}

function writeInto(target: HostTensor['data'], { data }: HostTensor): void {
  if (Array.isArray(target)) Object.assign(target, data);
  else bytesOf(target).set(bytesOf(data as ArrayBufferView));
}

/** Copied, since dims may be wrapped in a framework's Proxy. What is not an array is left for the core to refuse. */
const plain = (dims: readonly number[]): readonly number[] => (Array.isArray(dims) ? [...dims] : dims);

class RemoteEngine implements Engine {
  constructor(
    private readonly worker: EngineWorker,
    private readonly model: number,
    readonly description: Description,
  ) {}

  async run(job: Job, { signal }: Cancellable): Promise<Outcome> {
    const { channel, clockOffset } = this.worker;
    const cancel = () => void channel.call('cancel', this.model).catch(ignore);
    signal.addEventListener('abort', cancel);
    const { outputs, steps } = await channel
      .call('run', this.model, {
        ...job,
        feeds: (job.feeds as HostTensor[]).map(({ type, dims, data }) => ({
          type,
          dims: plain(dims),
          data: copyOf(data),
        })),
        fetches: job.fetches.slice(),
        targets: job.targets?.map((target) => target && { type: target.type, dims: plain(target.dims!) }),
      })
      .finally(() => signal.removeEventListener('abort', cancel));
    signal.throwIfAborted();
    job.targets?.forEach((target, index) => {
      if (target?.data) writeInto(target.data, outputs[index] as HostTensor);
    });
    for (const step of steps ?? []) {
      step.start += clockOffset;
      step.end += clockOffset;
    }
    return { outputs, steps };
  }

  /** A worker that has failed holds nothing to free. */
  release(): Promise<void> {
    return this.worker.channel.call('release', this.model).catch(ignore);
  }
}
