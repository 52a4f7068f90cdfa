/** "Hello world", between BERT's two markers. */
const TOKENS = [101, 7592, 2088, 102];

/** Runs MiniLM. Also gives the warnings, which is where a proxy or a thread that did not start would show. */
export async function embed(ort, model, settings) {
  const [warnings, { warn }] = [[], console];
  console.warn = (line) => warnings.push(line);
  Object.assign(ort.env.wasm, settings);
  const session = await ort.InferenceSession.create(model).finally(() => (console.warn = warn));
  const row = (values) => new ort.Tensor('int64', values.map(BigInt), [1, TOKENS.length]);
  const { last_hidden_state: states } = await session.run({
    input_ids: row(TOKENS),
    attention_mask: row(TOKENS.map(() => 1)),
    token_type_ids: row(TOKENS.map(() => 0)),
  });
  await session.release();
  const width = states.dims[2];
  const mean = (_, at) => TOKENS.reduce((sum, _, token) => sum + states.data[token * width + at], 0) / TOKENS.length;
  const embedding = Array.from({ length: width }, mean);
  return { embedding, warnings, threads: ort.env.wasm.numThreads, isWeft: 'weft' in ort.env.versions };
}
