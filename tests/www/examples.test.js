// Each file of examples/, in the page that runs it.
import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { basename } from 'node:path';
import { test } from 'node:test';

import { inRoot } from '../support/index.js';
import { assertUsable, textOf, useDemo, visit } from './support.js';

const site = useDemo();

const LOGS = {
  image: /^The picture shows: balloon$/,
  embeddings: /^0\.[5-8]\d The cat naps on the couch\.\n-?0\.[01]\d Shares fell/,
  worker: /^Computed logits of shape \[4,1000\] while the page's timer fired \d+ times\n.* with an AbortError$/,
  'gpu-pipeline': /^The logits are in a gpu-buffer\nThe picture shows: traffic light$/,
  // This is the fallback. webnn.test.js runs it where there is WebNN.
  webnn: /^The picture shows: balloon\n0 of \d+ nodes ran on WebNN\nwebnn: .*no navigator\.ml/,
};

for (const name of readdirSync(inRoot('examples')).flatMap((file) =>
  file.endsWith('.js') ? basename(file, '.js') : [],
)) {
  test(`examples/${name}.js`, async (t) => {
    const withoutWebnn = (page) => page.evaluateOnNewDocument(() => delete Navigator.prototype.ml);
    // The address lacks the folder's slash.
    const page = await visit(t, site, `/examples?${name}`, withoutWebnn);
    await page.waitForSelector('#output[aria-busy=false]');
    assert.match(await textOf(page, '#output'), LOGS[name]);
    assert.match(await textOf(page, '.amount'), /^(\d+) of \1 MB$/);
    if (name === 'worker') assert.ok(page.workers().some((worker) => worker.url().endsWith('/pkg/worker.js')));
    if (name === 'image') await assertUsable(page);
  });
}
