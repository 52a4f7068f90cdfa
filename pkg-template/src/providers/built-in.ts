// The providers of Weft's own engine: `wasm` or `cpu`, and the devices. Devices that a session lists side by side share
// one engine, node by node, with the CPU behind them. It runs on this thread or in the proxy's worker.
import type { Core } from '../engine/core.js';
import { Devices, LocalEngine } from '../engine/engine.js';
import type { DeviceConfig, Engine, EngineOptions, ModelFiles } from '../engine/types.js';
import { env } from '../startup/env.js';
import { startCore, startHelpers } from '../startup/start.js';
import { messageOf, show } from '../support/checks.js';
import { failAfter } from '../support/errors.js';
import type { Log } from '../support/log.js';
import { isDeviceLocation } from '../tensor/tensor.js';
import type { InferenceSession } from '../types/session.js';
import { EngineWorker } from '../workers/proxy.js';
import { gpuFlags, hasCallersGpu } from './gpu-flags.js';
import { EngineHandler } from './handler.js';
import type { Provider } from './registry.js';

type Options = InferenceSession.SessionOptions;

export const DEVICE_PROVIDERS = ['webgpu', 'webnn', 'webnn-cpu', 'webnn-gpu', 'webnn-npu'];

export interface Started {
  name: string;
  /** With the one that was started, if that is a device. */
  devices: Devices;
  /** The device providers that follow it directly. */
  rest: DeviceConfig[];
}

export async function start(name: string, { executionProviders: listed = [] }: Options): Promise<Started> {
  const devices = new Devices(await startCore());
  if (!DEVICE_PROVIDERS.includes(name)) return { name, devices, rest: [] };
  const all = listed.map((entry): DeviceConfig => (typeof entry === 'string' ? { name: entry } : entry));
  const distinct = all.filter((config, index) => all.findIndex((other) => other.name === config.name) === index);
  const [first, ...rest] = distinct.slice(distinct.findIndex((config) => config.name === name));
  await devices.add(first, gpuFlags).catch((error: unknown) => failAfter(() => devices.opened.free(), error));
  const end = rest.findIndex((config) => !DEVICE_PROVIDERS.includes(config.name));
  return { name, devices, rest: end < 0 ? rest : rest.slice(0, end) };
}

export function engineOptions({ graphOptimizationLevel, freeDimensionOverrides }: Options): EngineOptions {
  return { graphOptimizationLevel, freeDimensionOverrides: { ...freeDimensionOverrides } };
}

async function startThreads(host: Pick<Core, 'useThreads'>, log: Log): Promise<void> {
  const failure = await startHelpers(host);
  if (failure) log.warn(`Going on with fewer threads than env.wasm.numThreads: ${failure}`);
}

async function openHere(devices: Devices, files: ModelFiles, options: EngineOptions, log: Log): Promise<Engine> {
  await startThreads(devices.core, log);
  return LocalEngine.open(devices, files, options);
}

/** For a session that leaves the worker. */
async function reopenHere(configs: DeviceConfig[], files: ModelFiles, options: EngineOptions, log: Log) {
  const devices = new Devices(await startCore());
  const open = async () => {
    for (const config of configs) await devices.add(config, gpuFlags);
    return openHere(devices, files, options, log);
  };
  return devices.during(open());
}

/** A device's objects cannot pass between threads. */
function whyOnPage(configs: DeviceConfig[], { preferredOutputLocation: preferred = {} }: Options): string | undefined {
  const given = (key: string) => configs.some((config) => (config as unknown as Record<string, unknown>)[key]);
  const hasGpu = configs.some(({ name }) => name === 'webgpu');
  if (given('device') || given('gpuDevice') || (hasGpu && hasCallersGpu())) return 'the session is given a device';
  if (given('context')) return 'the session is given a context';
  const locations = typeof preferred === 'string' ? [preferred] : Object.values(preferred ?? {});
  return configs.length > 0 && locations.some(isDeviceLocation) ? 'outputs are to stay on a device' : undefined;
}

async function findWorker({ core, configs }: Devices, options: Options) {
  const objection = whyOnPage(configs, options);
  if (objection) throw new Error(`${objection}, so it runs on this thread`);
  const worker = await EngineWorker.start(core);
  const { powerPreference, forceFallbackAdapter } = env.webgpu;
  // As plain data, since options may be wrapped in a framework's Proxy.
  const plain: DeviceConfig[] = JSON.parse(JSON.stringify(configs));
  return { worker, model: await worker.openDevices(plain, { powerPreference, forceFallbackAdapter }) };
}

/** The page opens the devices even for the worker: that tells which there are, and fills in `env.webgpu.device`. */
async function open({ name, devices, rest }: Started, files: ModelFiles, options: Options, log: Log) {
  for (const config of rest) {
    await devices.add(config, gpuFlags).catch((error: unknown) => {
      log.warn(`The execution provider ${show(config.name)} is dropped: ${messageOf(error)}`);
    });
  }
  if (devices.hasSoftwareGpu && !env.webgpu.forceFallbackAdapter) {
    log.warn('The WebGPU adapter is software, and far slower than the provider "wasm". "auto" would choose that.');
  }
  const [forEngine, cpuName] = [engineOptions(options), name === 'cpu' ? name : 'wasm'];
  const stayHere = (error: unknown) => void log.warn(`env.wasm.proxy is passed over: ${messageOf(error)}`);
  const remote = env.wasm.proxy ? await findWorker(devices, options).catch(stayHere) : undefined;
  if (!remote) return new EngineHandler(await openHere(devices, files, forEngine, log), cpuName, options, log);
  await startThreads(remote.worker, log);
  const engine = await remote.worker.open(remote.model, files, forEngine);
  return new EngineHandler(
    engine,
    cpuName,
    options,
    log,
    reopenHere.bind(null, devices.configs, files, forEngine, log),
  );
}

/** Each is tried at most once for a model, under whichever of its names comes first. */
export const builtInProvider = (): Provider => ({
  start,
  open: (model, options, log, started: Started) => started.devices.during(open(started, model, options, log)),
});
