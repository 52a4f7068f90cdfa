// In the page: reads a run that record.py saved, and measures how far results are from the oracle's.

/** @typedef {Record<string, import('onnxruntime-web').Tensor>} Tensors */

const SAFETENSORS_TYPES = /** @type {const} */ ({
  F32: ['float32', Float32Array],
  I64: ['int64', BigInt64Array],
  BOOL: ['bool', Uint8Array],
});

/** @param {string} url */
export async function fetchBytes(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url}: status ${response.status}`);
  return new Uint8Array(await response.arrayBuffer());
}

/**
 * @param {string} url
 * @returns {Promise<Tensors>}
 */
async function fetchTensors(url) {
  const file = await fetchBytes(url);
  const bodyStart = 8 + new DataView(file.buffer).getUint32(0, true);
  /** @type {Record<string, { dtype: keyof SAFETENSORS_TYPES, shape: number[], data_offsets: number[] }>} */
  const header = JSON.parse(new TextDecoder().decode(file.subarray(8, bodyStart)));
  const entries = Object.entries(header).map(([name, { dtype, shape, data_offsets: range }]) => {
    const [type, Elements] = SAFETENSORS_TYPES[dtype];
    const data = new Elements(file.subarray(bodyStart).slice(...range).buffer);
    return [name, new globalThis.ort.Tensor(type, data, shape)];
  });
  return Object.fromEntries(entries);
}

/** @param {string} run One of the `runs` that `prepare` gives. */
export async function fetchRun(run) {
  return {
    feeds: await fetchTensors(`${run}.feeds.safetensors`),
    expected: await fetchTensors(`${run}.expected.safetensors`),
  };
}

/**
 * The larger of two errors: the whole tensor's, relative to its norm, and a quarter of the worst element's, relative to
 * the largest element. The second keeps one wrong element from hiding among many right ones.
 * @param {Float32Array} actual
 * @param {Float32Array} expected
 */
function relativeError(actual, expected) {
  let [errorSquares, squares, worst, largest] = [0, 0, 0, 0];
  for (let index = 0; index < expected.length; index++) {
    const difference = actual[index] - expected[index];
    errorSquares += difference ** 2;
    squares += expected[index] ** 2;
    worst = Math.max(worst, Math.abs(difference));
    largest = Math.max(largest, Math.abs(expected[index]));
  }
  return errorSquares === 0 ? 0 : Math.max(Math.sqrt(errorSquares / squares), worst / largest / 4);
}

/**
 * Throws unless every output has the expected type and shape and is within `tolerance`. Returns the largest error.
 * @param {Tensors} results
 * @param {Tensors} expected
 * @param {number} tolerance
 */
export function compare(results, expected, tolerance) {
  const errors = Object.entries(expected).map(([name, wanted]) => {
    const found = results[name];
    const [foundKind, wantedKind] = [found, wanted].map((tensor) => `${tensor?.type}[${tensor?.dims}]`);
    if (foundKind !== wantedKind) throw new Error(`${name} is ${foundKind}; the oracle gives ${wantedKind}`);
    const error = relativeError(/** @type {Float32Array} */ (found.data), /** @type {Float32Array} */ (wanted.data));
    if (!(error <= tolerance)) throw new Error(`${name} is off by ${error}; ${tolerance} is allowed`);
    return error;
  });
  return Math.max(...errors);
}
