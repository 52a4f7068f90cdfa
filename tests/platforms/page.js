// In the engine under test, where the package is the global `ort`.

/** Runs every `stride`th of the operator cases that are in one of `variants`. */
export async function runCases(folder, variants, { stride = 1, times = 1 } = {}) {
  const { loadCases, runCase } = await import('../conformance/page.js');
  const cases = (await loadCases(folder)).filter(({ variant }) => variants.includes(variant));
  const outcomes = [];
  for (const given of cases.filter((_, index) => index % stride === 0)) {
    for (let time = 0; time < times; time++) outcomes.push(await runCase(given, {}));
  }
  return outcomes.map(({ name, fault, refusal }) => ({ name, fault, refusal }));
}

/** Squares a matrix of ones with `square.onnx`. */
export async function square(session, size) {
  const { y } = await session.run({ x: new ort.Tensor(new Float32Array(size * size).fill(1), [size, size]) });
  if (y.size !== size * size || y.data.some((value) => value !== size)) throw new Error('The product is wrong.');
}

/** The most threads that shared a step. A busy machine may keep a helper from one run, so this tries several. */
export async function countThreads(model, size) {
  const session = await ort.InferenceSession.create(model, { enableProfiling: true });
  let threads = 1;
  for (let tries = 0; tries === 0 || (tries < 200 && threads < ort.env.wasm.numThreads); tries++) {
    await square(session, size);
    threads = Math.max(...session.endProfiling().map(({ args }) => args.threads ?? 1));
    session.startProfiling();
  }
  await session.release();
  return threads;
}
