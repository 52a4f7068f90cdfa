'use client';
import * as ort from 'onnxruntime-web';
import { useEffect } from 'react';

import { embed } from '../embed.js';

function inWorker(settings) {
  const worker = new Worker(new URL('./worker.js', import.meta.url), { type: 'module' });
  worker.postMessage(settings);
  return new Promise((resolve, reject) => {
    worker.onmessage = ({ data }) => resolve(data);
    worker.onerror = ({ message }) => reject(new Error(message));
  });
}

export default function Page() {
  useEffect(() => {
    globalThis.app = { inPage: (settings) => embed(ort, '/model.onnx', settings), inWorker };
  }, []);
  return 'Ready';
}
