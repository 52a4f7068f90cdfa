// A failure in a visitor's words. Weft's messages are for programmers, and a browser's hardly name a cause at all.
import { messageOf } from './format.js';

/** How Chromium, Firefox and Safari say that a request or an import got no answer. */
const NO_ANSWER =
  /Failed to fetch|NetworkError|network error|Load failed|dynamically imported module|module script failed/i;

/** @type {(status: number, file: string) => string} */
function refusal(status, file) {
  if (status === 404) return `The server does not have ${file} (status 404).`;
  if (status === 401 || status === 403) return `The server keeps ${file} private (status ${status}).`;
  return `The server could not send ${file} (status ${status}). Try again in a while.`;
}

/** @param {string} message */
function downloadFault(message) {
  const address = /Could not load "([^"]+)"/.exec(message)?.[1];
  const url = address && URL.canParse(address) ? new URL(address) : undefined;
  const file = url ? `"${url.pathname.split('/').pop() || url.host}"` : "a part of this page's code";
  const unmade = /The server could not make it\. (?:Error: )?(.*)/s.exec(message);
  if (unmade) return `The server could not make ${file}. ${unmade[1]}`;
  const status = address && /: status (\d+)/.exec(message)?.[1];
  if (status) return refusal(Number(status), file);

  const isCut = message.includes('was cut');
  if (!isCut && !NO_ANSWER.test(message)) return undefined;
  if (navigator.onLine === false)
    return `You are offline, and ${file} is not on this device yet. Reconnect, and try again.`;
  if (isCut) return `The download of ${file} was cut off. Check your connection, and try again.`;
  if (url && url.origin !== location.origin) {
    return `${url.host} did not answer, or does not let other sites read ${file}. Download it, and drop it here.`;
  }
  return `This site did not answer when asked for ${file}. Check your connection, and try again.`;
}

/**
 * What is not recognised is given as it is.
 * @param {unknown} error
 */
export function explain(error) {
  const message = messageOf(error);
  const fault = downloadFault(message);
  if (fault) return fault;
  if (/(device|context)\b[^.]*\b(was|is) lost/i.test(message)) {
    return 'The browser took the device away, as it does when a GPU resets or sleeps. Try again, or choose the CPU.';
  }
  if (/GPU is out of memory/.test(message)) return 'The GPU has too little free memory for this. Choose the CPU.';
  if (/out of memory(?! or hit)|allocation failed|bad_alloc/i.test(message)) {
    return 'The browser has too little memory for this. Try a smaller model or input, or close other tabs.';
  }
  if (/requested file could not be (read|found)/i.test(message)) {
    return 'The file has changed or moved since you chose it. Choose it again.';
  }
  return message;
}
