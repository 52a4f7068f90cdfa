import { cacheUrl, generated, inRoot, useSite } from '../support/index.js';

/** The URL of the folder that `models.py` writes. */
export const models = async () => cacheUrl(await generated('webgpu-models', inRoot('tests', 'webgpu', 'models.py')));

/** Gives a function that calls `work(tools)` in a new page. */
export function usePage() {
  const site = useSite();
  return async (work) => {
    const [folder, page] = [await models(), await site.open()];
    const tools = `(await import('/tests/webgpu/page.js')).toolsFor(${JSON.stringify(folder)})`;
    return page.evaluate(`(async () => (${work})(${tools}))()`).finally(() => page.close());
  };
}
