// device-page.js and gpu/subject.js in a Node process of its own, with Dawn as its WebGPU. It answers its parent's calls.
import { installDawn } from '../scripts/setup/dawn.js';
import * as page from './device-page.js';
import * as generated from './gpu/subject.js';

await installDawn(process.argv[2]);
// The peer's memory is always shared, and this binding takes no view of that.
const { writeBuffer } = GPUQueue.prototype;
/** @type {(this: GPUQueue, buffer: GPUBuffer, offset: number, data: any, ...range: number[]) => undefined} */
GPUQueue.prototype.writeBuffer = function (buffer, offset, data, ...range) {
  if (data instanceof SharedArrayBuffer) data = new Uint8Array(data);
  const [start = 0, length = data.length - start] = range;
  if (!(data.buffer instanceof SharedArrayBuffer)) return writeBuffer.call(this, buffer, offset, data, ...range);
  return writeBuffer.call(this, buffer, offset, data.slice(start, start + length));
};
// In a loop, this Dawn zeroes a variable with no initialiser only the first time round, and the peer relies on that zero.
const { createShaderModule } = GPUDevice.prototype;
/** @type {(this: GPUDevice, descriptor: GPUShaderModuleDescriptor) => GPUShaderModule} */
GPUDevice.prototype.createShaderModule = function ({ code, label }) {
  const spelled = code.replace(/\bvar (?<name>\w+) ?: ?(?<type>[^;=]+);/g, 'var $<name> = $<type>();');
  return createShaderModule.call(this, { code: spelled, ...(label && { label }) });
};
process.on('message', async (/** @type {[string, unknown[]]} */ [name, args]) => {
  const outcome = await Reflect.get(
    { ...page, ...generated },
    name,
  )(...args).then(
    (/** @type {unknown} */ result) => ({ result }),
    (/** @type {unknown} */ error) => ({ error: String(error) }),
  );
  process.send?.(outcome);
});
process.send?.({});
