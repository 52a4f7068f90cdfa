// The public InferenceSession: checks arguments, chooses a provider, and keeps its runs in order.
import { checkCallback, checkOptions, checkSignal, show, wrong } from '../support/checks.js';
import type { Core } from '../engine/core.js';
import { checkExternalData } from '../loading/external-data.js';
import { engineLog, type Log } from '../support/log.js';
import { Model, splitArguments } from '../loading/model.js';
import { type Choice, type Handler, openModel, outlook, providerNames } from '../providers/registry.js';
import { RunQueue } from './queue.js';
import { type Run, Signature } from './run.js';
import { stopAtShutdown } from './shutdown.js';
import { applyEnv, startCore } from '../startup/start.js';
import type { InferenceSession, WeftSession } from '../types/session.js';
import type { Tensor } from '../types/tensor.js';
import { ignore, untilAborted } from '../support/waiting.js';

type Options = InferenceSession.SessionOptions;

const since = (start: number): string => `${(performance.now() - start).toFixed(1)} ms`;

function logExtra(log: Log, extra: [string, string][]): void {
  for (const [key, value] of extra) log.verbose(`extra ${show(key)} = ${show(value)} is not a setting of the engine`);
}

export class Session implements WeftSession {
  readonly inputNames: readonly string[];
  readonly outputNames: readonly string[];
  readonly inputMetadata: readonly InferenceSession.ValueMetadata[];
  readonly outputMetadata: readonly InferenceSession.ValueMetadata[];
  readonly modelMetadata: InferenceSession.ModelMetadata;
  placement: readonly InferenceSession.NodePlacement[] = [];
  private placed: Handler['nodes'] = [];
  private readonly reason: string | undefined;
  /** These two go with `release`, so that a session which is kept does not keep the wasm's memory. */
  private loaded?: Handler;
  private core?: Core;
  private readonly forget = stopAtShutdown(this);
  private readonly signature: Signature;
  private readonly queue: RunQueue;
  private releasing?: Promise<void>;

  /** @param core Checks the options of runs. A registered backend can do without, should the wasm not start. */
  private constructor(
    { handler, reason }: Choice,
    core: Core | undefined,
    private readonly log: Log,
  ) {
    [this.loaded, this.core, this.reason] = [handler, core, reason];
    this.modelMetadata = handler.metadata;
    this.inputMetadata = handler.inputs;
    this.outputMetadata = handler.outputs;
    this.inputNames = handler.inputs.map(({ name }) => name);
    this.outputNames = handler.outputs.map(({ name }) => name);
    this.followPlacement();
    // Copies, since callers sort the public lists in place.
    this.signature = new Signature([...this.inputNames], [...this.outputNames]);
    this.queue = new RunQueue(this.execute.bind(this));
  }

  get nodes(): readonly InferenceSession.ModelNode[] {
    return this.placed.map(({ node, opType, provider }) => ({ node, opType, ...(provider && { provider }) }));
  }

  /** transformers.js 2 and 3 free a session through this private member of onnxruntime-web's. */
  get handler(): { dispose(): Promise<void> } {
    return { dispose: () => this.release() };
  }

  static async create(source: unknown, ...rest: unknown[]): Promise<WeftSession> {
    const [file, given] = splitArguments(source, rest);
    const options: Options = { ...checkOptions('options', given as Options | undefined) };
    checkCallback('onProgress', options.onProgress);
    checkCallback('fetch', options.fetch);
    const { cache = false } = options;
    if (typeof cache !== 'boolean' && (typeof cache !== 'string' || !cache)) {
      throw wrong('cache', cache, "true, false or a cache's name");
    }
    checkExternalData(options.externalData);
    const signal = checkSignal(options.signal);

    const [names, log] = [providerNames(options), engineLog.within(options.logId, options)];
    const { isEngineFirst, mayReread } = outlook(names);
    const loading = new AbortController();
    const model = new Model(file, options, mayReread, loading.signal, log);
    model.checkAttached();
    const stoppable = { stop: (reason: unknown) => loading.abort(reason) };
    const forget = stopAtShutdown(stoppable);
    // The model downloads while the wasm compiles.
    if (isEngineFirst) model.main().catch(ignore);
    const opening = Session.open(model, names, options, log);
    try {
      const session = await untilAborted(untilAborted(opening, signal), loading.signal);
      model.settle(session.loaded!.hasDevices);
      return session;
    } catch (error) {
      const wasCancelled = signal?.aborted || loading.signal.aborted;
      stoppable.stop(error);
      opening.then((session) => session.release()).catch(ignore);
      if (wasCancelled) throw error;
      model.checkAttached();
      await model.abandon(error);
      throw error;
    } finally {
      forget();
    }
  }

