// In the page: what the tests of both device providers use.

/** After each call of a platform class's `method`, calls `note(receiver, result, ...args)`. */
export function watch({ prototype }, method, note) {
  const original = prototype[method];
  prototype[method] = function (...args) {
    const result = original.apply(this, args);
    note(this, result, ...args);
    return result;
  };
}

/** Takes `[class, method]` pairs. Gives a function that says how often each method is called during some work. */
export function counter(methods) {
  const seen = Object.fromEntries(methods.map(([, method]) => [method, 0]));
  for (const [owner, method] of methods) watch(owner, method, () => seen[method]++);
  return async (work) => {
    const before = { ...seen };
    await work();
    return Object.fromEntries(Object.keys(seen).map((name) => [name, seen[name] - before[name]]));
  };
}

/** `load` makes a session of the provider `providerName` for a model in `folder`. */
export const sessionTools = (folder, providerName) => ({
  load: (name, options, provider) =>
    ort.InferenceSession.create(`${folder}/${name}.onnx`, {
      executionProviders: [{ name: providerName, ...provider }],
      logSeverityLevel: 3,
      ...options,
    }),
  floats: (...values) => new ort.Tensor('float32', values),
  list: async (tensor) => Array.from(await tensor.getData(), Number),
  failure: (work) => work.then(() => 'it did not fail', String),
  places: (session) => session.placement.map(({ node, provider }) => `${node} ${provider}`),
});

/** Checks each recorded run of a real model, and the first again. Gives the share of its nodes on `provider`. */
export async function checkModel({ url, runs, tolerance }, provider) {
  const { compare, fetchRun } = await import('../models/page.js');
  const session = await ort.InferenceSession.create(url, { executionProviders: [provider] });
  for (const run of [...runs, runs[0]]) {
    const { feeds, expected } = await fetchRun(run);
    compare(await session.run(feeds), expected, tolerance);
  }
  const { placement } = session;
  await session.release();
  return placement.filter((place) => place.provider === provider).length / placement.length;
}
