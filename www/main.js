// Shows the view that the address names. A view's code, and so its model, loads when it is first shown.
import { download } from './inference/download.js';
import { find } from './ui/dom.js';
import { messageOf } from './ui/format.js';

const links = [...document.querySelectorAll('nav a')];
const names = links.map((link) => link.getAttribute('href')?.slice(1) ?? '');
const failure = find('failure', HTMLElement);

async function showView() {
  const current = names.find((name) => location.hash === `#${name}`) ?? names[0];
  for (const [index, name] of names.entries()) {
    find(`${name}-view`, HTMLElement).hidden = name !== current;
    links[index].ariaCurrent = name === current ? 'page' : null;
    if (name === current) document.title = `${links[index].textContent} · Weft`;
  }
  try {
    failure.textContent = '';
    // Imported here, so that a failure to load the package is shown in the page too.
    const { env } = await import('weft-onnx');
    // The CPU engine runs in a worker, which keeps the page smooth however long a node takes.
    env.wasm.proxy = true;
    await import(`./views/${current}.js`);
  } catch (error) {
    failure.textContent = `The page's code did not load: ${messageOf(error)}. Reload to try again.`;
  }
}

for (const listing of /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll('pre[data-source]'))) {
  listing.parentElement?.addEventListener('toggle', async () => {
    const reading = download(listing.dataset.source ?? '', {}).then((file) => file.text());
    listing.textContent = await reading.catch(messageOf);
  });
}

addEventListener('hashchange', showView);
void showView();
