// A model in this thread's wasm, on its devices and the CPU. The page uses it directly, and so does the proxy's worker.
import type * as Glue from '../../generated/core.js';
import { failAfter, thenCleanUp } from '../support/errors.js';
import type { DeviceLocation } from '../tensor/tensor.js';
import type { InferenceSession } from '../types/session.js';
import type { Core, HostTensor } from './core.js';
import { DeviceResult } from './device-result.js';
import { type Stored, WorkingSet } from './resident.js';
import { finish, Guard } from './task.js';
import type * as Types from './types.js';

type Result = HostTensor | Stored | (Omit<HostTensor, 'data'> & { output: number });

/** A parsed model with its external data. Unless it `mayUseUp` its files, they stay whole. */
export async function parseModel(core: Core, files: Types.ModelFiles, mayUseUp: boolean): Promise<Glue.Model> {
  const { chunks, isOwned } = await files.main();
  const model = core.call(({ Model }) => new Model(chunks, isOwned && mayUseUp));
  try {
    const [locations, parts] = core.call(() => [model.externalFiles(), model.neededParts()]);
    const [external] = await Promise.all([locations.length ? files.external(locations) : [], core.load(parts)]);
    for (const [location, file] of external) {
      core.call(() => model.addFile(location, file.chunks, file.isOwned && mayUseUp));
    }
    return model;
  } catch (error) {
    failAfter(() => model.free(), error);
  }
}

/** The devices of a session that is about to be made. */
export class Devices {
  readonly configs: Types.DeviceConfig[] = [];
  readonly opened: Glue.Devices;
  hasSoftwareGpu = false;

  constructor(readonly core: Core) {
    this.opened = core.call(({ Devices }) => new Devices());
  }

  /** Rejects if the device is unavailable. `flags` stands for `env.webgpu`. */
  async add(config: Types.DeviceConfig, flags: object): Promise<void> {
    const { core } = this;
    await core.load([config.name === 'webgpu' ? 'webgpu' : 'webnn']);
    const started = core.call(() => this.opened.add(config, flags));
    if (await finish<boolean>(core, started)) this.hasSoftwareGpu = true;
    this.configs.push(config);
  }

  /** Frees them after `work`, which leaves them to any session that it has made. */
  during<T>(work: Promise<T>): Promise<T> {
    return thenCleanUp(work, () => this.core.call(() => this.opened.free()));
  }
}

export class LocalEngine implements Types.Engine {
  readonly isLocal = true;
  readonly loaded: Types.Loaded;
  private readonly workingSet: WorkingSet;

  private constructor(
    private readonly core: Core,
    private readonly guard: Guard,
    private readonly session: Glue.InferenceSession,
    metadata: InferenceSession.ModelMetadata,
  ) {
    const [description, locations] = guard.call(() => [session.describe(), session.locations() as DeviceLocation[]]);
    this.loaded = { description, metadata, locations };
    this.workingSet = new WorkingSet(core.residents);
  }

  static async open(devices: Devices, files: Types.ModelFiles, options: Types.EngineOptions): Promise<LocalEngine> {
    // A node that is to be kept on the CPU must not be fused into another.
    const forced = new Set(devices.configs.flatMap((config) => config.forceCpuNodeNames ?? []));
    const found = ({ loaded }: LocalEngine) =>
      loaded.description.nodes.filter(({ node, provider }) => provider && forced.has(node)).length;
    const fused = await LocalEngine.load(devices, files, options, forced.size === 0);
    if (forced.size === 0 || found(fused) >= forced.size) return fused;
    const basic = { ...options, graphOptimizationLevel: 'basic' as const };
    const plain = await LocalEngine.load(devices, files, basic, true).catch(() => fused);
    const [kept, spare] = found(plain) > found(fused) ? [plain, fused] : [fused, plain];
    if (spare !== kept) spare.release();
    return kept;
  }

  private static async load(
    { core, opened }: Devices,
    files: Types.ModelFiles,
    options: Types.EngineOptions,
    mayUseUp: boolean,
  ): Promise<LocalEngine> {
    const [guard, reread] = [new Guard(core), parseModel.bind(null, core, files, true)];
    const model = await parseModel(core, files, mayUseUp);
    const metadata = core.call(() => model.metadata());
    metadata.customMetadata = Object.fromEntries(metadata.customMetadata);
    const started = core.call(({ InferenceSession }) => InferenceSession.create(model, options, opened, reread));
    return new LocalEngine(core, guard, await finish<Glue.InferenceSession>(guard, started), metadata);
  }

  /** A run that ends within its first slice makes no promise. */
  run(job: Types.Job, cancellable: Types.Cancellable): Types.Outcome | Promise<Types.Outcome> {
    const { fetches, targets, slice, isProfiled, keeps = false } = job;
    const feeds = this.records(job.feeds);
    const started = this.guard.call(() => this.session.run(feeds, fetches, targets, slice, isProfiled, keeps));
    if (Array.isArray(started)) return this.outcome(job, started);
    return this.perform<Result[]>(started, cancellable.signal).then((results) => this.outcome(job, results));
  }

  async findDifference({ feeds, absolute, relative, slice }: Types.Comparison, { signal }: Types.Cancellable) {
    const records = this.records(feeds);
    const started = this.guard.call(() => this.session.findDifference(records, absolute, relative, slice));
    return this.perform<InferenceSession.Difference | null>(started, signal);
  }

  async memoryUsage(): Promise<InferenceSession.MemoryUsage> {
    return { wasm: this.core.memory.buffer.byteLength, device: this.guard.call(() => this.session.deviceBytes()) };
  }

  release(): void {
    this.guard.unlessFailed(() => this.session.free());
    this.workingSet.clear();
  }

  /** Feeds as the core takes them. */
  private records(feeds: Types.Job['feeds']): object[] {
    return this.workingSet.admit(feeds).map((feed) => {
      if (!('result' in feed)) return feed;
      const { type, dims, result } = feed;
      const output = result.keyFor(this.core, feed);
      if (output !== undefined) return { output };
      return { type, dims, location: result.location, resource: result.resource, dataType: type };
    });
  }

  private perform<T>(started: T | Glue.Task, signal: AbortSignal): Promise<T> {
    const cancel = () => this.guard.unlessFailed(() => this.session.cancel());
    if (signal.aborted) cancel();
    signal.addEventListener('abort', cancel);
    return finish<T>(this.guard, started).finally(() => signal.removeEventListener('abort', cancel));
  }

  private outcome({ isProfiled, targets }: Types.Job, results: Result[]): Types.Outcome {
    const { guard, session } = this;
    const outputs = results.map((result, index) => {
      if ('storage' in result) return this.workingSet.adopt(result);
      if (!('output' in result)) return result;
      const { type, dims, output } = result;
      return { type, dims: [...dims], result: new DeviceResult(this.core, output, targets![index]!.location!, result) };
    });
    const steps = isProfiled ? guard.call(() => session.takeSteps()) : undefined;
    const description = this.loaded.locations.length > 0 ? guard.call(() => session.describe()) : undefined;
    return { outputs, steps, description };
  }
}
