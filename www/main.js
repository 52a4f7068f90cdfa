// Shows the view that the address names. A view's code, and so its model, loads when it is first shown.
import { download, forgetDownloads } from './inference/download.js';
import { siteUrl } from './inference/site.js';
import { find } from './ui/dom.js';
import { explain } from './ui/explain.js';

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
    await import(`./views/${current}.js`);
  } catch (error) {
    // A page remembers an import that failed.
    failure.textContent = `${explain(error)} This view needs a reload.`;
  }
}

for (const listing of /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll('pre[data-source]'))) {
  listing.parentElement?.addEventListener('toggle', async () => {
    const reading = download(siteUrl(listing.dataset.source ?? ''), {}).then((file) => file.text());
    listing.textContent = await reading.catch(explain);
  });
}

find('forget', HTMLButtonElement).onclick = async () => {
  const outcome = forgetDownloads().then(() => 'Removed.');
  find('forgotten', HTMLElement).textContent = await outcome.catch(explain);
};

addEventListener('hashchange', showView);
void showView();
