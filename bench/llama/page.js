// One language model in a page, on Weft or on llama.cpp, that is fed given tokens.

/** @type {{ feed: (tokens: number[]) => Promise<unknown>, likeliest: (count: number) => Promise<number[]> }} */
let decoder;

/** @param {number[]} values */
const row = (values) => new ort.Tensor('int64', BigInt64Array.from(values, BigInt), [1, values.length]);

/**
 * As in transformers.js, the logits are read and each cache is handed back unread.
 * @param {string} entry
 * @param {string} model
 * @param {number} threads
 */
export async function startWeft(entry, model, threads) {
  globalThis.ort = await import(entry);
  ort.env.wasm.numThreads = threads;
  const session = await ort.InferenceSession.create(model);
  /** @type {Record<string, import('onnxruntime-web').Tensor>} */
  const past = {};
  for (const input of session.inputMetadata) {
    if (!input.isTensor || !input.name.startsWith('past')) continue;
    past[input.name] = new ort.Tensor('float32', [], [1, Number(input.shape[1]), 0, Number(input.shape[3])]);
  }
  let seen = 0;
  /** @type {Float32Array} */
  let scores;
  decoder = {
    async feed(tokens) {
      seen += tokens.length;
      const results = await session.run({ input_ids: row(tokens), attention_mask: row(Array(seen).fill(1)), ...past });
      for (const name of Object.keys(past)) past[name] = results[name.replace('past_key_values', 'present')];
      scores = /** @type {Float32Array} */ (results.logits.data).subarray(-results.logits.dims[2]);
    },
    likeliest: async (count) => [...scores.keys()].sort((a, b) => scores[b] - scores[a]).slice(0, count),
  };
}

/**
 * With a float32 cache, which is its fastest in wasm.
 * @param {string} folder
 * @param {string} model
 * @param {number} threads
 */
export async function startLlama(folder, model, threads) {
  const { Wllama } = await import(`${folder}/index.js`);
  const binaries = ['single-thread/wllama.wasm', 'multi-thread/wllama.wasm'].map((file) => [file, `${folder}/${file}`]);
  const llama = new Wllama(Object.fromEntries(binaries), { suppressNativeLog: true });
  const settings = { n_ctx: 2048, n_threads: threads, cache_type_k: 'f32', cache_type_v: 'f32' };
  await llama.loadModel([await (await fetch(model)).blob()], settings);
  decoder = {
    feed: (tokens) => llama.decode(tokens, {}),
    likeliest: async (count) =>
      (await llama.getLogits(count)).map((/** @type {{ token: number }} */ { token }) => token),
  };
}

/**
 * Feeds each list of tokens in turn, and gives the milliseconds of each.
 * @param {number[][]} steps
 */
export async function feed(steps) {
  const times = [];
  for (const tokens of steps) {
    const start = performance.now();
    await decoder.feed(tokens);
    times.push(performance.now() - start);
  }
  return times;
}

/** @param {number} count */
export const likeliest = (count) => decoder.likeliest(count);
