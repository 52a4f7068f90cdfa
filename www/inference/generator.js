// Text generation with transformers.js. Nothing here is particular to Weft: `transformers` is the library with its
// import of onnxruntime-web aliased, and the race runs these lines on both runtimes.
import { nextTurn } from './timing.js';

/**
 * @typedef {{ role: 'user' | 'assistant', content: string }} Message
 * @typedef {{ text: string, ids: number[], times: number[] }} Reply Each token's time is counted from the request.
 */

/** The length of the model's tables of rotations. */
const MAX_POSITIONS = 2048;
/** Far more than fits, so that a huge message is refused without being tokenised. */
const MAX_CHARACTERS = 32 * MAX_POSITIONS;
const MODEL_ID = 'smollm2';

/**
 * @param {any} transformers
 * @param {Record<string, Blob>} files By their paths in the repository.
 * @param {import('./backends.js').Provider} provider
 */
export async function loadGenerator(transformers, files, provider) {
  const { AutoModelForCausalLM, AutoTokenizer, env, InterruptableStoppingCriteria } = transformers;
  Object.assign(env, { allowLocalModels: true, allowRemoteModels: false, localModelPath: '/', useBrowserCache: false });
  env.fetch = async (/** @type {string} */ url) => {
    const file = files[url.slice(`/${MODEL_ID}/`.length)];
    return new Response(file, { status: file ? 200 : 404 });
  };
  const tokenizer = await AutoTokenizer.from_pretrained(MODEL_ID);
  const model = await AutoModelForCausalLM.from_pretrained(MODEL_ID, { dtype: 'q4', device: provider.name });
  // Without a pause between tokens, the worker would not hear of Stop until the reply was over.
  const forward = model.forward.bind(model);
  model.forward = (/** @type {unknown} */ inputs) => nextTurn().then(() => forward(inputs));

  /** @type {{ ids: bigint[], cache: { dispose(): Promise<void> } } | undefined} The KV cache, with the tokens in it. */
  let past;

  /**
   * The latest turns that leave `room` for a reply.
   * @param {Message[]} messages
   * @param {number} room
   */
  function prompt(messages, room) {
    for (let first = 0; first < messages.length; first += 2) {
      const turns = messages.slice(first);
      if (turns.reduce((length, { content }) => length + content.length, 0) > MAX_CHARACTERS) continue;
      const inputs = tokenizer.apply_chat_template(turns, { add_generation_prompt: true, return_dict: true });
      if (inputs.input_ids.size + room <= MAX_POSITIONS) return inputs;
    }
    return undefined;
  }

  return {
    /** @type {import('weft-onnx').WeftSession} */
    session: model.sessions.model,

    /**
     * Gives nothing if the last message alone is too long. A signal ends the reply where it is.
     * @param {Message[]} messages
     * @param {{ max_new_tokens: number, min_new_tokens?: number, no_repeat_ngram_size?: number }} settings
     * @param {{ signal: AbortSignal, onToken?: (reply: Reply) => void }} options
     */
    async generate(messages, settings, { signal, onToken }) {
      const start = performance.now();
      const inputs = prompt(messages, settings.max_new_tokens);
      if (!inputs) return undefined;
      // A conversation that goes on from the last reply reads only its new tokens.
      const { data: given } = inputs.input_ids;
      const goesOn = past && past.ids.length < given.length && past.ids.every((id, index) => id === given[index]);
      if (goesOn) inputs.past_key_values = past?.cache;
      else await past?.cache.dispose();
      past = undefined;

      /** @type {Reply} */
      const reply = { text: '', ids: [], times: [] };
      const stopper = new InterruptableStoppingCriteria();
      let isPrompt = true;
      const streamer = {
        /** @param {bigint[][]} batch */
        put([[id]]) {
          if (isPrompt) return void (isPrompt = false);
          reply.times.push(performance.now() - start);
          reply.ids.push(Number(id));
          // A character may span tokens, and shows as a replacement until its last.
          reply.text = tokenizer.decode(reply.ids, { skip_special_tokens: true }).replace(/\uFFFD+$/, '');
          onToken?.(reply);
          if (signal.aborted) stopper.interrupt();
        },
        end() {},
      };
      const options = { do_sample: false, return_dict_in_generate: true, streamer, stopping_criteria: stopper };
      const { sequences, past_key_values: cache } = await model.generate({ ...inputs, ...settings, ...options });
      past = { ids: [...sequences.data].slice(0, -1), cache };
      return reply;
    },

    async release() {
      await past?.cache.dispose();
      await model.dispose();
    },
  };
}