  private static async open(model: Model, names: string[], options: Options, log: Log): Promise<Session> {
    const start = performance.now();
    let startFailure: unknown;
    const core = await startCore().catch((error: unknown) => void (startFailure = error));
    if (core) applyEnv(core);
    logExtra(log, core?.call(({ checkSessionOptions }) => checkSessionOptions(options)) ?? []);

    const choice = await openModel(model, names, options, log, startFailure);
    const session = new Session(choice, core, log);
    if (options.enableProfiling) session.startProfiling();
    log.info(`Loaded ${session.placement.length} nodes on ${choice.name} in ${since(start)}`);
    if (log.isDetailed) {
      for (const { node, opType, provider } of session.placement)
        log.verbose(`${opType} ${show(node)} is on ${provider}`);
    }
    return session;
  }

  async run(feeds: unknown, second?: unknown, third?: unknown): Promise<InferenceSession.ReturnType> {
    this.checkAlive();
    const run = this.signature.parse(feeds, second, third, this.log);
    if (run.options) this.applyOptions(run, run.options);
    const start = run.log.isVerbose ? performance.now() : undefined;
    const submitted = this.queue.submit(run);
    const outputs: Tensor[] = Array.isArray(submitted) ? submitted : await this.settle(run, submitted);
    this.followPlacement();
    if (start !== undefined) run.log.verbose(`Ran in ${since(start)}`);
    return Object.fromEntries(outputs.map((output, index) => [this.outputMetadata[run.fetches[index]].name, output]));
  }

  async findDifference(
    feeds: unknown,
    given?: InferenceSession.Tolerance,
  ): Promise<InferenceSession.Difference | null> {
    this.checkAlive();
    const { absolute = 1e-5, relative = 1e-3 } = checkOptions('tolerance', given) ?? {};
    for (const [name, value] of Object.entries({ absolute, relative })) {
      if (typeof value !== 'number' || !(value >= 0)) throw wrong(name, value, 'a non-negative number');
    }
    let found: InferenceSession.Difference | null | undefined;
    await this.queue.submit(this.signature.parse(feeds, undefined, undefined, this.log), async (run) => {
      found = await this.loaded!.findDifference?.(run, { absolute, relative });
      return [];
    });
    if (found === undefined) throw new Error('findDifference needs a session whose provider is webgpu or webnn.');
    return found;
  }

  release(): Promise<void> {
    return (this.releasing ??= this.queue.idle.then(async () => {
      const handler = this.loaded!;
      this.loaded = this.core = undefined;
      this.forget();
      await handler.release();
      this.log.verbose('Released');
    }));
  }

  /** @internal */
  stop(reason: Error): Promise<void> {
    this.queue.cancelAll(reason);
    return this.release();
  }

  async memoryUsage(): Promise<InferenceSession.MemoryUsage> {
    this.checkAlive();
    return this.loaded!.memoryUsage();
  }

  startProfiling(): void {
    this.checkAlive();
    this.loaded!.startProfiling();
  }

  endProfiling(): InferenceSession.TraceEvent[] {
    this.checkAlive();
    return this.loaded!.endProfiling();
  }

  private execute(run: Run): Tensor[] | Promise<Tensor[]> {
    // Unlike feeds, preallocated outputs cannot be copied while they wait.
    if (run.targets) this.signature.checkAttached(run);
    return this.loaded!.run(run);
  }

  private async settle(run: Run, work: Promise<Tensor[]>): Promise<Tensor[]> {
    try {
      return await work;
    } catch (error) {
      // All that the platform says of a detached buffer, wherever it is met.
      if (error instanceof TypeError) this.signature.checkAttached(run);
      throw error;
    }
  }

  /** A device may hand nodes on during a run. */
  private followPlacement(): void {
    const nodes = this.loaded?.nodes;
    if (!nodes || nodes === this.placed) return;
    this.placed = nodes;
    this.placement = nodes.flatMap(({ node, opType, provider, reason: own }) => {
      const reason = [this.reason, own].filter(Boolean).join('; ');
      return provider ? { node, opType, provider, ...(reason && { reason }) } : [];
    });
  }

  private applyOptions(run: Run, options: InferenceSession.RunOptions): void {
    const extra = this.core?.call(({ checkRunOptions }) => checkRunOptions(options)) ?? [];
    run.log = this.log.within(options.tag, options);
    logExtra(run.log, extra);
    if (!options.terminate) return;
    const reason = new Error('The run was terminated by the option terminate.');
    this.queue.cancelAll(reason);
    throw reason;
  }

  private checkAlive(): void {
    if (this.releasing) throw new Error('The session is released.');
  }
}

Object.defineProperty(Session, 'name', { value: 'InferenceSession' });
