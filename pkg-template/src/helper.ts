// A helper thread: another instance of the wasm on the same memory, which takes parts of the CPU engine's steps.
import makeGlue from '../generated/threaded-factory.js';
import { port } from './workers/parent.js';
import type { Assignment } from './workers/threads.js';

/** Kernels do not recurse, and keep their buffers on the heap. */
const STACK_BYTES = 256 * 1024;

/** Synchronous, so that a failure reaches the parent as an error event. */
function help({ data: { module, memory, thread } }: MessageEvent<Assignment>): never {
  const glue = makeGlue();
  glue.initSync({ module, memory, thread_stack_size: STACK_BYTES });
  const words = new Int32Array(memory.buffer);
  port.postMessage('ready');
  try {
    for (;;) Atomics.wait(words, glue.help(thread) / 4, 1);
  } finally {
    glue.abandonTask(thread);
  }
}

// The first message is the memory of a `GrowthProbe`.
port.onmessage = ({ data: probe }: MessageEvent<WebAssembly.Memory>) => {
  port.onmessage = help;
  port.postMessage(probe.grow(1) + 1);
};
