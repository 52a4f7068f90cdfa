// Every link within the manual leads somewhere.
import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { test } from 'node:test';

import { inRoot } from '../support/index.js';
import { FENCE, PAGES } from './pages.js';

const anchorsOf = (text) =>
  [...text.matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );

for (const { path, text } of PAGES) {
  test(`the links of ${path}`, () => {
    const prose = text.replace(FENCE, '').replace(/`.*?`/g, '');
    const broken = [...prose.matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)].filter(([, file, anchor]) => {
      const target = file ? join(dirname(path), file) : path;
      const page = PAGES.find((other) => other.path === target);
      return !existsSync(inRoot(target)) || (anchor && !anchorsOf(page?.text ?? '').includes(anchor));
    });
    assert.deepEqual(
      broken.map(([link]) => link),
      [],
    );
  });
}

test('the README leads to every page', () => {
  const [readme, ...others] = PAGES;
  assert.deepEqual(
    others.filter(({ path }) => !readme.text.includes(`(${path})`)).map(({ path }) => path),
    [],
  );
});
