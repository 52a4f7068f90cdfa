// In the page: runs the cases that generate.py wrote, through the public API, and says how each one went.
import { fetchBytes } from '../models/page.js';

const ARRAYS = {
  float64: Float64Array,
  float32: Float32Array,
  float16: Float16Array,
  int64: BigInt64Array,
  int32: Int32Array,
  int16: Int16Array,
  int8: Int8Array,
  int4: Uint8Array,
  uint64: BigUint64Array,
  uint32: Uint32Array,
  uint16: Uint16Array,
  uint8: Uint8Array,
  uint4: Uint8Array,
  bool: Uint8Array,
};

/** Reasons for leaving a device that mean a bad shader or a bad call of WebNN, which a right result would hide. */
const OUR_FAULT = /did not compile|TypeError|was due/;

export async function loadCases(folder) {
  const [index, store] = await Promise.all([fetch(`${folder}/cases.json`), fetchBytes(`${folder}/cases.bin`)]);
  const bytesOf = ({ offset, bytes }) => store.slice(offset, offset + bytes);
  const tensorOf = (given) =>
    new ort.Tensor(given.type, given.strings ?? new ARRAYS[given.type](bytesOf(given).buffer), given.dims);
  const tensorsOf = (list) => Object.fromEntries(list.map((given) => [given.name, tensorOf(given)]));
  return (await index.json()).map(({ model, feeds, expected, ...rest }) => ({
    ...rest,
    open: () => ({ model: bytesOf(model), feeds: tensorsOf(feeds), expected: tensorsOf(expected) }),
  }));
}

function elementsOf({ type, data }) {
  return type === 'float16' ? new Float16Array(data.buffer, data.byteOffset, data.length) : data;
}

/** What is wrong with `found`, if anything. */
function difference(found, wanted, { rtol, atol }) {
  const [foundKind, wantedKind] = [found, wanted].map((tensor) => `${tensor?.type}[${tensor?.dims}]`);
  if (foundKind !== wantedKind) return `is ${foundKind}, not ${wantedKind}`;
  const [elements, answers] = [found, wanted].map(elementsOf);
  const isNear = (element, answer) =>
    wanted.type.startsWith('float') &&
    Number.isFinite(answer) &&
    Math.abs(element - answer) <= atol + rtol * Math.abs(answer);
  const at = answers.findIndex((answer, at) => !Object.is(elements[at], answer) && !isNear(elements[at], answer));
  return at < 0 ? undefined : `has ${elements[at]} at ${at}, not ${answers[at]}`;
}

/** Gives `refusal` if the case threw, and otherwise `placement`, with `fault` if a result is wrong. */
export async function runCase(given, options) {
  const { name, variant } = given;
  const { model, feeds, expected } = given.open();
  let session;
  try {
    session = await ort.InferenceSession.create(model, { logSeverityLevel: 4, ...options });
    const results = await session.run(feeds);
    const faults = Object.entries(expected).flatMap(([output, wanted]) => {
      const fault = difference(results[output], wanted, given);
      return fault ? [`${output} ${fault}`] : [];
    });
    faults.push(...(session.placement ?? []).flatMap(({ reason }) => (reason?.match(OUR_FAULT) ? [reason] : [])));
    const placement = (session.placement ?? []).map(({ opType, provider }) => ({ opType, provider }));
    return { name, variant, placement, fault: faults[0] };
  } catch (error) {
    return { name, variant, refusal: String(error?.message ?? error) };
  } finally {
    await session?.release();
  }
}
