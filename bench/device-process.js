// device-page.js in a Node process of its own, with Dawn as its WebGPU. It answers its parent's calls.
import { installDawn } from '../scripts/setup/dawn.js';
import * as page from './device-page.js';

await installDawn();
process.on('message', async (/** @type {[string, unknown[]]} */ [name, args]) => {
  const outcome = await Reflect.get(page, name)(...args).then(
    (/** @type {unknown} */ result) => ({ result }),
    (/** @type {unknown} */ error) => ({ error: String(error) }),
  );
  process.send?.(outcome);
});
process.send?.({});
