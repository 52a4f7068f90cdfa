// A classic worker, in which no `document.currentScript` tells a script where it came from.
importScripts(new URLSearchParams(location.search).get('script'));

addEventListener('message', async (event) => (await import('./check.js')).answer(ort, event));
