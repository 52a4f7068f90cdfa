// A model on a list of devices, with the CPU behind them. Its work waits for those devices, and so is always a task.
import type * as Glue from '../../generated/core.js';
import type { Core, HostTensor } from './core.js';
import { copyOf, toStorage } from '../tensor/elements.js';
import {
  type Cancellable,
  type Description,
  type Engine,
  type EngineOptions,
  type FileLoader,
  Guard,
  type Job,
  type OnDevice,
  type Outcome,
  parseModel,
  type Target,
} from './engine.js';
import { thenCleanUp } from '../support/errors.js';
import type { Log } from '../support/log.js';
import type { DeviceLocation } from '../tensor/tensor.js';
import type { InferenceSession } from '../types/session.js';
import { nextTask } from '../support/waiting.js';

type Caller = Pick<Guard, 'call'>;

async function poll<T>(caller: Caller, task: Glue.Task): Promise<T> {
  for (;;) {
    let [isAwake, wake] = [false, (): void => undefined];
    const result = caller.call(() => task.poll(() => ((isAwake = true), wake())));
    if (result !== undefined) return result;
    // A task that wakes itself has had its slice of the thread.
    await (isAwake ? nextTask() : new Promise<void>((resolve) => (wake = resolve)));
  }
}

/** Polls a task to its end, and frees it. */
export const finish = <T>(caller: Caller, task: Glue.Task): Promise<T> =>
  thenCleanUp(poll<T>(caller, task), () => caller.call(() => task.free()));

/** A browser may keep a Blob on disk, and the caller cannot change it. */
const keep = (bytes: Uint8Array): Blob =>
  new Blob([(bytes.buffer instanceof ArrayBuffer ? bytes : copyOf(bytes)) as Uint8Array<ArrayBuffer>]);
const bytesOf = async (blob: Blob): Promise<Uint8Array> => new Uint8Array(await blob.arrayBuffer());

/** Weights leave the wasm once they are on a device. The engine reads them again from here to recover or fall back. */
function rereader(model: Uint8Array, files: [string, Uint8Array][]): () => Promise<unknown[]> {
  return reread.bind(null, keep(model), new Map(files.map(([location, bytes]) => [location, keep(bytes)])));
}

function reread(model: Blob, files: Map<string, Blob>): Promise<unknown[]> {
  return Promise.all([bytesOf(model), ...[...files].map(async ([location, file]) => [location, await bytesOf(file)])]);
}

type Result = HostTensor & { resource?: unknown; handle?: Glue.DeviceOutput };

export class DeviceEngine implements Engine {
  description: Description;
  readonly locations: readonly DeviceLocation[];

  private constructor(
    private readonly guard: Guard,
    private readonly session: Glue.DeviceSession,
    private readonly log: Log,
  ) {
    this.description = guard.call(() => session.describe());
    this.locations = guard.call(() => session.locations()) as DeviceLocation[];
  }

  static async open(
    core: Core,
    devices: Glue.Devices,
    bytes: Uint8Array,
    options: EngineOptions,
    load: FileLoader,
    log: Log,
  ): Promise<DeviceEngine> {
    const guard = new Guard(core);
    const { model, files } = await parseModel(core, bytes, load);
    const task = core.call(({ DeviceSession }) =>
      DeviceSession.create(model, options, devices, rereader(bytes, files)),
    );
    return new DeviceEngine(guard, await finish(guard, task), log);
  }

  async run(job: Job, cancellable: Cancellable): Promise<Outcome> {
    const { guard, session } = this;
    const targets = Array.from(job.fetches, (_, index) => job.targets?.[index] ?? null);
    const start = () => session.run(job.feeds, job.fetches, targets, job.slice, job.isProfiled);
    const results = await this.perform<Result[]>(start, cancellable.signal);
    const outputs = results.map((result, index) => this.withHandle(result, targets[index]));
    if (cancellable.signal.aborted) for (const { dispose } of outputs) dispose?.();
    return { outputs, steps: job.isProfiled ? guard.call(() => session.takeSteps()) : undefined };
  }

  findDifference(
    { feeds, slice }: Pick<Job, 'feeds' | 'slice'>,
    { absolute, relative }: Required<InferenceSession.Tolerance>,
    { signal }: Cancellable,
  ): Promise<InferenceSession.Difference | null> {
    return this.perform(() => this.session.findDifference(feeds, absolute, relative, slice), signal);
  }

  release(): void {
    this.guard.unlessFailed(() => this.session.free());
  }

  private async perform<T>(start: () => Glue.Task, signal: AbortSignal): Promise<T> {
    const { guard, session } = this;
    const cancel = () => guard.unlessFailed(() => session.cancel());
    const task = guard.call(start);
    signal.addEventListener('abort', cancel);
    return thenCleanUp(finish<T>(guard, task), () => {
      signal.removeEventListener('abort', cancel);
      this.follow(guard.call(() => session.describe()));
    });
  }

  /** Nodes that leave a device in the middle of a session do not do so silently. */
  private follow(description: Description | undefined): void {
    if (!description) return;
    const known = new Set(this.description.nodes.map(({ reason }) => reason));
    for (const reason of new Set(description.nodes.map(({ reason }) => reason))) {
      if (reason && !known.has(reason)) this.log.warn(`Nodes have moved to the next provider. ${reason}`);
    }
    this.description = description;
  }

  private withHandle({ handle, ...result }: Result, target: Target | null): HostTensor & Partial<OnDevice> {
    if (!handle) return result;
    const { guard } = this;
    const download = async () => {
      const task = guard.call(() => handle.download());
      return toStorage(result.type, (await finish<HostTensor>(guard, task)).data);
    };
    const dispose = () => guard.unlessFailed(() => handle.dispose());
    return { ...result, location: target?.location, download, dispose };
  }
}
