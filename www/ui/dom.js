// Finding and making elements. Strings always become text, never markup.

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 */
export function find(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`The page has no ${type.name} with the id "${id}".`);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} [properties]
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/**
 * Figures with their captions.
 * @param {[caption: string, figure: string][]} entries
 */
export const facts = (entries) =>
  make(
    'dl',
    { className: 'facts' },
    ...entries.map(([caption, figure]) => make('div', {}, make('dt', {}, caption), make('dd', {}, figure))),
  );

/**
 * A bar chart that reads as a list.
 * @param {{ label: string, value: number, text: string }[]} rows
 * @param {number} [full] The value of a full bar.
 */
export function bars(rows, full = Math.max(...rows.map(({ value }) => value))) {
  const items = rows.map(({ label, value, text }) => {
    const item = make('li', {}, make('span', {}, label), make('data', { value: String(value) }, text));
    item.style.setProperty('--filled', `${(100 * Math.max(value, 0)) / (full || 1)}%`);
    return item;
  });
  return make('ol', { className: 'bars' }, ...items);
}
