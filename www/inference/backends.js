// Asks the browser which of Weft's backends it can run.
import { totals } from './totals.js';

/**
 * @typedef {{ name: 'wasm' | 'webgpu' } | { name: 'webnn', deviceType: 'cpu' | 'gpu' | 'npu' }} Provider
 *   An entry for `executionProviders`.
 *
 * @typedef {object} Backend
 * @property {string} label
 * @property {string} note What it would run on, or why it is missing.
 * @property {Provider} [provider] Absent if the browser does not offer it.
 * @property {boolean} [isEmulated]
 *
 * @typedef {Backend & { provider: Provider }} Offered
 */

/** @type {Record<string, string>} By provider name. */
export const LABELS = { wasm: 'CPU', webgpu: 'WebGPU', webnn: 'WebNN' };

/** @typedef {[provider: string, count: number][]} NodeCounts */

/** @type {(placement: import('weft-onnx').WeftSession['placement']) => NodeCounts} */
export const countByProvider = (placement) => totals(placement.map(({ provider }) => [provider, 1]));

const INSECURE = 'It needs a page on HTTPS or localhost.';

/** @returns {Omit<Backend, 'label'>} */
function cpu() {
  const threads = crossOriginIsolated ? 'threads allowed' : 'one thread: this page is not cross-origin isolated';
  return { provider: { name: 'wasm' }, note: `WebAssembly SIMD, ${threads}` };
}

/** @returns {Promise<Omit<Backend, 'label'>>} */
async function webgpu() {
  if (!navigator.gpu) return { note: isSecureContext ? 'This browser has no WebGPU.' : INSECURE };
  const adapter = await navigator.gpu.requestAdapter({ powerPreference: 'high-performance' });
  if (!adapter) return { note: 'The browser gives no adapter: the GPU may be blocked or switched off.' };
  const { vendor, architecture, description, isFallbackAdapter: isEmulated } = adapter.info;
  const name = description || `${vendor} ${architecture}`.trim() || 'The default adapter';
  return { provider: { name: 'webgpu' }, isEmulated, note: isEmulated ? `${name}: software, so slow` : name };
}

/** @returns {Promise<Omit<Backend, 'label'>>} */
async function webnn() {
  const flag = 'This browser has no WebNN. Chrome and Edge have it behind a flag.';
  if (!navigator.ml) return { note: isSecureContext ? flag : INSECURE };
  let refusal;
  for (const deviceType of /** @type {const} */ (['npu', 'gpu', 'cpu'])) {
    try {
      (await navigator.ml.createContext({ deviceType })).destroy();
      const note = `Asks for the ${deviceType.toUpperCase()}; the browser decides`;
      return { provider: { name: 'webnn', deviceType }, note };
    } catch (error) {
      refusal = error;
    }
  }
  throw refusal;
}

/** @param {unknown} error Chromium's begin with the name of the call. */
const reasonIn = (error) =>
  (error instanceof Error ? error.message : `${error}`).replace(/^Failed to execute .*?: /, '');

/** @returns {Promise<Backend[]>} */
export function findBackends() {
  const probes = Object.entries({ wasm: cpu, webgpu, webnn }).map(async ([name, probe]) => {
    try {
      return { label: LABELS[name], ...(await probe()) };
    } catch (error) {
      return { label: LABELS[name], note: reasonIn(error) };
    }
  });
  return Promise.all(probes);
}
