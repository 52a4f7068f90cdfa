// What every environment does with the package, however it loaded it.

export async function runModel(ort, model) {
  const session = await ort.InferenceSession.create(model);
  const { y } = await session.run({ x: new ort.Tensor('float32', [2, 3], [1, 2]) });
  await session.release();
  return [...y.data];
}

/** The most threads that shared a step. A busy machine may keep a helper from one run, so this tries several. */
export async function countThreads(ort, model) {
  const session = await ort.InferenceSession.create(model, { enableProfiling: true });
  const x = new ort.Tensor('float32', new Float32Array(400_000).fill(2), [200_000, 2]);
  let threads = 1;
  for (let tries = 0; tries < 500 && threads < ort.env.wasm.numThreads; tries++) {
    const { y } = await session.run({ x });
    if (y.data.some((value, index) => value !== [11, 14, 0][index % 3])) throw new Error('A row is wrong.');
    threads = Math.max(...session.endProfiling().map(({ args }) => args.threads ?? 1));
    session.startProfiling();
  }
  await session.release();
  return threads;
}

/** Also counts the workers that the package starts, since a proxy that fell back to this thread would look right. */
export async function check(ort, { proxy, numThreads }) {
  Object.assign(ort.env.wasm, { proxy, numThreads });
  if (numThreads) return { threads: await countThreads(ort, '/models/model.onnx') };
  let workers = 0;
  if (globalThis.Worker) {
    globalThis.Worker = class extends Worker {
      constructor(...args) {
        super(...args);
        this.addEventListener('message', () => workers++, { once: true });
      }
    };
  }
  return { result: await runModel(ort, '/models/model.onnx'), workers };
}

/** In a worker: answers the message that `ask` sent. */
export function answer(ort, { data, ports: [port] }) {
  return check(ort, data).then(
    (outcome) => port.postMessage(outcome),
    (error) => port.postMessage({ error: String(error) }),
  );
}

export function ask(worker, options) {
  const { port1, port2 } = new MessageChannel();
  worker.postMessage(options, [port2]);
  return new Promise((resolve, reject) => {
    port1.onmessage = ({ data }) => resolve(data);
    worker.onerror = ({ message }) => reject(new Error(`The worker failed: ${message}`));
  });
}
