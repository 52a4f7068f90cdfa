// The provider `auto`: a real GPU where the model gains from one, and otherwise the CPU.
import { parseModel } from '../engine/engine.js';
import type { Model } from '../loading/model.js';
import { env } from '../startup/env.js';
import { startCore } from '../startup/start.js';
import { messageOf } from '../support/checks.js';
import { failAfter } from '../support/errors.js';
import type { InferenceSession } from '../types/session.js';
import { builtInProvider, engineOptions, start, type Started } from './built-in.js';
import type { Provider } from './registry.js';

type Options = InferenceSession.SessionOptions;

/** The CPU does this many multiply-adds in about 10 ms. A trip to the GPU and back takes a few, whatever the work. */
const MIN_GPU_WORK = 2.5e8;
const SOFTWARE = 'the WebGPU adapter is software';

async function workOf(model: Model, options: Options): Promise<number> {
  const core = await startCore();
  const parsed = await parseModel(core, model, false);
  try {
    const work = core.call(() => parsed.estimateWork(engineOptions(options)));
    parsed.free();
    return work;
  } catch (error) {
    failAfter(() => parsed.free(), error);
  }
}

/** Rejects with the reason if there is no real GPU, where it can before the backend's code is downloaded. */
async function startGpu(): Promise<Started> {
  const { adapter, device, powerPreference, forceFallbackAdapter } = env.webgpu;
  if (!adapter && !device) {
    const found = await globalThis.navigator?.gpu?.requestAdapter({ powerPreference, forceFallbackAdapter });
    if (!found) throw new Error('there is no WebGPU adapter');
    if (found.info?.isFallbackAdapter) throw new Error(SOFTWARE);
  }
  const started = await start('webgpu', { executionProviders: ['webgpu'] });
  return started.devices.hasSoftwareGpu ? started.devices.during(Promise.reject(new Error(SOFTWARE))) : started;
}

export const autoProvider: Provider = {
  start: startCore,

  async open(model, options, log) {
    const open = async (started: Started, why: string) => {
      log.info(`auto: ${why}`);
      return Object.assign(await builtInProvider().open(model, options, log, started), { reason: `auto: ${why}` });
    };
    const work = await workOf(model, options);
    const size = `a run is about ${Number(work.toPrecision(1)).toLocaleString('en')} multiply-adds`;
    let why = `${size}, too few to gain from a GPU`;
    try {
      if (work >= MIN_GPU_WORK) return await open(await startGpu(), `there is a GPU, and ${size}`);
    } catch (error) {
      model.signal.throwIfAborted();
      why = messageOf(error);
    }
    return open(await start('wasm', options), why);
  },
};
