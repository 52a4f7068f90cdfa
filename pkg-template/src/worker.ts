// The worker behind `env.wasm.proxy`. It is handed the compiled wasm and the model, so it has nothing to find or fetch.
import { Core } from './engine/core.js';
import { Devices, LocalEngine } from './engine/engine.js';
import type { Cancellable, ModelFiles } from './engine/types.js';
import { failAfter } from './support/errors.js';
import { Channel, type PageSide, type WorkerSide } from './workers/channel.js';
import { port } from './workers/parent.js';

let core: Core;
/** Stands for `env.webgpu`, and so holds the device that the worker's sessions share. */
const gpuFlags = {};
const opening = new Map<number, Devices>();
const engines = new Map<number, LocalEngine>();
const running = new Map<number, AbortController>();

async function work<T>(model: number, job: (engine: LocalEngine, cancellable: Cancellable) => T | Promise<T>) {
  const controller = new AbortController();
  running.set(model, controller);
  try {
    return await job(engines.get(model)!, controller);
  } finally {
    running.delete(model);
  }
}

const page: Channel<PageSide, WorkerSide> = new Channel<PageSide, WorkerSide>(port, {
  async start(module) {
    core = await Core.instantiate(module, (name) => page.call('compilePart', name));
    return { timeOrigin: performance.timeOrigin };
  },

  async useThreads(request) {
    core = await core.healthy();
    return core.useThreads(request);
  },

  async openDevices(model, configs, flags) {
    const devices = new Devices((core = await core.healthy()));
    Object.assign(gpuFlags, flags);
    for (const config of configs) {
      await devices.add(config, gpuFlags).catch((error: unknown) => failAfter(() => devices.opened.free(), error));
    }
    opening.set(model, devices);
  },

  async open(model, options) {
    const devices = opening.get(model)!;
    opening.delete(model);
    const files: ModelFiles = {
      main: () => page.call('readMain', model),
      external: (locations) => page.call('readExternal', model, locations),
    };
    const engine = await devices.during(LocalEngine.open(devices, files, options));
    engines.set(model, engine);
    return engine.loaded;
  },

  run: (model, job) => work(model, (engine, cancellable) => engine.run(job, cancellable)),
  findDifference: (model, job) => work(model, (engine, cancellable) => engine.findDifference(job, cancellable)),
  memoryUsage: (model) => engines.get(model)!.memoryUsage(),
  cancel: (model) => running.get(model)?.abort(),

  release(model) {
    engines.get(model)?.release();
    engines.delete(model);
  },
});
