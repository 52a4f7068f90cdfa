// ENGINE shell.js JOB: runs operator cases in Node or in JavaScriptCore's shell, and prints the outcomes.
import { runCases } from './page.js';

const isNode = typeof process === 'object';
if (!isNode) await import('./web-shims.js');
const files = globalThis.process?.getBuiltinModule('node:fs');
const read = isNode ? (path) => new Uint8Array(files.readFileSync(path)) : (path) => globalThis.read(path, 'binary');
const [print, mark] = isNode
  ? [console.log, (line) => files.writeSync(2, `${line}\n`)]
  : [globalThis.print, globalThis.printErr];

globalThis.fetch = async (path) => ({
  ok: true,
  arrayBuffer: async () => read(path).buffer,
  json: async () => JSON.parse(isNode ? files.readFileSync(path, 'utf8') : globalThis.read(path)),
});

const { pkg, batches } = JSON.parse(isNode ? process.argv[2] : globalThis.arguments[0]);
globalThis.ort = await import(`${pkg}/index.js`);
Object.assign(ort.env.wasm, { simd: 'relaxed', numThreads: 1, wasmBinary: read(`${pkg}/weft-relaxed.wasm`) });

const outcomes = [];
for (const { folder, variant, ...options } of batches) {
  mark(`BATCH ${variant}`);
  outcomes.push(...(await runCases(folder, [variant], options)));
}
print(JSON.stringify(outcomes));
