// The app of the packaging tests: the files of app/, a small model, and what running that model must give.
import { cpSync } from 'node:fs';
import { join } from 'node:path';

import { createApp } from '../support/app.js';
import { generated, inRoot } from '../support/index.js';

/** Relu([2, 3] · weight + bias), for the model of model.py. */
export const RESULT = [15, 19, 0];

export const SOURCES = inRoot('tests', 'packaging', 'app');

/** Puts the model in the app, and gives its path. */
export async function addModel(folder) {
  const made = await generated('packaging-model', inRoot('tests', 'packaging', 'model.py'));
  const path = join(folder, 'models', 'model.onnx');
  cpSync(join(made, 'model.onnx'), path);
  return path;
}

export async function createPackagingApp(options) {
  const app = await createApp(SOURCES, options);
  return { ...app, model: await addModel(app.folder) };
}
