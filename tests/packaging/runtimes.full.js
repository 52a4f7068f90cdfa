// Bun and Deno have workers, so they honour `proxy`. A program must end by itself, and not before its result.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { promisify } from 'node:util';

import { npmProgram } from '../support/installs.js';
import { createPackagingApp, RESULT } from './fixture.js';

const { folder } = await createPackagingApp();

// The session that is never released must not hold the process either.
writeFileSync(
  join(folder, 'program.js'),
  `import * as ort from 'weft-onnx';
   import { countThreads, runModel } from './check.js';

   const model = 'models/model.onnx';
   Object.assign(ort.env.wasm, { proxy: process.argv[2] === 'true', numThreads: 2 });
   console.warn = console.log;
   ort.InferenceSession.create(model).then(async () => {
     console.log(JSON.stringify([await runModel(ort, model), await countThreads(ort, model)]));
   });`,
);

for (const [specifier, name, ...flags] of [
  ['bun@1.5.0', 'bun'],
  ['deno@2.9.6', 'deno', '--allow-read', '--allow-sys', '--allow-env'],
]) {
  for (const proxy of [false, true]) {
    test(`${name}${proxy ? ', with proxy' : ''}`, async () => {
      const [program, args] = [await npmProgram(specifier, name), ['run', ...flags, 'program.js', `${proxy}`]];
      const { stdout } = await promisify(execFile)(program, args, { cwd: folder, timeout: 120_000 });
      assert.equal(stdout.trim(), JSON.stringify([RESULT, 2]));
    });
  }
}
