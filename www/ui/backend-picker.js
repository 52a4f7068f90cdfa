// A choice of backends that shows what each would run on, or why it is missing.
import { findBackends, LABELS } from '../inference/backends.js';
import { make } from './dom.js';

export const backends = await findBackends();

/**
 * Fills a fieldset, and gives a function that says what is chosen. The fieldset's `change` event says when.
 * @param {HTMLFieldSetElement} fieldset
 * @param {{ type?: 'radio' | 'checkbox', unfit?: Record<string, string> }} [options]
 *   `unfit` says, by provider, why this view does not offer it.
 */
export function backendPicker(fieldset, { type = 'radio', unfit = {} } = {}) {
  const inputs = backends.map(({ label, note, provider, isEmulated }, index) => {
    const objection = provider && unfit[provider.name];
    const disabled = !provider || Boolean(objection);
    const checked = type === 'radio' ? index === 0 : !disabled && !isEmulated;
    const input = make('input', { type, name: fieldset.id, value: label, checked, disabled });
    fieldset.append(make('label', {}, input, make('b', {}, label), make('small', {}, objection ?? note)));
    return input;
  });
  return () =>
    /** @type {import('../inference/backends.js').Offered[]} */ (backends.filter((_, index) => inputs[index].checked));
}

/**
 * Where a session's nodes ran, as in "28 on WebGPU, 2 on CPU".
 * @param {import('../inference/backends.js').NodeCounts} nodes
 */
export const whereRun = (nodes) => nodes.map(([name, count]) => `${count} on ${LABELS[name] ?? name}`).join(', ');
