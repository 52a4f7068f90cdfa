// Where onnxruntime-web runs a model's nodes. It has no API for that, but says so in its verbose log.
import { totals } from './totals.js';

/** @type {Record<string, string>} */
const PROVIDERS = { CPU: 'wasm', Js: 'webgpu', WebGpu: 'webgpu', WebNN: 'webnn' };
const PLACED = /placed on \[(\w+?)ExecutionProvider\]\. Number of nodes: (\d+)/;

/** @type {string[] | undefined} */
let overheard;

// Its wasm binds these when it starts, so they are wrapped before then.
for (const level of /** @type {const} */ (['log', 'warn', 'error'])) {
  const write = console[level];
  console[level] = (...parts) => (overheard ? overheard.push(parts.join(' ')) : write(...parts));
}

/**
 * Loads the model once more, so it must not be timed.
 * @param {typeof import('weft-onnx')} ort
 * @param {Uint8Array} model
 * @param {import('weft-onnx').InferenceSession.SessionOptions} options
 */
export async function peerPlacement(ort, model, options) {
  const lines = (overheard = /** @type {string[]} */ ([]));
  try {
    await (await ort.InferenceSession.create(model, { ...options, logSeverityLevel: 0 })).release();
  } finally {
    overheard = undefined;
  }
  const found = lines.flatMap((line) => (PLACED.test(line) ? [PLACED.exec(line) ?? []] : []));
  return totals(found.map(([, name, count]) => [PROVIDERS[name] ?? name, Number(count)]));
}
