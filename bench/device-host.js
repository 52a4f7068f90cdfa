// A Node process with Dawn as its WebGPU, called as a page would be.
import { fork } from 'node:child_process';
import { once } from 'node:events';

/**
 * @typedef {typeof import('./device-page.js') & typeof import('./gpu/subject.js')} InPage
 * @typedef {<N extends keyof InPage>(name: N, ...args: Parameters<InPage[N]>) => ReturnType<InPage[N]>} Call
 * @typedef {{ call: Call, close: () => unknown }} Tab
 */

/**
 * @param {string} [dawn] Where Dawn is installed, if not in the cache.
 * @returns {Promise<Tab>}
 */
export async function startProcess(dawn) {
  const child = fork(new URL('device-process.js', import.meta.url), dawn ? [dawn] : [], { serialization: 'advanced' });
  const ended = once(child, 'exit').then(() => [{ error: 'the process ended' }]);
  async function answer() {
    const [{ result, error }] = await Promise.race([once(child, 'message'), ended]);
    if (error) throw new Error(error);
    return result;
  }
  await answer();
  /** @type {(name: string, ...args: unknown[]) => Promise<unknown>} */
  const call = (name, ...args) => (child.connected && child.send([name, args]), answer());
  return { call: /** @type {Call} */ (call), close: () => child.kill() };
}
