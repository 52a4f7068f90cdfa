// A result as text that a visitor can copy into a bug report, with the browser and the devices that gave it.
import { backends } from './backend-picker.js';
import { make } from './dom.js';
import { counted } from './format.js';

const environment = () => [
  `Browser: ${navigator.userAgent}`,
  `Processor: ${counted(navigator.hardwareConcurrency, 'logical core')}`,
  ...backends.map(({ label, note }) => `${label}: ${note}`),
];

/**
 * @param {string} noun What the button copies.
 * @param {string[]} lines
 */
export function reportBox(noun, lines) {
  const text = [...lines, '', ...environment()].join('\n');
  const outcome = make('span', { className: 'hint', role: 'status' });
  const listing = make('pre', { tabIndex: 0 }, text);
  const details = make('details', {}, make('summary', {}, 'What is copied'), listing);
  async function onclick() {
    try {
      await navigator.clipboard.writeText(text);
      outcome.textContent = 'Copied.';
    } catch {
      details.open = true;
      getSelection()?.selectAllChildren(listing);
      outcome.textContent = 'The browser refused the clipboard. Copy the text below.';
    }
  }
  const button = make('button', { type: 'button', onclick }, `Copy the ${noun}`);
  return make('div', { className: 'report' }, make('div', { className: 'buttons' }, button, outcome), details);
}
