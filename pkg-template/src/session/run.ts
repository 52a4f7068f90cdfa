// One call of `session.run`: its arguments checked against the model's names, and the means to cancel it.
import { checkOptions, checkSignal, detached, isDetached, isObject, oneOf, show, wrong } from '../support/checks.js';
import { copyOf } from '../tensor/elements.js';
import type { Log } from '../support/log.js';
import { fromResident, isDeviceLocation, unread } from '../tensor/tensor.js';
import type { InferenceSession } from '../types/session.js';
import type { Tensor } from '../types/tensor.js';

const RUN_OPTIONS = new Set([
  'signal',
  'terminate',
  'tag',
  'logSeverityLevel',
  'logVerbosityLevel',
  'extra',
  'activeLoraAdapters',
]);

/** Feeds need only look like tensors: some clients make them with onnxruntime-common's class. */
const isTensor = (value: unknown): value is Tensor =>
  typeof value === 'object' && value !== null && 'type' in value && 'dims' in value;

function checkAttached(role: string, name: string, tensor: Tensor): void {
  const { location, dims } = tensor;
  if (isDeviceLocation(location) || location === 'none' || unread(tensor) || !isDetached(tensor.data)) return;
  const size = Array.isArray(dims) ? dims.reduce((product, length) => product * length, 1) : 0;
  throw detached(`The ${role} ${show(name)}`, size ? ` Its dims need data of length ${size}, not 0.` : '');
}

function checkTensor(role: string, name: string, value: unknown): Tensor {
  if (!isTensor(value)) throw wrong(`The ${role} ${show(name)}`, value, 'a Tensor');
  if (value.location === 'none') throw new Error(`The ${role} ${show(name)} is a disposed tensor.`);
  checkAttached(role, name, value);
  return value;
}

export class Run {
  options?: InferenceSession.RunOptions;
  /** Preallocated outputs, one for each fetch. */
  targets?: (Tensor | null)[];
  private lazyController?: AbortController;

  /**
   * @param feeds One for each input, in order.
   * @param fetches Indices of outputs.
   */
  constructor(
    public feeds: Tensor[],
    public fetches: Uint32Array,
    public log: Log,
  ) {}

  get signal(): AbortSignal {
    return (this.lazyController ??= new AbortController()).signal;
  }

  cancel(reason: unknown): void {
    (this.lazyController ??= new AbortController()).abort(reason);
  }

  /** Before any wait: the caller is free to refill or dispose of a feed as soon as `run` returns. */
  keepFeeds(): void {
    this.feeds = this.feeds.map((feed) => {
      if (isDeviceLocation(feed.location)) return feed;
      const [type, dims, resident] = [feed.type, feed.dims?.slice?.(), unread(feed)?.share()];
      return (resident ? fromResident({ type, dims, resident }) : { type, dims, data: copyOf(feed.data) }) as Tensor;
    });
  }
}

/** A model's input and output names, ready for the checks of every run. */
export class Signature {
  private readonly outputIndices: Map<string, number>;
  private readonly allOutputs: Uint32Array;

  constructor(
    private readonly inputNames: readonly string[],
    private readonly outputNames: readonly string[],
  ) {
    this.outputIndices = new Map(outputNames.map((name, index) => [name, index]));
    this.allOutputs = Uint32Array.from(this.outputIndices.values());
  }

  /** The arguments are `(feeds, options?)` or `(feeds, fetches, options?)`. */
  parse(feeds: unknown, second: unknown, third: unknown, log: Log): Run {
    const run = new Run(this.checkFeeds(feeds), this.allOutputs, log);
    let options = third;
    if (Array.isArray(second)) {
      run.fetches = this.checkFetches([...new Set(second)]);
    } else if (second !== undefined && (!isObject(second) || isTensor(second))) {
      throw wrong('The second argument of run', second, 'an array of output names, an object of fetches, or options');
    } else if (second && this.isFetches(second)) {
      const wanted = Object.entries(second);
      run.fetches = this.checkFetches(wanted.map(([name]) => name));
      run.targets = wanted.map(([name, target]) => (target == null ? null : checkTensor('fetch', name, target)));
    } else if (third === undefined) {
      options = second;
    }
    if (options !== undefined) {
      run.options = { ...checkOptions('options', options as InferenceSession.RunOptions) };
      checkSignal(run.options.signal);
    }
    return run;
  }

  /** Names a tensor whose buffer was given away after the call, while its run still needed it. */
  checkAttached({ feeds, fetches, targets }: Run): void {
    feeds.forEach((feed, index) => checkAttached('input', this.inputNames[index], feed));
    targets?.forEach((target, index) => target && checkAttached('fetch', this.outputNames[fetches[index]], target));
  }

  private checkFeeds(feeds: unknown): Tensor[] {
    if (!isObject(feeds) || (isTensor(feeds) && typeof feeds.type === 'string')) {
      throw wrong('feeds', feeds, 'an object that maps input names to tensors');
    }
    const { inputNames } = this;
    const given = Object.keys(feeds);
    const tensors = inputNames.map((name) => {
      if (feeds[name] !== undefined) return checkTensor('input', name, feeds[name]);
      throw new Error(`The input ${show(name)} is missing from the feeds, which are ${show(given)}.`);
    });
    if (given.length > inputNames.length) {
      const known = new Set(inputNames);
      const stray = given.find((name) => !known.has(name) && feeds[name] !== undefined);
      if (stray !== undefined) throw wrong('The name of a feed', stray, known.size ? oneOf(inputNames) : 'absent');
    }
    return tensors;
  }

  private checkFetches(names: unknown[]): Uint32Array {
    if (names.length === 0) throw wrong('fetches', names, 'at least one output name');
    return Uint32Array.from(names, (name) => {
      const index = this.outputIndices.get(name as string);
      if (index === undefined) throw wrong('The name of a fetch', name, oneOf(this.outputNames));
      return index;
    });
  }

  /** Tells fetches from options. A misspelt fetch counts as a fetch, so that it is reported and not ignored. */
  private isFetches(argument: Record<string, unknown>): boolean {
    return Object.entries(argument).some(([name, value]) => {
      const [isOutput, isOption] = [this.outputIndices.has(name), RUN_OPTIONS.has(name)];
      return isTensor(value) || (value === null ? isOutput || !isOption : isOutput && !isOption);
    });
  }
}
