// The provider `wasm`, also called `cpu`: Weft's own engine, on this thread or in the proxy's worker.
import { messageOf, show } from '../support/checks.js';
import type { Core, HostTensor } from '../engine/core.js';
import { downloadFeed } from './device-feeds.js';
import { copyOf } from '../tensor/elements.js';
import {
  type Engine,
  type EngineOptions,
  type Job,
  LocalEngine,
  type OnDevice,
  type Outcome,
  type Target,
} from '../engine/engine.js';
import { env } from '../startup/env.js';
import { isInMemory, viewOf } from '../loading/files.js';
import type { Log } from '../support/log.js';
import type { Model } from '../loading/model.js';
import { addRun, reportKernels } from '../session/profile.js';
import type { Handler, Provider } from './registry.js';
import { EngineWorker } from '../workers/proxy.js';
import type { Run } from '../session/run.js';
import { startCore, startHelpers } from '../startup/start.js';
import { type DeviceLocation, DEVICES, fromResident, isDeviceLocation, TensorRecord, unread } from '../tensor/tensor.js';
import type { InferenceSession } from '../types/session.js';
import type { Tensor } from '../types/tensor.js';

type Options = InferenceSession.SessionOptions;

// Milliseconds of work between turns of the event loop. Every long run takes turns, so that no model can freeze the
// page; one that can be cancelled takes them more often.
const SLICE = 100;
const CANCELLABLE_SLICE = 10;

const isOnDevice = (tensor: Tensor): boolean => isDeviceLocation(tensor.location);
const onHost = ({ type, dims, data }: Tensor): HostTensor => ({ type, dims, data });

function inPlace(tensor: Tensor): OnDevice {
  const location = tensor.location as DeviceLocation;
  return { type: tensor.type, dims: tensor.dims, location, resource: tensor[DEVICES[location].member] };
}

/** For each output, where it is to be left: the preferred location, if the engine and the output's type allow it. */
function outputLocations(engine: Engine, { preferredOutputLocation: preferred }: Options, log: Log) {
  const names = engine.description.outputs.map(({ name }) => name);
  const byName = new Map(
    typeof preferred === 'string' ? names.map((n) => [n, preferred]) : Object.entries(preferred ?? {}),
  );
  const known = new Set(names);
  const strays = [...byName.keys()].filter((name) => !known.has(name));
  if (strays.length) log.warn(`preferredOutputLocation names ${show(strays)}, which the model does not output.`);
  const devices = [...new Set(byName.values())].filter((at) => isDeviceLocation(at) && !engine.locations?.includes(at));
  if (devices.length)
    log.warn(`preferredOutputLocation ${show(devices)} needs a device provider: outputs stay on the CPU.`);
  return engine.description.outputs.map((output): Tensor.DataLocation => {
    const location = byName.get(output.name) ?? 'cpu';
    if (!isDeviceLocation(location)) return location;
    if (devices.includes(location)) return 'cpu';
    if (!output.isTensor || (DEVICES[location].types as readonly string[]).includes(output.type)) return location;
    log.warn(`The output ${show(output.name)} stays on the CPU: a ${location} tensor cannot be ${output.type}.`);
    return 'cpu';
  });
}

export class WasmHandler implements Handler {
  readonly inputs: Handler['inputs'];
  readonly outputs: Handler['outputs'];
  private readonly locations: Tensor.DataLocation[];
  private events?: InferenceSession.TraceEvent[];

  constructor(
    private readonly engine: Engine,
    options: Options,
    log: Log,
  ) {
    ({ inputs: this.inputs, outputs: this.outputs } = engine.description);
    this.locations = outputLocations(engine, options, log);
    if (options.enableGraphCapture && !engine.locations)
      log.warn('enableGraphCapture needs a device provider: nothing is captured.');
  }

  get nodes(): Handler['nodes'] {
    const { description, locations } = this.engine;
    if (locations) for (const node of description.nodes) node.provider ??= 'wasm';
    return description.nodes;
  }

  run(run: Run): Tensor[] | Promise<Tensor[]> {
    return this.withFeeds(run, (feeds) => this.compute(run, feeds));
  }

  async findDifference(run: Run, tolerance: Required<InferenceSession.Tolerance>) {
    const { engine } = this;
    return this.withFeeds(run, (feeds) => engine.findDifference?.({ feeds, slice: SLICE }, tolerance, run));
  }

  startProfiling(): void {
    this.events ??= [];
  }

  endProfiling(): InferenceSession.TraceEvent[] {
    const events = this.events ?? [];
    this.events = undefined;
    return events;
  }

  release(): void | Promise<void> {
    return this.engine.release();
  }

  private binds(tensor: Tensor): boolean {
    return this.engine.locations?.includes(tensor.location as DeviceLocation) === true;
  }

  private hostFeed(tensor: Tensor): Job['feeds'][number] {
    const resident = this.engine.canKeep && unread(tensor);
    return resident ? { type: tensor.type, dims: tensor.dims, resident } : onHost(tensor);
  }

  private withFeeds<T>(run: Run, work: (feeds: Job['feeds']) => T | Promise<T>): T | Promise<T> {
    if (!run.feeds.some(isOnDevice)) return work(run.feeds.map((feed) => this.hostFeed(feed)));
    if (run.feeds.some((feed) => isOnDevice(feed) && !this.binds(feed))) return this.download(run).then(work);
    return work(run.feeds.map((feed) => (isOnDevice(feed) ? inPlace(feed) : onHost(feed))));
  }

