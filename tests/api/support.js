// What the API's suites share. Most run under Node; those that need a browser get `page.js` as the global `helpers`.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';

import { generated, inRoot, PACKAGE, useSite } from '../support/index.js';

export const FIXTURES = await generated('api', inRoot('tests', 'api', 'fixtures.py'));

export const pathOf = (model) => join(FIXTURES, `${model}.onnx`);
export const bytesOf = (model) => new Uint8Array(readFileSync(pathOf(model)));

let copies = 0;
/** A copy of the package with an `env`, a registry and a wasm of its own. */
export const freshPackage = () => import(`${pathToFileURL(join(PACKAGE, 'index.js'))}?${copies++}`);

export const ort = await freshPackage();
export const load = (model, options) => ort.InferenceSession.create(pathOf(model), options);

/** Feeds for `affine`, whose `sum` is then `[2, 0, 6]`. */
export const row = (values = [1, 2, 3]) => ({ x: new ort.Tensor('float32', values, [1, 3]) });
/** Feeds for `count`. By default it never ends. */
export const turns = (count = 2 ** 50) => ({ turns: new ort.Tensor('int64', [count], []) });

/** Collects what is written to the console for the rest of a test, as `method: text`. */
export function watchConsole(t) {
  const lines = [];
  for (const method of ['log', 'info', 'warn', 'error']) {
    t.mock.method(console, method, (text) => lines.push(`${method}: ${text}`));
  }
  return lines;
}

/** Gives a function that runs its first argument in a new page, which serves the fixtures under `/fixtures`. */
export function usePages(options = {}) {
  const site = useSite({ ...options, mounts: { '/fixtures': FIXTURES, ...options.mounts } });
  async function inPage(work, ...args) {
    const page = await site.open();
    try {
      await page.evaluate(async () => void Object.assign(globalThis, { helpers: await import('/tests/api/page.js') }));
      return await page.evaluate(work, ...args);
    } finally {
      await page.close();
    }
  }
  return Object.assign(inPage, { site });
}
