// How the demo judges figures and outputs.
import assert from 'node:assert/strict';
import { test } from 'node:test';

import { compareOutputs, digest, outputsOf } from '../../www/inference/outputs.js';
import { lead, outputsVerdict, tokensVerdict } from '../../www/views/verdicts.js';

const output = (data, name = 'y') => ({ name, type: 'float32', dims: [data.length], data });
const verdict = (ours, theirs) => outputsVerdict(compareOutputs([output(ours)], [output(theirs)])).title;

test('outputs are identical, agree, are close or disagree', () => {
  assert.match(verdict([1, NaN, Infinity, 0, 5n, 'a'], [1, NaN, Infinity, -0, 5n, 'a']), /identical/);
  assert.match(verdict([1, 2], [1, 2.0001]), /outputs agree/);
  assert.match(verdict([1, 2], [1, 2.1]), /are close/);
  for (const theirs of [[2], [NaN], [Infinity], ['a'], [1, 1], [0]]) assert.match(verdict([1], theirs), /disagree/);
});

test('a large output does not hide a small one that is wrong', () => {
  const large = output([1e6], 'large');
  const { name, largest } = compareOutputs([large, output([1])], [large, output([2])]);
  assert.deepEqual([name, largest], ['y', 0.5]);
});

test('a lead is claimed only beyond the noise', () => {
  const figure = (value, spread = 0) => ({ value, low: value - spread, high: value + spread });
  const words = ['faster', 'slower'];
  assert.equal(lead(figure(10, 1), figure(13, 1), words), 'Weft is 1.3× faster');
  assert.equal(lead(figure(13, 1), figure(10, 1), words), 'Weft is 1.3× slower');
  assert.equal(lead(figure(10, 2), figure(13, 2), words), 'Too close to call');
  assert.equal(lead(figure(0), figure(1), words), 'Too close to call');
  assert.equal(lead(figure(10), figure(10.5), words), 'About level');
});

test('replies are compared token by token', () => {
  assert.equal(tokensVerdict([1, 2], [1, 2]).title, 'Both wrote the same 2 tokens.');
  assert.equal(tokensVerdict([1, 2, 3], [1, 4, 3]).title, 'The replies part after 1 of 3 tokens.');
  assert.equal(tokensVerdict([1], [2]).agrees, false);
});

test('half-precision bits are read as their values', () => {
  const data = Uint16Array.of(0x3c00, 0xc100, 0x0001, 0x7c00, 0x7e00);
  const { first, range, nans, infinities } = digest(outputsOf({ y: { type: 'float16', dims: [5], data } })[0]);
  assert.deepEqual([first, range, nans, infinities], [[1, -2.5, 2 ** -24, Infinity, NaN], [-2.5, 1], 1, 1]);
});
