// Chooses the parts of the benchmark to run, and prints their results as Markdown.
import { readFileSync } from 'node:fs';
import { cpus } from 'node:os';

import { inRoot } from '../scripts/lib/paths.js';
import { say } from '../scripts/lib/process.js';
import { MODELS } from '../tests/models/catalog.js';
import { COSTS } from './costs.js';
import { generation } from './generation.js';
import { startBench } from './harness.js';
import { benchModels } from './models.js';
import { primitives } from './primitives.js';
import { scaling } from './scaling.js';

const PARTS = { ...COSTS, primitives, scaling, generation };

/**
 * @param {string[]} filters Parts of names; `models` stands for every model, and none for everything.
 * @param {Parameters<typeof startBench>[0]} options
 */
export async function runBench(filters, options) {
  const names = ['models', ...Object.keys(MODELS), ...Object.keys(PARTS)];
  const unknown = filters.find((filter) => !names.some((name) => name.includes(filter)));
  if (unknown) throw new Error(`"${unknown}" matches none of: ${names.join(', ')}.`);
  /** @param {string} name */
  const chosen = (name) => filters.length === 0 || filters.some((filter) => name.includes(filter));

  const bench = await startBench(options);
  try {
    const peer = JSON.parse(readFileSync(inRoot('node_modules', 'onnxruntime-web', 'package.json'), 'utf8'));
    const browser = await bench.site.browser.version();
    console.log(`Weft beside onnxruntime-web ${peer.version} (the peer), with ${options.threads} thread(s).`);
    console.log(`${browser}, ${cpus()[0].model}, ${cpus().length} cores.\n`);

    const models = Object.keys(MODELS).filter((name) => filters.includes('models') || chosen(name));
    if (models.length) await benchModels(bench, models);
    for (const [name, measure] of Object.entries(PARTS).filter(([name]) => chosen(name))) {
      say(`Measuring: ${name}`);
      await measure(bench);
    }
  } finally {
    await bench.site.close();
  }
}
