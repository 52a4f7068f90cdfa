// The files of SmolLM2, as a repository for transformers.js has them.
import { download, isKept } from './download.js';
import { siteUrl } from './site.js';

const FOLDER = siteUrl('models/smollm2');
const SETTINGS = ['config.json', 'generation_config.json', 'tokenizer.json', 'tokenizer_config.json'];

export const CHAT_MODEL = 'onnx/model_q4.onnx';
/** What the page says before it asks for any of them. */
export const CHAT_BYTES = 87e6;

export const isChatKept = () => isKept(`${FOLDER}/${CHAT_MODEL}`);

/** @param {Omit<import('../workers/remote.js').Call, 'onPartial'>} call */
export async function downloadChat({ signal, step, onProgress }) {
  /** @type {Record<string, Blob>} */
  const files = {};
  for (const path of SETTINGS) files[path] = await download(`${FOLDER}/${path}`, { signal, step, cache: true });
  step('Loading SmolLM2');
  files[CHAT_MODEL] = await download(`${FOLDER}/${CHAT_MODEL}`, { signal, step, onProgress, cache: true });
  return files;
}
