// The public InferenceSession: checks arguments, chooses a provider, and keeps its runs in order.
import { checkCallback, checkOptions, checkSignal, show, wrong } from '../support/checks.js';
import type { Core } from '../engine/core.js';
import { checkExternalData } from '../loading/external-data.js';
import { engineLog, type Log } from '../support/log.js';
import { Model, splitArguments } from '../loading/model.js';
import { type Choice, type Handler, openModel, prefetch, providerNames } from '../providers/registry.js';
import { RunQueue } from './queue.js';
import { type Run, Signature } from './run.js';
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
  placement: readonly InferenceSession.NodePlacement[] = [];
  private placed?: Handler['nodes'];
  private readonly signature: Signature;
  private readonly queue: RunQueue;
  private releasing?: Promise<void>;

  /** @param core Checks the options of runs. A registered backend can do without, should the wasm not start. */
  private constructor(
    private readonly choice: Choice,
    private readonly core: Core | undefined,
    private readonly log: Log,
  ) {
    const { handler } = choice;
    this.inputMetadata = handler.inputs;
    this.outputMetadata = handler.outputs;
    this.inputNames = handler.inputs.map(({ name }) => name);
    this.outputNames = handler.outputs.map(({ name }) => name);
    this.followPlacement();
    // Copies, since callers sort the public lists in place.
    this.signature = new Signature([...this.inputNames], [...this.outputNames]);
    this.queue = new RunQueue((run) => {
      // Unlike feeds, preallocated outputs cannot be copied while they wait.
      if (run.targets) this.signature.checkAttached(run);
      return handler.run(run);
    });
  }

  /** transformers.js 2 and 3 free a session through this private member of onnxruntime-web's. */
  get handler(): { dispose(): Promise<void> } {
    return { dispose: () => this.release() };
  }

  static async create(source: unknown, ...rest: unknown[]): Promise<WeftSession> {
    const [file, given] = splitArguments(source, rest);
    const options: Options = { ...checkOptions('options', given as Options | undefined) };
    checkCallback('onProgress', options.onProgress);
    checkExternalData(options.externalData);
    const signal = checkSignal(options.signal);

    const downloads = new AbortController();
    const model = new Model(file, options, downloads.signal);
    model.checkAttached();
    const opening = Session.open(model, options);
    try {
      return await untilAborted(opening, signal);
    } catch (error) {
      downloads.abort(error);
      opening
        .then(
          (session) => session.release(),
          async () => (await model.streaming)?.parsed.free(),
        )
        .catch(ignore);
      if (!signal?.aborted) model.checkAttached();
      throw error;
    }
  }

  private static async open(model: Model, options: Options): Promise<Session> {
    const start = performance.now();
    const names = providerNames(options);
    const starting = startCore();
    prefetch(model, names, starting);
    let startFailure: unknown;
    const core = await starting.catch((error: unknown) => void (startFailure = error));
    if (core) applyEnv(core);
    const extra = core?.call(({ checkSessionOptions }) => checkSessionOptions(options)) ?? [];
    const log = engineLog.within(options.logId, options);
    logExtra(log, extra);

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
      found = await this.choice.handler.findDifference?.(run, { absolute, relative });
      return [];
    });
    if (found === undefined) throw new Error('findDifference needs a session whose provider is webgpu or webnn.');
    return found;
  }

  release(): Promise<void> {
    return (this.releasing ??= this.queue.idle.then(async () => {
      await this.choice.handler.release();
      this.log.verbose('Released');
    }));
  }

  startProfiling(): void {
    this.checkAlive();
    this.choice.handler.startProfiling();
  }

  endProfiling(): InferenceSession.TraceEvent[] {
    this.checkAlive();
    return this.choice.handler.endProfiling();
  }

  private async settle(run: Run, work: Promise<Tensor[]>): Promise<Tensor[]> {
    try {
      return await work;
    } catch (error) {
      // All that the platform says of a detached buffer, wherever it is met.
      if (error instanceof TypeError) this.signature.checkAttached(run);
      throw error;
    } finally {
      this.followPlacement();
    }
  }

  /** A device may hand nodes on during a run. */
  private followPlacement(): void {
    const { name, handler, reason: earlier } = this.choice;
    const { nodes } = handler;
    if (nodes === this.placed) return;
    this.placed = nodes;
    this.placement = nodes.map(({ node, opType, provider = name, reason: own }) => {
      const reason = [earlier, own].filter(Boolean).join('; ');
      return { node, opType, provider, ...(reason && { reason }) };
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
