// The chat's worker: SmolLM2 through transformers.js, on Weft.
import { countByProvider } from './backends.js';
import { downloadChat } from './chat-files.js';
import { loadGenerator } from './generator.js';
import { heldModel } from './held-model.js';
import { WEFT } from './site.js';

/** A model this small falls into loops. A penalty on single tokens would also keep it from quoting the question. */
const SETTINGS = { max_new_tokens: 400, no_repeat_ngram_size: 8 };

/** transformers.js refuses all further work once a session has failed, so each failure calls for a new copy of it. */
let failures = 0;

/** @type {<T>(work: Promise<T>) => Promise<T>} */
const countingFailure = (work) => work.catch((error) => (failures++, Promise.reject(error)));

const held = heldModel('SmolLM2', async (provider, call) => {
  const files = await downloadChat(call);
  call.step('Starting SmolLM2');
  const library = import(`${WEFT.transformers}#${failures}`);
  return countingFailure(library.then((transformers) => loadGenerator(transformers, files, provider)));
});

export const load = held.load;

/**
 * @param {import('./generator.js').Message[]} messages
 * @param {import('../workers/remote.js').Call} call
 */
export const answer = (messages, call) =>
  held.use(call, async ({ generate, session }) => {
    /** @param {import('./generator.js').Reply} reply */
    const progressOf = ({ text, times }) => ({
      text,
      tokens: times.length,
      firstMs: times[0],
      restMs: times[times.length - 1] - times[0],
      isCutShort: times.length === SETTINGS.max_new_tokens,
      nodes: countByProvider(session.placement),
    });
    const onToken = (/** @type {import('./generator.js').Reply} */ reply) => call.onPartial?.(progressOf(reply));
    const reply = await countingFailure(generate(messages, SETTINGS, { signal: call.signal, onToken }));
    return reply && progressOf(reply);
  });
