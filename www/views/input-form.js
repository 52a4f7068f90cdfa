// The fields in which a visitor sets a model's free dimensions and the values of its inputs.
import { make } from '../ui/dom.js';

/**
 * A first guess: one sample, and a colour picture if there are four axes.
 * @type {(axis: number, rank: number) => number}
 */
const usualSize = (axis, rank) => (axis === 0 ? 1 : rank === 4 ? [3, 224, 224][axis - 1] : 64);

/** @type {(name: string, field: HTMLInputElement) => HTMLElement} */
const labelled = (name, field) => make('label', {}, make('span', {}, name), field);

/** @type {(legend: string, fields: [string, HTMLInputElement][]) => HTMLElement[]} */
const group = (legend, fields) =>
  fields.length === 0
    ? []
    : [
        make(
          'fieldset',
          { className: 'fields' },
          make('legend', {}, legend),
          ...fields.map((entry) => labelled(...entry)),
        ),
      ];

/** @param {import('../inference/inspector.js').Description['inputs']} metadata */
export function inputForm(metadata) {
  /** @type {Map<string, HTMLInputElement>} Axes of one name share a field. */
  const sizes = new Map();
  const tensors = metadata.flatMap((input) => (input.isTensor ? [input] : []));
  const inputs = tensors.map(({ name, type, shape }) => {
    const axes = shape.map((size, axis) => {
      if (typeof size === 'number') return size;
      const key = size || `${name}, axis ${axis}`;
      const value = String(usualSize(axis, shape.length));
      const field = sizes.get(key) ?? make('input', { type: 'number', min: '0', required: true, value });
      sizes.set(key, field);
      return field;
    });
    // One is a valid mask, token and length, where a random integer might be out of range.
    const settings = type.startsWith('float') ? { step: 'any' } : { value: '1' };
    return { name, type, axes, fill: make('input', { type: 'number', placeholder: 'random', ...settings }) };
  });

  return {
    elements: [
      ...group('Free dimensions', [...sizes]),
      ...group(
        'Fill each input with',
        inputs.map(({ name, fill }) => [name, fill]),
      ),
    ],
    /** @returns {import('../inference/feeds.js').Input[]} */
    read() {
      const other = metadata.find(({ isTensor }) => !isTensor);
      if (other) throw new Error(`The input "${other.name}" is not a tensor, so it cannot be fed.`);
      const wrong = [...sizes].find(([, field]) => !field.validity.valid);
      if (wrong) throw new Error(`The dimension "${wrong[0]}" must be a whole number, 0 or more.`);
      return inputs.map(({ name, type, axes, fill }) => ({
        name,
        type,
        dims: axes.map((axis) => (typeof axis === 'number' ? axis : axis.valueAsNumber)),
        fill: fill.value === '' ? undefined : fill.valueAsNumber,
      }));
    },
  };
}
