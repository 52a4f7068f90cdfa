// A page that takes the package from another origin. Its classic script has already defined `ort`.
import { ask, check } from './check.js';
import './errand.js';

const script = document.querySelector('script').src;

globalThis.inPage = (options) => check(ort, options);
globalThis.asModule = async (options) => check(await import(new URL('index.js', script)), options);
globalThis.inWorker = (options) => ask(new Worker(`./cdn-worker.js?${new URLSearchParams({ script })}`), options);
