// The project's Markdown pages, and the code samples in them.
import { readdirSync, readFileSync } from 'node:fs';

import { inRoot } from '../support/index.js';

const docs = readdirSync(inRoot('docs')).filter((file) => file.endsWith('.md'));

export const PAGES = ['README.md', 'CONTRIBUTING.md', ...docs.map((file) => `docs/${file}`)].map((path) => ({
  path,
  text: readFileSync(inRoot(path), 'utf8'),
}));

export const FENCE = /^( *)```(\w*)\n(.*?)^\1```/gms;

export const SAMPLES = PAGES.flatMap(({ path, text }) =>
  [...text.matchAll(FENCE)].map(({ 2: language, 3: code, index }) => {
    return { path, language, code, name: `${path}:${text.slice(0, index).split('\n').length}` };
  }),
);
