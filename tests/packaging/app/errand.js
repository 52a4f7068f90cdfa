// For a browser that nothing drives: does what the page's URL asks, reports, and goes where the answer says.
const errand = new URLSearchParams(location.search).get('errand');

addEventListener('load', async () => {
  if (!errand) return;
  const { way, options, reportTo } = JSON.parse(errand);
  const outcome = await globalThis[way](options).catch((error) => ({ error: String(error) }));
  location.replace(await (await fetch(reportTo, { method: 'POST', body: JSON.stringify(outcome) })).text());
});
