// Between a session and Weft's own engine: turns tensors into a job, and its outcome into tensors.
import type { HostTensor } from '../engine/core.js';
import type { Bound, Description, Engine, Job, Loaded, Outcome, Target } from '../engine/types.js';
import { addRun, reportKernels } from '../session/profile.js';
import type { Run } from '../session/run.js';
import { env } from '../startup/env.js';
import { show } from '../support/checks.js';
import type { Log } from '../support/log.js';
import * as tensors from '../tensor/tensor.js';
import { type DeviceLocation, DEVICES, isDeviceLocation, TensorRecord } from '../tensor/tensor.js';
import type { InferenceSession } from '../types/session.js';
import type { Tensor } from '../types/tensor.js';
import { downloadFeed } from './device-feeds.js';
import type { Handler } from './registry.js';

type Options = InferenceSession.SessionOptions;

// Milliseconds of work between turns of the event loop. Every long run takes turns, so that no model can freeze the
// page; one that can be cancelled takes them more often.
const SLICE = 100;
const CANCELLABLE_SLICE = 10;

const isOnDevice = (tensor: Tensor): boolean => isDeviceLocation(tensor.location);
const onHost = ({ type, dims, data }: Tensor): HostTensor => ({ type, dims, data });

function inPlace(tensor: Tensor): Bound {
  const [{ type, dims }, location] = [tensor, tensor.location as DeviceLocation];
  return { type, dataType: type, dims, location, resource: tensor[DEVICES[location].member] };
}

