// The provider `wasm`, also called `cpu`: Weft's own engine, on this thread or in the proxy's worker.
import { messageOf, show } from './checks.js';
import type { HostTensor } from './core.js';
import { downloadFeed } from './device-feeds.js';
import { copyOf } from './elements.js';
import { type Engine, type EngineOptions, LocalEngine, type Outcome, type Target } from './engine.js';
import { env } from './env.js';
import { isInMemory, viewOf } from './files.js';
import type { Log } from './log.js';
import type { Model } from './model.js';
import { addRun } from './profile.js';
import type { Handler, Provider } from './providers.js';
import { EngineWorker } from './proxy.js';
import type { Run } from './run.js';
import { startCore } from './start.js';
import { isDeviceLocation, TensorRecord } from './tensor.js';
import type { InferenceSession } from './types/session.js';
import type { Tensor } from './types/tensor.js';

type Options = InferenceSession.SessionOptions;

// Milliseconds of work between turns of the event loop. Every long run takes turns, so that no model can freeze the
// page; one that can be cancelled takes them more often.
const SLICE = 100;
const CANCELLABLE_SLICE = 10;

const isOnDevice = (tensor: Tensor): boolean => isDeviceLocation(tensor.location);
const onHost = ({ type, dims, data }: Tensor): HostTensor => ({ type, dims, data });

/** For each output, whether it is to be pinned. Nothing else can be granted without a device provider. */
function pinnedOutputs(names: string[], { preferredOutputLocation: preferred }: Options, log: Log): boolean[] {
  const byName = new Map(
    typeof preferred === 'string' ? names.map((n) => [n, preferred]) : Object.entries(preferred ?? {}),
  );
  const known = new Set(names);
  const strays = [...byName.keys()].filter((name) => !known.has(name));
  if (strays.length) log.warn(`preferredOutputLocation names ${show(strays)}, which the model does not output.`);
  const devices = [...new Set(byName.values())].filter(isDeviceLocation);
  if (devices.length)
    log.warn(`preferredOutputLocation ${show(devices)} needs a device provider: outputs stay on the CPU.`);
  return names.map((name) => byName.get(name) === 'cpu-pinned');
}

class WasmHandler implements Handler {
  readonly inputs: Handler['inputs'];
  readonly outputs: Handler['outputs'];
  readonly nodes: Handler['nodes'];
  private readonly isPinned: boolean[];
  private events?: InferenceSession.TraceEvent[];

  constructor(
    private readonly engine: Engine,
    options: Options,
    log: Log,
  ) {
    ({ inputs: this.inputs, outputs: this.outputs, nodes: this.nodes } = engine.description);
    const names = this.outputs.map(({ name }) => name);
    this.isPinned = pinnedOutputs(names, options, log);
    if (options.enableGraphCapture) log.warn('enableGraphCapture needs a device provider: nothing is captured.');
  }

  run(run: Run): Tensor[] | Promise<Tensor[]> {
    return run.feeds.some(isOnDevice) ? this.downloadAndRun(run) : this.compute(run, run.feeds.map(onHost));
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

  private async downloadAndRun(run: Run): Promise<Tensor[]> {
    run.keepFeeds();
    const reading = run.feeds.map((feed, index) => {
      if (!isOnDevice(feed)) return onHost(feed);
      run.log.verbose(`Downloading the input ${show(this.inputs[index].name)} from its ${feed.location}`);
      return downloadFeed(this.inputs[index].name, feed);
    });
    const feeds = await Promise.all(reading);
    run.signal.throwIfAborted();
    return this.compute(run, feeds);
  }

  private compute(run: Run, feeds: HostTensor[]): Tensor[] | Promise<Tensor[]> {
    const isProfiled = this.events !== undefined || run.log.isDetailed;
    const start = isProfiled ? performance.now() : 0;
    const targets = run.targets?.map((target, index) => target && this.checkTarget(target, run.fetches[index]));
    const slice = run.options?.signal ? CANCELLABLE_SLICE : SLICE;
    const outcome = this.engine.run({ feeds, fetches: run.fetches, targets, slice, isProfiled }, run);
    return 'outputs' in outcome
      ? this.finish(run, start, outcome)
      : outcome.then((late) => this.finish(run, start, late));
  }

  private checkTarget(target: Tensor, output: number): Target {
    if (!isOnDevice(target)) return onHost(target);
    const name = show(this.outputs[output].name);
    throw new Error(`The fetch ${name} is at ${target.location}, but the wasm provider writes only to the CPU.`);
  }

  private finish({ fetches, targets, options, log }: Run, start: number, { outputs, steps }: Outcome): Tensor[] {
    if (steps && this.events) addRun(this.events, start, options?.tag, steps);
    if (steps && log.isDetailed) {
      for (const step of steps) {
        log.verbose(`${step.opType} ${show(step.name)}: ${step.kernel}, ${(step.end - step.start).toFixed(3)} ms`);
      }
    }
    return outputs.map(({ type, data, dims }, index) => {
      const isPinned = this.isPinned[fetches[index]] && type !== 'string';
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

async function openEngine(model: Model, options: Options, log: Log): Promise<Engine> {
  const { graphOptimizationLevel, freeDimensionOverrides } = options;
  const forEngine: EngineOptions = { graphOptimizationLevel, freeDimensionOverrides: { ...freeDimensionOverrides } };
  const stayHere = (error: unknown) => void log.warn(`env.wasm.proxy is passed over: ${messageOf(error)}`);
  const worker = env.wasm.proxy ? await EngineWorker.start((await startCore()).module).catch(stayHere) : undefined;
  const bytes = await model.bytes();
  model.signal.throwIfAborted();
  if (worker) return worker.open(bytes, forEngine, (locations) => movableFiles(model, locations, options));
  return LocalEngine.open(await startCore(), bytes, forEngine, (locations) => model.externalData(locations));
}

export const wasmProvider: Provider = {
  start: startCore,
  open: async (model, options, log) => new WasmHandler(await openEngine(model, options, log), options, log),
};
