// In the page: a decoder with a KV cache on the GPU, and the same on the CPU to judge it by.
import { counter } from '../support/device-page.js';

/** The bits of a half that is a multiple of 1/64 and smaller than 1. */
function halfBits(number) {
  const [bits] = new Uint32Array(Float32Array.of(number).buffer);
  return number === 0 ? 0 : ((bits >>> 16) & 0x8000) | (((bits & 0x7fffffff) >>> 13) - (112 << 10));
}

/** `name` is a fixture of `models.py` that takes `x`, `mask`, `pk` and `pv`, and gives `y`, `k` and `v`. */
export async function decoder({ load, numbersOf }, name) {
  const type = name.endsWith('16') ? 'float16' : 'float32';
  const gpu = await load(name, { preferredOutputLocation: { k: 'gpu-buffer', v: 'gpu-buffer' } });
  const cpu = await load(name, { executionProviders: ['wasm'] });
  const during = counter([
    [GPUDevice, 'createBuffer'],
    [GPUDevice, 'createBindGroup'],
    [GPUDevice, 'createComputePipelineAsync'],
    [GPUCommandEncoder, 'copyBufferToBuffer'],
    [GPUBuffer, 'mapAsync'],
  ]);
  let seed = 1;
  function noise(dims) {
    const next = () => (((seed = (seed * 48271) % 2147483647) % 127) - 63) / 64;
    const numbers = Array.from({ length: dims.reduce((a, b) => a * b) }, next);
    return new ort.Tensor(type, type === 'float16' ? Uint16Array.from(numbers, halfBits) : numbers, dims);
  }

  const faults = [];
  function compare(what, found, wanted, slack) {
    const [numbers, answers] = [found, wanted].map(numbersOf);
    const at = answers.findIndex((answer, at) => !(Math.abs(numbers[at] - answer) <= slack));
    if (at >= 0 || `${found.dims}` !== `${wanted.dims}`) faults.push(`${what} [${found.dims}] differs at ${at}`);
  }

  return {
    gpu,
    faults,

    /** An empty cache for sequences that each start with so much padding. */
    start(padding = [0]) {
      const empty = (...dims) => noise([padding.length, 2, ...dims]);
      const width = name.startsWith('grouped') ? 8 : 16;
      const past = { pk: name.startsWith('joined') ? empty(width, 0) : empty(0, width), pv: empty(0, width) };
      return { padding, length: 0, found: past, wanted: past };
    },

    /** The state after `count` more tokens, with the `calls` that its run made. */
    async step({ padding, length, found, wanted }, count = 1, session = gpu) {
      length += count;
      const flags = padding.flatMap((padded) => Array.from({ length }, (_, place) => Number(place >= padded)));
      const feeds = {
        x: noise([padding.length, count, 32]),
        mask: new ort.Tensor('int64', flags, [padding.length, length]),
      };
      let results;
      const calls = await during(async () => (results = await session.run({ ...feeds, ...found })));
      const answers = await cpu.run({ ...feeds, ...wanted });
      compare(`y after ${length}`, results.y, answers.y, type === 'float16' ? 2e-3 : 1e-5);
      [found, wanted] = [results, answers].map(({ k, v }) => ({ pk: k, pv: v }));
      return { padding, length, found, wanted, calls };
    },

    /** Downloads a state's caches, which leaves them where they are only if `read` does. */
    async check({ length, found, wanted }, read = (tensor) => tensor.getData()) {
      for (const key of ['pk', 'pv']) {
        compare(
          `${key} after ${length}`,
          { type, dims: found[key].dims, data: await read(found[key]) },
          wanted[key],
          0,
        );
      }
    },
  };
}
