// A worker's line to the thread that started it, in a browser or under Node.
export const port = (globalThis.process?.getBuiltinModule?.('node:worker_threads').parentPort ??
  self) as unknown as Worker;
