// What every environment does with the package, however it loaded it.

export async function runModel(ort, model) {
  const session = await ort.InferenceSession.create(model);
  const { y } = await session.run({ x: new ort.Tensor('float32', [2, 3], [1, 2]) });
  await session.release();
  return [...y.data];
}

/** Also counts the workers that the package starts, since a proxy that fell back to this thread would look right. */
export async function check(ort, { proxy }) {
  let workers = 0;
  if (globalThis.Worker) {
    globalThis.Worker = class extends Worker {
      constructor(...args) {
        super(...args);
        this.addEventListener('message', () => workers++, { once: true });
      }
    };
  }
  ort.env.wasm.proxy = proxy;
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
