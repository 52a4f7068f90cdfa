// The providers `webgpu` and `webnn`. Those that a session lists side by side share one engine, node by node.
import type * as Glue from '../../generated/core.js';
import { messageOf, show } from '../support/checks.js';
import type { Core } from '../engine/core.js';
import { DeviceEngine, finish } from '../engine/device-engine.js';
import type { EngineOptions } from '../engine/engine.js';
import { env } from '../startup/env.js';
import { thenCleanUp } from '../support/errors.js';
import type { Log } from '../support/log.js';
import type { Model } from '../loading/model.js';
import type { Provider } from './registry.js';
import { startCore } from '../startup/start.js';
import type { InferenceSession } from '../types/session.js';
import { bytesAndThreads, engineOptions, WasmHandler } from './wasm.js';

type Options = InferenceSession.SessionOptions;

interface Config {
  name: string;
  forceCpuNodeNames?: readonly string[];
}

export const DEVICE_PROVIDERS = ['webgpu', 'webnn', 'webnn-cpu', 'webnn-gpu', 'webnn-npu'];

interface Started {
  core: Core;
  devices: Glue.Devices;
  /** The one that was started, and the device providers that follow it directly. */
  configs: Config[];
}

function add({ core, devices }: Started, config: Config): Promise<void> {
  const task = core.call(() => devices.add(config, env));
  return finish(core, task);
}

async function start(name: string, { executionProviders: listed = [] }: Options): Promise<Started> {
  const all = listed.map((entry): Config => (typeof entry === 'string' ? { name: entry } : entry));
  const distinct = all.filter((config, index) => all.findIndex((other) => other.name === config.name) === index);
  const rest = distinct.slice(distinct.findIndex((config) => config.name === name));
  const end = rest.findIndex((config) => !DEVICE_PROVIDERS.includes(config.name));
  const core = await startCore();
  const started = {
    core,
    devices: core.call(({ Devices }) => new Devices()),
    configs: end < 0 ? rest : rest.slice(0, end),
  };
  await add(started, rest[0]);
  return started;
}

async function openEngine(model: Model, options: Options, log: Log, started: Started): Promise<DeviceEngine> {
  const { core, devices, configs } = started;
  for (const config of configs.slice(1)) {
    const drop = (error: unknown) =>
      log.warn(`The execution provider ${show(config.name)} is dropped: ${messageOf(error)}`);
    await add(started, config).catch(drop);
  }
  const bytes = await bytesAndThreads(model, core, log);
  let files: Promise<Map<string, Uint8Array>> | undefined;
  const load = (locations: string[]) => (files ??= model.externalData(locations));
  const open = (forEngine: EngineOptions) => DeviceEngine.open(core, devices, bytes, forEngine, load, log);

  // A node that is to be kept on the CPU must not be fused into another.
  const forced = new Set(configs.flatMap((config) => config.forceCpuNodeNames ?? []));
  const found = (engine: DeviceEngine) => engine.description.nodes.filter(({ node }) => forced.has(node)).length;
  const fused = await open(engineOptions(options));
  if (found(fused) >= forced.size) return fused;
  const plain = await open({ ...engineOptions(options), graphOptimizationLevel: 'basic' }).catch(() => fused);
  const [kept, spare] = found(plain) > found(fused) ? [plain, fused] : [fused, plain];
  if (spare !== kept) spare.release();
  return kept;
}

export function deviceProvider(): Provider {
  return {
    start,
    async open(model, options, log, started: Started) {
      const engine = await thenCleanUp(openEngine(model, options, log, started), () => started.devices.free());
      return new WasmHandler(engine, options, log);
    },
  };
}
