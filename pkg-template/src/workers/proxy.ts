// The page's side of `env.wasm.proxy`: one worker, shared by every session that asks for it.
import type { Core, HostTensor } from '../engine/core.js';
import { Finalizer } from '../engine/resident.js';
import type * as Types from '../engine/types.js';
import type { FileBytes } from '../loading/chunks.js';
import { findScript } from '../startup/package-files.js';
import { withinInitTimeout } from '../startup/start.js';
import { ignore, untilAborted } from '../support/waiting.js';
import { bytesOf, copyOf } from '../tensor/elements.js';
import { Channel, type PageSide, type WorkerSide } from './channel.js';
import { spawn, type Thread } from './spawn.js';
import type { ThreadRequest } from './threads.js';

let starting: Promise<EngineWorker> | undefined;

/** The worker takes what it is sent, so a file that the caller passed as bytes is copied. */
const movable = (file: FileBytes): FileBytes =>
  file.isOwned ? file : { chunks: file.chunks.map((chunk) => copyOf(chunk)), isOwned: true };

export class EngineWorker {
  readonly channel: Channel<WorkerSide, PageSide>;
  /** Added to the worker's times to give the page's. */
  clockOffset = 0;
  /** Frees the model of a session that was dropped without being released. */
  readonly dropped = Finalizer && new Finalizer<number>((model) => void this.release(model));
  private readonly worker: Thread;
  private readonly files = new Map<number, Types.ModelFiles>();
  private nextModel = 0;

  private constructor(script: string, compilePart: Core['compilePart']) {
    this.worker = spawn(script, (failure) => this.stop(failure));
    const ours: PageSide = {
      compilePart,
      readMain: async (model) => movable(await this.files.get(model)!.main()),
      readExternal: async (model, locations) => {
        const files = await this.files.get(model)!.external(locations);
        return new Map([...files].map(([location, file]) => [location, movable(file)]));
      },
    };
    this.channel = new Channel(this.worker, ours, (isWaiting) => this.worker.holdProcess?.(isWaiting));
  }

  static start({ module, compilePart }: Core): Promise<EngineWorker> {
    starting ??= withinInitTimeout(async (signal) => {
      if (typeof Worker !== 'function') throw new Error('workers cannot be started here');
      const self = new EngineWorker(await findScript('worker.js', signal), compilePart);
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

  /** Ends the worker, if there is one. */
  static async end(reason: Error): Promise<void> {
    (await starting?.catch(ignore))?.stop(reason);
  }

  useThreads(request: ThreadRequest): Promise<string | undefined> {
    return this.channel.call('useThreads', request);
  }

  /** Gives the number of the model that is to run on them. Rejects if the worker cannot have one of them. */
  async openDevices(configs: Types.DeviceConfig[], flags: object): Promise<number> {
    const model = this.nextModel++;
    await this.channel.call('openDevices', model, configs, flags);
    return model;
  }

  async open(model: number, files: Types.ModelFiles, options: Types.EngineOptions): Promise<Types.Engine> {
    this.files.set(model, files);
    try {
      return new RemoteEngine(this, model, await this.channel.call('open', model, options));
    } catch (error) {
      this.files.delete(model);
      throw error;
    }
  }

  /** A worker that has failed holds nothing to free. */
  release(model: number): Promise<void> {
    this.files.delete(model);
    return this.channel.call('release', model).catch(ignore);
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

const copies = (feeds: Types.Job['feeds']): HostTensor[] =>
  (feeds as HostTensor[]).map(({ type, dims, data }) => ({ type, dims: plain(dims), data: copyOf(data) }));

class RemoteEngine implements Types.Engine {
  readonly isLocal = false;

  constructor(
    private readonly worker: EngineWorker,
    private readonly model: number,
    readonly loaded: Types.Loaded,
  ) {
    worker.dropped?.register(this, model, this);
  }

  async run(job: Types.Job, { signal }: Types.Cancellable): Promise<Types.Outcome> {
    const { channel, clockOffset } = this.worker;
    const targets = job.targets?.map((target) => target && { type: target.type, dims: plain(target.dims!) });
    const sent = { ...job, feeds: copies(job.feeds), fetches: job.fetches.slice(), targets };
    const outcome = await this.cancellable(channel.call('run', this.model, sent), signal);
    job.targets?.forEach((target, index) => {
      if (target?.data && !signal.aborted) writeInto(target.data, outcome.outputs[index] as HostTensor);
    });
    for (const step of outcome.steps ?? []) {
      step.start += clockOffset;
      step.end += clockOffset;
    }
    return outcome;
  }

  findDifference(job: Types.Comparison, { signal }: Types.Cancellable) {
    const sent = { ...job, feeds: copies(job.feeds) };
    return this.cancellable(this.worker.channel.call('findDifference', this.model, sent), signal);
  }

  memoryUsage() {
    return this.worker.channel.call('memoryUsage', this.model);
  }

  release(): Promise<void> {
    this.worker.dropped?.unregister(this);
    return this.worker.release(this.model);
  }

  private cancellable<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
    const cancel = () => void this.worker.channel.call('cancel', this.model).catch(ignore);
    signal.addEventListener('abort', cancel);
    return work.finally(() => signal.removeEventListener('abort', cancel));
  }
}
