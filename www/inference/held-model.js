// The model that a worker keeps loaded between calls.

/**
 * @typedef {import('./backends.js').Provider} Provider
 * @typedef {import('../workers/remote.js').Call} Call
 */

/**
 * @template {{ release(): Promise<unknown> }} Model
 * @param {string} name
 * @param {(provider: Provider, call: Call) => Promise<Model>} create
 */
export function heldModel(name, create) {
  /** @type {{ provider: string, model: Model } | undefined} */
  let held;

  /** @param {{ provider: string, model: Model } | undefined} next */
  async function replace(next) {
    const last = held;
    held = next;
    // A model whose device is gone may fail here too.
    await last?.model.release().catch(() => {});
  }

  return {
    /**
     * The working model stays until its successor has loaded, so a switch that fails loses nothing.
     * @param {Provider} provider
     * @param {Call} call
     */
    async load(provider, call) {
      if (held?.provider === provider.name) return;
      call.step(`Loading ${name}`);
      await replace({ provider: provider.name, model: await create(provider, call) });
    },

    /**
     * After a failure the model is dropped, since its device may have been lost.
     * @template T
     * @param {Call} call
     * @param {(model: Model) => Promise<T>} work
     */
    async use({ signal }, work) {
      if (!held) throw new Error(`${name} is not loaded.`);
      try {
        return await work(held.model);
      } catch (error) {
        if (!signal.aborted) await replace(undefined);
        throw error;
      }
    },
  };
}
