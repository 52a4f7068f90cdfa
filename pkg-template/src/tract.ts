// The entry `weft-onnx/tract`. Importing it registers the execution provider `tract`; its wasm is fetched on first use.
import makeGlue from '../generated/tract-factory.js';
import type { Session } from '../generated/tract.js';
import { compileFirst, placesOf } from './startup/bundlers.js';
import { messageOf } from './support/checks.js';
import { bytesOf, fromBytes } from './tensor/elements.js';
import { eachExternalFile } from './loading/external-data.js';
import { readFile } from './loading/files.js';
import { env, type InferenceSession, type InferenceSessionHandler, registerBackend, Tensor } from './index.js';

/** A tensor as it crosses into tract and back. */
interface Value {
  type: Tensor.Type;
  dims: readonly number[];
  data: Uint8Array | string[];
}

/** Below the main engine's, so that tract gets the models which that one declines. */
const PRIORITY = 0;

let compiled: WebAssembly.Module;

/** Not an arrow function, in which the tracers of serverless hosts would overlook the file. */
function wasmUrl(): URL {
  return new URL('./weft-tract.wasm', import.meta.url);
}

async function toValue(tensor: Tensor): Promise<Value> {
  const data = await tensor.getData();
  return { type: tensor.type, dims: tensor.dims, data: Array.isArray(data) ? data : bytesOf(data) };
}

const toTensor = ({ type, dims, data }: Value): Tensor =>
  new Tensor(type, type === 'string' ? data : fromBytes(type, data as Uint8Array), dims);

/** tract reports some faults by panicking, which leaves its instance in doubt. */
function guard(): <T>(work: () => T) => T {
  let failure: Error | undefined;
  return (work) => {
    if (failure) throw failure;
    try {
      return work();
    } catch (cause) {
      if (!(cause instanceof WebAssembly.RuntimeError || cause instanceof RangeError)) throw cause;
      throw (failure = new Error(`tract failed, and this session cannot go on: ${messageOf(cause)}`, { cause }));
    }
  };
}

function handlerOf(session: Session | undefined, call: ReturnType<typeof guard>): InferenceSessionHandler {
  const [inputMetadata, outputMetadata, nodes] = session!.describe() as [
    InferenceSession.ValueMetadata[],
    InferenceSession.ValueMetadata[],
    InferenceSessionHandler['nodes'],
  ];
  const [inputNames, outputNames] = [inputMetadata, outputMetadata].map((ports) => ports.map(({ name }) => name));
  return {
    inputNames,
    outputNames,
    inputMetadata,
    outputMetadata,
    nodes,
    async run(feeds) {
      const values = await Promise.all(inputNames.map((name) => toValue(feeds[name])));
      const results: Value[] = call(() => session!.run(values));
      return Object.fromEntries(outputNames.map((name, index) => [name, toTensor(results[index])]));
    },
    startProfiling() {},
    endProfiling() {},
    async dispose() {
      // The instance goes with its last reference, and its whole memory with it.
      session = undefined;
    },
  };
}

async function open(model: string | Uint8Array, options: InferenceSession.SessionOptions = {}) {
  const { signal, onProgress, externalData, freeDimensionOverrides } = options;
  const [glue, call] = [makeGlue(), guard()];
  const [bytes] = await Promise.all([
    readFile(model, { signal, onProgress }),
    glue.default({ module_or_path: compiled }),
  ]);
  const file = call(() => new glue.ModelFile(bytes));
  const address = typeof model === 'string' ? model : undefined;
  const files = new Map<string, Uint8Array>();
  await eachExternalFile(file.externalFiles(), externalData, address, signal, async (location, source) =>
    files.set(location, await readFile(source, { signal })),
  );
  return handlerOf(
    call(() => file.load(files, freeDimensionOverrides ?? {})),
    call,
  );
}

registerBackend(
  'tract',
  {
    async init() {
      const name = 'weft-tract.wasm';
      const places = placesOf(name, wasmUrl);
      // Last, since a folder that was set for the main engine need not hold this file.
      if (typeof env.wasm.wasmPaths === 'string') places.push(env.wasm.wasmPaths + name);
      compiled = await compileFirst(name, places);
    },
    createInferenceSessionHandler: open,
  },
  PRIORITY,
);