/** For each output, where it is to be left: the preferred location, if the engine and the output's type allow it. */
function outputLocations(engine: Loaded, { preferredOutputLocation: preferred }: Options, log: Log) {
  const names = engine.description.outputs.map(({ name }) => name);
  const byName = new Map(
    typeof preferred === 'string' ? names.map((n) => [n, preferred]) : Object.entries(preferred ?? {}),
  );
  const known = new Set(names);
  const strays = [...byName.keys()].filter((name) => !known.has(name));
  if (strays.length) log.warn(`preferredOutputLocation names ${show(strays)}, which the model does not output.`);
  const devices = [...new Set(byName.values())].filter((at) => isDeviceLocation(at) && !engine.locations.includes(at));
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

export class EngineHandler implements Handler {
  readonly inputs: Handler['inputs'];
  readonly outputs: Handler['outputs'];
  readonly metadata: Handler['metadata'];
  readonly hasDevices: boolean;
  nodes: Handler['nodes'] = [];
  private readonly locations: Tensor.DataLocation[];
  private events?: InferenceSession.TraceEvent[];

  /** @param reopenHere Given with an engine in the worker. */
  constructor(
    private engine: Engine,
    private readonly cpuName: string,
    options: Options,
    private readonly log: Log,
    private readonly reopenHere?: () => Promise<Engine>,
  ) {
    const { description, metadata, locations } = engine.loaded;
    ({ inputs: this.inputs, outputs: this.outputs } = description);
    [this.metadata, this.hasDevices] = [metadata, locations.length > 0];
    this.place(description);
    this.locations = outputLocations(engine.loaded, options, log);
    if (options.enableGraphCapture && !this.hasDevices) {
      log.warn('enableGraphCapture needs a device provider: nothing is captured.');
    }
  }

  run(run: Run): Tensor[] | Promise<Tensor[]> {
    return this.withFeeds(run, (feeds) => this.compute(run, feeds));
  }

  async findDifference(run: Run, tolerance: Required<InferenceSession.Tolerance>) {
    if (!this.hasDevices) return undefined;
    return this.withFeeds(run, (feeds) => this.engine.findDifference({ feeds, slice: SLICE, ...tolerance }, run));
  }

  memoryUsage(): Promise<InferenceSession.MemoryUsage> {
    return this.engine.memoryUsage();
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

  private place({ nodes }: Description): void {
    for (const node of nodes) if (node.provider === 'wasm') node.provider = this.cpuName;
    this.nodes = nodes;
  }

  /** Nodes that leave a device in the middle of a session do not do so silently. */
  private follow(description: Description): void {
    const known = new Set(this.nodes.map(({ reason }) => reason));
    for (const reason of new Set(description.nodes.map(({ reason }) => reason))) {
      if (reason && !known.has(reason)) this.log.warn(`Nodes have moved to the next provider. ${reason}`);
    }
    this.place(description);
  }

  private binds(tensor: Tensor | null): boolean {
    return this.engine.loaded.locations.includes(tensor?.location as DeviceLocation);
  }

  /** For a feed that needs no download. */
  private feedOf(tensor: Tensor): Job['feeds'][number] {
    const { type, dims } = tensor;
    if (isOnDevice(tensor)) {
      const result = tensors.deviceResultOf(tensor);
      return result ? { type, dims, result } : inPlace(tensor);
    }
    const resident = this.engine.isLocal && tensors.unread(tensor);
    return resident ? { type, dims, resident } : onHost(tensor);
  }

  private withFeeds<T>(run: Run, work: (feeds: Job['feeds']) => T | Promise<T>): T | Promise<T> {
    const mustMove = !this.engine.isLocal && [...run.feeds, ...(run.targets ?? [])].some((one) => this.binds(one));
    if (mustMove) return this.leaveWorker(run).then(() => this.withFeeds(run, work));
    if (run.feeds.some((feed) => isOnDevice(feed) && !this.binds(feed))) return this.download(run).then(work);
    return work(run.feeds.map((feed) => this.feedOf(feed)));
  }

  private async leaveWorker(run: Run): Promise<void> {
    run.keepFeeds();
    this.log.warn('env.wasm.proxy is passed over: the session is given a device tensor, so it moves to this thread');
    const remote = this.engine;
    this.engine = await this.reopenHere!();
    this.follow(this.engine.loaded.description);
    await remote.release();
    run.signal.throwIfAborted();
  }

  private async download(run: Run): Promise<Job['feeds']> {
    run.keepFeeds();
    const reading = run.feeds.map((feed, index) => {
      if (!isOnDevice(feed) || this.binds(feed)) return this.feedOf(feed);
      run.log.verbose(`Downloading the input ${show(this.inputs[index].name)} from its ${feed.location}`);
      return downloadFeed(this.inputs[index].name, feed);
    });
    const feeds = await Promise.all(reading);
    run.signal.throwIfAborted();
    return feeds;
  }

  /** An engine with devices is also told of outputs that it is to leave on one. */
  private targets({ targets, fetches }: Run): Job['targets'] {
    if (!targets && !this.hasDevices) return undefined;
    return Array.from(fetches, (output, index) => {
      const [target, location] = [targets?.[index], this.locations[output]];
      return target ? this.checkTarget(target, output) : isDeviceLocation(location) ? { location } : null;
    });
  }

  private get kernelListener() {
    if (!this.engine.loaded.locations.includes('gpu-buffer')) return undefined;
    const { profiling, profilingMode } = env.webgpu;
    return (profiling?.mode ?? profilingMode) === 'default' ? profiling?.ondata : undefined;
  }

  private compute(run: Run, feeds: Job['feeds']): Tensor[] | Promise<Tensor[]> {
    const isProfiled = this.events !== undefined || run.log.isDetailed || this.kernelListener !== undefined;
    const start = isProfiled ? performance.now() : 0;
    const targets = this.targets(run);
    const slice = run.options?.signal ? CANCELLABLE_SLICE : SLICE;
    const keeps = this.engine.isLocal;
    const outcome = this.engine.run({ feeds, fetches: run.fetches, targets, slice, isProfiled, keeps }, run);
    return 'outputs' in outcome
      ? this.finish(run, start, outcome)
      : outcome.then((late) => {
          if (run.signal.aborted) for (const output of late.outputs) if ('result' in output) output.result.dispose();
          return this.finish(run, start, late);
        });
  }

  private checkTarget(target: Tensor, output: number): Target {
    if (!isOnDevice(target)) return onHost(target);
    if (this.binds(target)) return inPlace(target);
    const name = show(this.outputs[output].name);
    if (this.hasDevices) throw new Error(`The fetch ${name} is at ${target.location}, which no provider writes.`);
    throw new Error(`The fetch ${name} is at ${target.location}, but the wasm provider writes only to the CPU.`);
  }

  private finish(run: Run, start: number, { outputs, steps, description }: Outcome): Tensor[] {
    const { fetches, targets, options, log } = run;
    if (description) this.follow(description);
    if (steps && this.events) addRun(this.events, start, options?.tag, steps);
    if (steps) reportKernels(steps, this.kernelListener);
    if (steps && log.isDetailed) {
      for (const step of steps) {
        log.verbose(`${step.opType} ${show(step.name)}: ${step.kernel}, ${(step.end - step.start).toFixed(3)} ms`);
      }
    }
    return outputs.map((output, index) => {
      const target = targets?.[index];
      if (target) return target;
      if ('result' in output) return tensors.fromDeviceResult(output);
      const { type, dims } = output;
      if (this.locations[fetches[index]] === 'cpu-pinned' && type !== 'string') {
        return TensorRecord.fromPinnedBuffer(type, 'resident' in output ? output.resident.data! : output.data, dims);
      }
      return 'resident' in output ? tensors.fromResident(output) : new TensorRecord(type, output.data, dims);
    });
  }
}
