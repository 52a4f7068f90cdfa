// In the page: what the tests of WebNN sessions use. The browser's own WebNN does all the work; this only looks on.
/* global ML, MLContext, MLGraph, MLGraphBuilder, MLTensor */
import { counter, sessionTools, watch } from '../support/device-page.js';

export function toolsFor(folder) {
  const during = counter([
    [MLGraphBuilder, 'build'],
    [MLContext, 'createTensor'],
    [MLContext, 'writeTensor'],
    [MLContext, 'dispatch'],
    [MLContext, 'readTensor'],
  ]);
  const [requests, contexts, alive] = [[], [], new Set()];
  const keep = (_, making) => making.then((made) => alive.add(made)).catch(() => undefined);
  watch(ML, 'createContext', (_, making, request) => {
    requests.push(request);
    making.then((context) => contexts.push(context)).catch(() => undefined);
  });
  watch(ML, 'createContext', keep);
  watch(MLContext, 'createTensor', keep);
  watch(MLContext, 'createConstantTensor', keep);
  watch(MLGraphBuilder, 'build', keep);
  for (const owner of [MLContext, MLGraph, MLTensor]) watch(owner, 'destroy', (resource) => alive.delete(resource));

  return {
    ...sessionTools(folder, 'webnn'),
    during,
    requests,
    contexts,

    /** How many contexts, graphs and tensors have been made and not destroyed. */
    census: () => [MLContext, MLGraph, MLTensor].map((kind) => [...alive].filter((one) => one instanceof kind).length),

    /** A caller's tensor. `claims` replaces what `fromMLTensor` is told about it. */
    async onContext(context, data, dataType = 'float32', claims = {}) {
      const dims = [data.length];
      const descriptor = { dataType: dataType === 'bool' ? 'uint8' : dataType, shape: dims };
      const tensor = await context.createTensor({ ...descriptor, readable: true, writable: true });
      context.writeTensor(tensor, data);
      const download = async () => new data.constructor(await context.readTensor(tensor));
      return ort.Tensor.fromMLTensor(tensor, { dataType, dims, download, ...claims });
    },
  };
}
