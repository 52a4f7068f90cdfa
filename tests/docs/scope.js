// Runs in a page: defines the names that the manual's samples take for granted, and runs a sample among them.

const zeros = (...dims) => new ort.Tensor(new Float32Array(dims.reduce((size, each) => size * each)), dims);

/** Gives the warnings that Weft logged meanwhile. `folder` holds the files of stand_ins.py. */
export async function runSample(code, folder, provider) {
  const file = (name) => fetch(`${folder}/${name}`);
  Object.assign(globalThis, {
    ...ort,
    url: 'model.onnx',
    token: 'example',
    session: await ort.InferenceSession.create(`${folder}/classifier.onnx`, { executionProviders: [provider] }),
    feeds: { pixels: zeros(1, 3, 8, 8) },
    preallocated: zeros(1, 10),
    frames: [zeros(1, 128), zeros(1, 128)],
    samples: new Float32Array(512),
    bytes: await (await file('external.onnx')).arrayBuffer(),
    blob: await (await file('weights.bin')).blob(),
    controller: new AbortController(),
    signal: new AbortController().signal,
    bar: document.createElement('progress'),
  });

  const warnings = [];
  console.warn = (line) => warnings.push(line);
  const module = code.replaceAll("'weft-onnx'", JSON.stringify(`${origin}/pkg/index.js`));
  await import(URL.createObjectURL(new Blob([module], { type: 'text/javascript' })));
  return warnings;
}
