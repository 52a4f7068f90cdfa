// An app on whichever release of transformers.js is installed as `transformers`.
import { env, pipeline } from 'transformers';

/** `place` is settings of `env` that say where models are. Also tells whether `dispose` freed the session. */
export async function embed(place, model, sentence) {
  Object.assign(env, place);
  const extract = await pipeline('feature-extraction', model, { dtype: 'fp32', quantized: false });
  const [embedding] = (await extract(sentence, { pooling: 'mean' })).tolist();
  const session = extract.model.session ?? extract.model.sessions.model;
  await extract.dispose();
  const afterwards = await session.run({}).catch(String);
  return { embedding, isFreed: afterwards.includes('released'), runtime: env.backends.onnx.versions.weft };
}

globalThis.embed = embed;