  private async download(run: Run): Promise<Job['feeds']> {
    run.keepFeeds();
    const reading = run.feeds.map((feed, index) => {
      if (!isOnDevice(feed)) return onHost(feed);
      if (this.binds(feed)) return inPlace(feed);
      run.log.verbose(`Downloading the input ${show(this.inputs[index].name)} from its ${feed.location}`);
      return downloadFeed(this.inputs[index].name, feed);
    });
    const feeds = await Promise.all(reading);
    run.signal.throwIfAborted();
    return feeds;
  }

  /** A device engine is also told of outputs that it is to leave on a device. */
  private targets({ targets, fetches }: Run): Job['targets'] {
    if (!targets && !this.engine.locations) return undefined;
    return Array.from(fetches, (output, index) => {
      const [target, location] = [targets?.[index], this.locations[output]];
      return target ? this.checkTarget(target, output) : isDeviceLocation(location) ? { location } : null;
    });
  }

  private get kernelListener() {
    const { profiling, profilingMode } = env.webgpu;
    const isOn = this.engine.locations?.includes('gpu-buffer') && (profiling?.mode ?? profilingMode) === 'default';
    return isOn ? profiling?.ondata : undefined;
  }

  private compute(run: Run, feeds: Job['feeds']): Tensor[] | Promise<Tensor[]> {
    const isProfiled = this.events !== undefined || run.log.isDetailed || this.kernelListener !== undefined;
    const start = isProfiled ? performance.now() : 0;
    const targets = this.targets(run);
    const slice = run.options?.signal ? CANCELLABLE_SLICE : SLICE;
    const keeps = this.engine.canKeep;
    const outcome = this.engine.run({ feeds, fetches: run.fetches, targets, slice, isProfiled, keeps }, run);
    return 'outputs' in outcome
      ? this.finish(run, start, outcome)
      : outcome.then((late) => this.finish(run, start, late));
  }

  private checkTarget(target: Tensor, output: number): Target {
    if (!isOnDevice(target)) return onHost(target);
    if (this.binds(target)) return inPlace(target);
    const name = show(this.outputs[output].name);
    if (this.engine.locations) throw new Error(`The fetch ${name} is at ${target.location}, which no provider writes.`);
    throw new Error(`The fetch ${name} is at ${target.location}, but the wasm provider writes only to the CPU.`);
  }

  private finish({ fetches, targets, options, log }: Run, start: number, { outputs, steps }: Outcome): Tensor[] {
    if (steps && this.events) addRun(this.events, start, options?.tag, steps);
    if (steps) reportKernels(steps, this.kernelListener);
    if (steps && log.isDetailed) {
      for (const step of steps) {
        log.verbose(`${step.opType} ${show(step.name)}: ${step.kernel}, ${(step.end - step.start).toFixed(3)} ms`);
      }
    }
    return outputs.map((output, index) => {
      const isPinned = this.locations[fetches[index]] === 'cpu-pinned' && output.type !== 'string';
      if ('resident' in output) {
        const { type, dims, resident } = output;
        return isPinned ? TensorRecord.fromPinnedBuffer(type, resident.data!, dims) : fromResident(output);
      }
      const { type, data, dims, location, resource, download, dispose } = output;
      if (location)
        return new TensorRecord({ location, type, dims, download, dispose, [DEVICES[location].member]: resource });
      const made = () =>
        isPinned ? TensorRecord.fromPinnedBuffer(type, data, dims) : new TensorRecord(type, data, dims);
      return targets?.[index] ?? made();
    });
  }
}

/** The worker takes what it is sent, so files that the caller passed as bytes are copied. */
async function movableFiles(model: Model, locations: string[], { externalData }: Options) {
  const given = (externalData ?? []).map((entry) => (typeof entry === 'string' ? entry : entry.data));
  const callers = new Set(given.map((data) => isInMemory(data) && viewOf(data).buffer));
  const files = await model.externalData(locations);
  for (const [location, bytes] of files) if (callers.has(bytes.buffer)) files.set(location, copyOf(bytes));
  return files;
}

export function engineOptions({ graphOptimizationLevel, freeDimensionOverrides }: Options): EngineOptions {
  return { graphOptimizationLevel, freeDimensionOverrides: { ...freeDimensionOverrides } };
}

async function startThreads(host: Pick<Core, 'useThreads'>, log: Log): Promise<void> {
  const failure = await startHelpers(host);
  if (failure) log.warn(`Going on with fewer threads than env.wasm.numThreads: ${failure}`);
}

/** The helpers start while the model downloads. */
export async function bytesAndThreads(model: Model, host: Pick<Core, 'useThreads'>, log: Log): Promise<Uint8Array> {
  const [bytes] = await Promise.all([model.bytes(), startThreads(host, log)]);
  model.signal.throwIfAborted();
  model.checkAttached();
  return bytes;
}

async function openEngine(model: Model, options: Options, log: Log): Promise<Engine> {
  const forEngine = engineOptions(options);
  if (model.streaming) {
    const [{ core, parsed }] = await Promise.all([model.streaming, startThreads(await startCore(), log)]);
    model.signal.throwIfAborted();
    model.checkAttached();
    model.streaming = undefined;
    return LocalEngine.from(core, parsed, forEngine);
  }
  const stayHere = (error: unknown) => void log.warn(`env.wasm.proxy is passed over: ${messageOf(error)}`);
  const worker = env.wasm.proxy ? await EngineWorker.start((await startCore()).module).catch(stayHere) : undefined;
  const bytes = await bytesAndThreads(model, worker ?? (await startCore()), log);
  if (worker) return worker.open(bytes, forEngine, (locations) => movableFiles(model, locations, options));
  return LocalEngine.open(await startCore(), bytes, forEngine, (locations) => model.externalData(locations));
}

export const wasmProvider: Provider = {
  start: startCore,
  open: async (model, options, log) => new WasmHandler(await openEngine(model, options, log), options, log),
};
