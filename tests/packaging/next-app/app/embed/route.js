import * as ort from 'onnxruntime-web';

import { embed } from '../../embed.js';

export async function POST(request) {
  const { model, settings } = await request.json();
  return Response.json(await embed(ort, model, settings).catch((error) => ({ error: String(error) })));
}
