// Generation, with a new sequence length for every token: beside llama.cpp, and as an app does it, through
// @huggingface/transformers.
import { ISOLATION } from '../scripts/lib/server.js';
import { startSite } from '../scripts/lib/site.js';
import { buildClientApp, callApp, languageModel, PEER_FILES, speechModel } from '../tests/clients/driver.js';
import { besideLlama } from './llama/index.js';
import { figure, printTable, times } from './tables.js';

const TOKENS = 128;
const QUESTION = 'Explain how cloth is woven on a loom.';
/** The entry that transformers.js imports has no GatherBlockQuantized for the CPU. */
const PEER_ALIAS = { 'onnxruntime-web/webgpu': 'onnxruntime-web/wasm' };

/** @param {import('./harness.js').Bench} bench */
export async function generation(bench) {
  await besideLlama(bench);
  await throughTransformers(bench);
}

/** @param {import('./harness.js').Bench} bench */
async function throughTransformers({ browser, threads: numThreads }) {
  const jobs = [
    { model: 'four-bit SmolLM2-135M', method: 'generate', args: [await languageModel(), QUESTION, TOKENS] },
    { model: "Whisper tiny's int8 decoder", method: 'decodeSpeech', args: [await speechModel(), TOKENS] },
  ];
  const site = await startSite({ browser, mounts: { '/app': await buildClientApp(PEER_ALIAS) }, headers: ISOLATION });
  try {
    for (const { model, method, args } of jobs) {
      const ours = await callApp(site, '/app/vite/', { numThreads }, method, args);
      const peer = await callApp(site, '/app/on-peer/', { numThreads, wasmPaths: PEER_FILES }, method, args);
      const rows = Object.entries({ Weft: ours.result, Peer: peer.result }).map(([name, result]) => ({
        Runtime: name,
        'First token ms': figure(result.firstTokenMs),
        'Tokens a second': figure(result.tokensPerSecond),
        'Speed-up': times(result.tokensPerSecond / peer.result.tokensPerSecond),
        Begins: `${result.text.replace(/\s+/g, ' ').slice(0, 48)}…`,
      }));
      printTable(`Generating ${TOKENS} tokens with ${model}`, rows);
    }
  } finally {
    await site.close();
  }
}
