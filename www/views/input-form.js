// The fields in which a visitor sets a model's free dimensions and the values of its inputs.
import { inputsFor } from '../inference/guesses.js';
import { make } from '../ui/dom.js';

/** @typedef {Map<string, HTMLInputElement>} Fields */

/** @type {<A, B>(map: Map<string, A>, change: (value: A, key: string) => B) => Map<string, B>} */
const mapValues = (map, change) => new Map([...map].map(([key, value]) => [key, change(value, key)]));

/** @type {(legend: string, fields: Fields) => HTMLElement[]} */
function group(legend, fields) {
  const labels = [...fields].map(([name, field]) => make('label', {}, make('span', {}, name), field));
  return labels.length ? [make('fieldset', { className: 'fields' }, make('legend', {}, legend), ...labels)] : [];
}

/** @type {(field: HTMLInputElement, name: string) => number} */
function readSize(field, name) {
  if (!field.validity.valid) throw new Error(`The dimension "${name}" must be a whole number, 0 or more.`);
  return field.valueAsNumber;
}

/** @type {(field: HTMLInputElement, name: string) => number[]} */
function readShape({ value }, name) {
  const sizes = value.split(/[\s,x×[\]]+/).filter(Boolean);
  if (sizes.every((size) => /^\d+$/.test(size))) return sizes.map(Number);
  throw new Error(`The shape of "${name}" must be whole numbers, such as 1, 3, 224, 224, or empty for a scalar.`);
}

/** @type {(field: HTMLInputElement, name: string) => number | undefined} */
function readFill({ validity, value, valueAsNumber }, name) {
  if (validity.badInput) throw new Error(`The value of "${name}" must be a number, or empty for random ones.`);
  return value === '' ? undefined : valueAsNumber;
}

/** @param {import('../inference/inspector.js').Description} description */
export function inputForm({ inputs, ports, settings }) {
  const sizes = mapValues(settings.sizes, (size) =>
    make('input', { type: 'number', min: '0', required: true, value: String(size) }),
  );
  const shapes = mapValues(settings.shapes, (dims) => make('input', { placeholder: 'scalar', value: dims.join(', ') }));
  const fills = mapValues(settings.fills, (fill) =>
    make('input', { type: 'number', step: 'any', placeholder: 'random', value: String(fill ?? '') }),
  );
  return {
    elements: [
      ...group('Free dimensions', sizes),
      ...group('Shapes that the model leaves open', shapes),
      ...group('Fill each input with', fills),
    ],
    read() {
      const other = inputs.find(({ isTensor }) => !isTensor);
      if (other) throw new Error(`The input "${other.name}" is not a tensor, so it cannot be fed.`);
      return inputsFor(ports, {
        sizes: mapValues(sizes, readSize),
        shapes: mapValues(shapes, readShape),
        fills: mapValues(fills, readFill),
      });
    },
  };
}
