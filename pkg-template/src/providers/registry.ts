// The registry of execution providers, and the walk down a session's list until one takes the model.
import { isObject, messageOf, show, wrong } from '../support/checks.js';
import type { Description } from '../engine/types.js';
import type { Model } from '../loading/model.js';
import type { Run } from '../session/run.js';
import type { Log } from '../support/log.js';
import type { Backend } from '../types/backend.js';
import type { InferenceSession } from '../types/session.js';
import type { Tensor } from '../types/tensor.js';
import { autoProvider } from './auto.js';
import { builtInProvider, DEVICE_PROVIDERS } from './built-in.js';
import { registeredProvider } from './registered.js';

/** @internal A model that a provider has loaded. */
export interface Handler {
  readonly inputs: readonly InferenceSession.ValueMetadata[];
  readonly outputs: readonly InferenceSession.ValueMetadata[];
  readonly metadata: InferenceSession.ModelMetadata;
  /** Whether it may need the model's files again. */
  readonly hasDevices: boolean;
  /** Why it runs where it does, if it had the choice. */
  readonly reason?: string;
  /** A new list whenever nodes have moved between providers. */
  readonly nodes: Readonly<Description['nodes']>;
  /** A tensor for each fetch. */
  run(run: Run): Tensor[] | Promise<Tensor[]>;
  /** Gives undefined if the model is on no device. */
  findDifference?(
    run: Run,
    tolerance: Required<InferenceSession.Tolerance>,
  ): Promise<InferenceSession.Difference | null | undefined>;
  memoryUsage(): Promise<InferenceSession.MemoryUsage>;
  startProfiling(): void;
  endProfiling(): InferenceSession.TraceEvent[];
  release(): void | Promise<void>;
}

/** @internal */
export interface Provider {
  /** Rejects if the provider is unavailable. */
  start(name: string, options: InferenceSession.SessionOptions): Promise<unknown>;
  /** Rejects if the provider cannot run this model. `started` is what `start` gave. */
  open(model: Model, options: InferenceSession.SessionOptions, log: Log, started: unknown): Promise<Handler>;
}

const BUILT_IN_PRIORITY = 10;
const wasmProvider = builtInProvider();

const registry = new Map<string, { provider: Provider; priority: number }>([
  ['wasm', { provider: wasmProvider, priority: BUILT_IN_PRIORITY }],
  ['cpu', { provider: wasmProvider, priority: BUILT_IN_PRIORITY }],
  // Only a session that lists a device gets one.
  ...DEVICE_PROVIDERS.map((name) => [name, { provider: builtInProvider(), priority: -1 }] as const),
  ['auto', { provider: autoProvider, priority: -1 }],
]);

/**
 * Makes `backend` the execution provider `name`, unless one of a higher priority has that name. A session that lists
 * no providers tries them from the highest priority down to 0; `wasm` and `cpu` have 10.
 */
export function registerBackend(name: string, backend: Backend, priority: number): void {
  if (typeof name !== 'string' || !name) throw wrong("The backend's name", name, 'a string that is not empty');
  if (typeof backend?.init !== 'function' || typeof backend.createInferenceSessionHandler !== 'function') {
    throw wrong('The backend', backend, 'an object with init and createInferenceSessionHandler');
  }
  if (!Number.isFinite(priority)) throw wrong("The backend's priority", priority, 'a number');
  const provider = registeredProvider(backend);
  const holder = registry.get(name);
  if (holder?.priority === priority && holder.provider !== provider) {
    throw new Error(`Another backend is already registered as ${show(name)} with priority ${priority}.`);
  }
  if (!holder || holder.priority < priority) registry.set(name, { provider, priority });
}

const nameOf = (entry: InferenceSession.ExecutionProviderConfig): string =>
  typeof entry === 'string' ? entry : entry.name;

function whyAbsent(name: string): string {
  if (name === 'tract') return "it is registered by importing 'weft-onnx/tract'";
  return `it is unknown; the registered providers are ${[...registry.keys()].join(', ')}`;
}

/** @internal The providers to try, in order. */
export function providerNames({ executionProviders: listed }: InferenceSession.SessionOptions): string[] {
  const isEntry = (entry: unknown) => typeof entry === 'string' || (isObject(entry) && typeof entry.name === 'string');
  if (listed != null && !(Array.isArray(listed) && listed.every(isEntry))) {
    throw wrong('executionProviders', listed, 'an array of names, or of objects with a name');
  }
  if (listed?.length) return [...new Set(listed.map(nameOf))];
  const eligible = [...registry].filter(([, { priority }]) => priority >= 0);
  return eligible.sort(([, a], [, b]) => b.priority - a.priority).map(([name]) => name);
}

/** @internal Whether the engine will be asked first, and whether anything but its CPU may be asked. */
export function outlook(names: string[]): { isEngineFirst: boolean; mayReread: boolean } {
  const known = names.filter((name) => registry.has(name));
  const isCpu = (name: string) => registry.get(name)?.provider === wasmProvider;
  return {
    isEngineFirst: isCpu(known[0]) || ['auto', ...DEVICE_PROVIDERS].includes(known[0]),
    mayReread: !known.every(isCpu),
  };
}

/** @internal */
export interface Choice {
  name: string;
  handler: Handler;
  /** Why the providers before it did not take the model, and why it chose as it did. */
  reason: string | undefined;
}

/** @internal `startFailure` is why the wasm did not start, if it has just failed to. */
export async function openModel(
  model: Model,
  names: string[],
  options: InferenceSession.SessionOptions,
  log: Log,
  startFailure: unknown,
): Promise<Choice> {
  const tried = new Set<Provider>();
  const reasons: string[] = [];
  const refusals: unknown[] = [];
  const drop = (name: string, why: string): string => {
    const level = options.executionProviders?.length ? 'warn' : 'verbose';
    log[level](`The execution provider ${show(name)} is dropped: ${why}`);
    return `${name}: ${why}`;
  };

  for (const [position, name] of names.entries()) {
    const provider = registry.get(name)?.provider;
    if (provider && tried.has(provider)) continue;
    let isStarted = false;
    try {
      if (!provider) throw new Error(whyAbsent(name));
      tried.add(provider);
      if (provider === wasmProvider && startFailure) throw startFailure;
      const started = await provider.start(name, options);
      isStarted = true;
      const own = options.executionProviders?.filter((entry) => registry.get(nameOf(entry))?.provider === provider);
      const handler = await provider.open(model, { ...options, executionProviders: own ?? [] }, log, started);
      for (const later of names.slice(position)) if (!registry.has(later)) drop(later, whyAbsent(later));
      log.verbose(`The execution provider ${show(name)} takes the model`);
      return { name, handler, reason: [...reasons, handler.reason].filter(Boolean).join('; ') || undefined };
    } catch (error) {
      model.signal.throwIfAborted();
      if (isStarted) {
        refusals.push(error);
        reasons.push(`${name}: ${messageOf(error)}`);
        log.info(`The execution provider ${show(name)} declines the model: ${messageOf(error)}`);
      } else {
        reasons.push(drop(name, messageOf(error)));
      }
    }
  }
  // With one provider at work, what it says about the model is the whole story.
  if (refusals.length === 1) throw refusals[0];
  const summary = refusals.length ? 'can run the model' : 'is available';
  throw new Error(`No execution provider ${summary}. ${reasons.join('; ')}`, { cause: refusals[0] ?? startFailure });
}
