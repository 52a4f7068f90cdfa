// Adapts a backend from `registerBackend`, which speaks in names, to the sessions' own interface.
import { show } from '../support/checks.js';
import type { Handler, Provider } from './registry.js';
import type { Run } from '../session/run.js';
import { isDeviceLocation, TensorRecord } from '../tensor/tensor.js';
import type { Backend, InferenceSessionHandler } from '../types/backend.js';
import type { InferenceSession } from '../types/session.js';
import type { Tensor } from '../types/tensor.js';

const asOurs = (tensor: Tensor): Tensor =>
  tensor instanceof TensorRecord || isDeviceLocation(tensor.location)
    ? tensor
    : new TensorRecord(tensor.type, tensor.data, tensor.dims);

const metadataOf = (names: readonly string[], metadata: readonly InferenceSession.ValueMetadata[] | undefined) =>
  names.map((name, index): InferenceSession.ValueMetadata => metadata?.[index] ?? { name, isTensor: false });

function adapt(handler: InferenceSessionHandler, name: string): Handler {
  const { inputNames, outputNames } = handler;
  return {
    inputs: metadataOf(inputNames, handler.inputMetadata),
    outputs: metadataOf(outputNames, handler.outputMetadata),
    nodes: (handler.nodes ?? []).map((node) => ({ provider: name, ...node })),
    hasDevices: false,
    // A backend has no way to tell these.
    metadata: {
      producerName: '',
      producerVersion: '',
      graphName: '',
      domain: '',
      description: '',
      version: 0,
      customMetadata: {},
    },
    memoryUsage: async () => ({ wasm: 0, device: 0 }),

    async run({ feeds, fetches, targets, options }: Run) {
      const names = Array.from(fetches, (index) => outputNames[index]);
      const results = await handler.run(
        Object.fromEntries(inputNames.map((name, index) => [name, asOurs(feeds[index])])),
        Object.fromEntries(names.map((name, index) => [name, targets?.[index] ?? null])),
        options ?? {},
      );
      return names.map((name) => {
        if (!results?.[name]) throw new Error(`The backend gave no result for the output ${show(name)}.`);
        return asOurs(results[name]);
      });
    },

    startProfiling: () => handler.startProfiling?.(),
    endProfiling() {
      const events: unknown = handler.endProfiling?.();
      return Array.isArray(events) ? events : [];
    },
    release: () => handler.dispose?.(),
  };
}

const providers = new WeakMap<Backend, Provider>();

/** The same backend gives the same provider, under however many names. */
export function registeredProvider(backend: Backend): Provider {
  const starts = new Map<string, Promise<void>>();
  const provider = providers.get(backend) ?? {
    start(name) {
      if (!starts.has(name)) {
        const starting = (async () => backend.init(name))();
        starts.set(name, starting);
        starting.catch(() => starts.delete(name));
      }
      return starts.get(name)!.then(() => name);
    },
    open: async (model, options, _log, name: string) =>
      adapt(await backend.createInferenceSessionHandler(await model.addressOrBytes(), options), name),
  };
  providers.set(backend, provider);
  return provider;
}
