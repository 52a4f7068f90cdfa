// A choice of backends that shows what each would run on, or why it is missing.
import { findBackends, LABELS } from '../inference/backends.js';
import { make } from './dom.js';

const backends = await findBackends();

/**
 * Fills a fieldset, and gives a function that says what is chosen. The fieldset's `change` event says when.
 * @param {HTMLFieldSetElement} fieldset
 * @param {'radio' | 'checkbox'} [type]
 */
export function backendPicker(fieldset, type = 'radio') {
  const inputs = backends.map(({ label, note, provider, isEmulated }, index) => {
    const checked = type === 'radio' ? index === 0 : Boolean(provider) && !isEmulated;
    const input = make('input', { type, name: fieldset.id, value: label, checked, disabled: !provider });
    fieldset.append(make('label', {}, input, make('b', {}, label), make('small', {}, note)));
    return input;
  });
  return () =>
    /** @type {import('../inference/backends.js').Offered[]} */ (backends.filter((_, index) => inputs[index].checked));
}

/**
 * Where a session's nodes ran, as in "28 on WebGPU, 2 on CPU".
 * @param {import('weft-onnx').WeftSession['placement']} placement
 */
export function whereRun(placement) {
  const counts = Object.keys(LABELS).map((name) => [
    placement.filter(({ provider }) => provider === name).length,
    LABELS[name],
  ]);
  return counts.flatMap(([count, label]) => (count ? `${count} on ${label}` : [])).join(', ');
}
