// The model that a view keeps loaded between runs.

/**
 * Gives a function that lends the model to `use`. The model is loaded again when the backend changes, and after a
 * failure, since its device may have been lost.
 * @template {{ release(): Promise<void> }} Model
 * @param {string} name
 * @param {(provider: import('../inference/backends.js').Provider, transfer: import('../inference/download.js').Transfer) => Promise<Model>} load
 */
export function heldModel(name, load) {
  /** @type {{ provider: unknown, model: Model } | undefined} */
  let held;
  const drop = async () => {
    const model = held?.model;
    held = undefined;
    await model?.release();
  };

  /**
   * @param {import('../inference/backends.js').Offered} backend
   * @param {import('./task.js').Job} job
   * @param {(model: Model) => Promise<string>} use
   */
  return async ({ provider, label }, job, use) => {
    if (held?.provider !== provider) {
      await drop();
      held = { provider, model: await load(provider, job.loading(name)) };
      job.step(`Running on ${label}`);
    }
    try {
      return await use(held.model);
    } catch (error) {
      if (!job.signal.aborted) await drop();
      throw error;
    }
  };
}
