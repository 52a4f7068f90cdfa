// The worker behind `env.wasm.proxy`. It is handed the compiled wasm, so it has nothing to find or fetch.
import { Channel, type PageSide, type WorkerSide } from './workers/channel.js';
import { Core } from './engine/core.js';
import { LocalEngine } from './engine/engine.js';
import { port } from './workers/parent.js';

let core: Core;
const engines = new Map<number, LocalEngine>();
const running = new Map<number, AbortController>();

const page: Channel<PageSide, WorkerSide> = new Channel<PageSide, WorkerSide>(port, {
  async start(module) {
    core = await Core.instantiate(module);
    return { timeOrigin: performance.timeOrigin };
  },

  async useThreads(request) {
    core = await core.healthy();
    return core.useThreads(request);
  },

  async open(model, bytes, options) {
    core = await core.healthy();
    const engine = await LocalEngine.open(core, bytes, options, (names) => page.call('loadFiles', model, names));
    engines.set(model, engine);
    return engine.description;
  },

  async run(model, job) {
    const controller = new AbortController();
    running.set(model, controller);
    try {
      return await engines.get(model)!.run(job, controller);
    } finally {
      running.delete(model);
    }
  },

  cancel(model) {
    running.get(model)?.abort();
  },

  release(model) {
    engines.get(model)?.release();
    engines.delete(model);
  },
});
