// An app on two published libraries. Nothing here knows which runtime is behind the name onnxruntime-web.
import { env, pipeline } from '@huggingface/transformers';
import { MicVAD, NonRealTimeVAD } from '@ricky0123/vad-web';

const RATE = 16_000;
const WHISPER_TYPES = { encoder_model: 'fp32', decoder_model_merged: 'q8' };

const fetchSound = async (url) => new Float32Array(await (await fetch(url)).arrayBuffer());

/** Options for a greedy generation of `count` tokens, and afterwards how fast they came. */
function timed(count) {
  const arrivals = [];
  const streamer = { put: () => arrivals.push(performance.now()), end() {} };
  const timing = () => {
    const [asked, first, ...rest] = arrivals;
    return { firstTokenMs: first - asked, tokensPerSecond: (1000 * rest.length) / (rest.at(-1) - first) };
  };
  return { options: { do_sample: false, min_new_tokens: count, max_new_tokens: count, streamer }, timing };
}

globalThis.app = {
  /** `wasmPaths` keeps onnxruntime-web from going to a CDN for its binary. */
  configure({ hub, wasmPaths, numThreads }) {
    Object.assign(env, { remoteHost: hub, remotePathTemplate: '{model}/', useBrowserCache: false });
    env.backends.onnx.wasm.numThreads = numThreads;
    if (wasmPaths) env.backends.onnx.wasm.wasmPaths = wasmPaths;
  },

  async embed(model, sentences) {
    const extract = await pipeline('feature-extraction', model, { dtype: 'fp32' });
    const embeddings = await extract(sentences, { pooling: 'mean', normalize: true });
    await extract.dispose();
    return embeddings.tolist();
  },

  async transcribe(model, soundUrl) {
    const recognise = await pipeline('automatic-speech-recognition', model, { dtype: WHISPER_TYPES });
    return (await recognise(await fetchSound(soundUrl))).text.trim();
  },

  /** Whisper's decoding loop, for exactly `count` tokens. */
  async decodeSpeech(model, count) {
    const recognise = await pipeline('automatic-speech-recognition', model, { dtype: WHISPER_TYPES });
    const hum = Float32Array.from({ length: 5 * RATE }, (_, sample) => 0.1 * Math.sin(sample / 20));
    const { options, timing } = timed(count);
    const { text } = await recognise(hum, options);
    await recognise.dispose();
    return { text, ...timing() };
  },

  /** Greedy, and exactly `count` tokens long. The clock starts at the first token, and so leaves out the prompt. */
  async generate(model, question, count) {
    const write = await pipeline('text-generation', model, { dtype: 'q4' });
    const { options, timing } = timed(count);
    const [{ generated_text: messages }] = await write([{ role: 'user', content: question }], options);
    await write.dispose();
    return { text: messages.at(-1).content, ...timing() };
  },

  async findSpeech(assets, soundUrl, wasmPaths) {
    const detector = await NonRealTimeVAD.new({
      modelURL: `${assets}silero_vad_legacy.onnx`,
      ortConfig: (ort) => (ort.env.wasm.wasmPaths = wasmPaths),
    });
    const segments = [];
    for await (const { start, end } of detector.run(await fetchSound(soundUrl), RATE)) segments.push({ start, end });
    return segments;
  },

  /** Plays the recording into the live detector, and gives how many utterances it reported. */
  async listen(assets, soundUrl, wasmPaths) {
    const sound = await fetchSound(soundUrl);
    const audioContext = new AudioContext({ sampleRate: RATE });
    const buffer = new AudioBuffer({ length: sound.length, sampleRate: RATE });
    buffer.copyToChannel(sound, 0);
    const speaker = new AudioBufferSourceNode(audioContext, { buffer });
    const { stream } = speaker.connect(audioContext.createMediaStreamDestination());

    let utterances = 0;
    let samplesHeard = 0;
    let finish;
    const finished = new Promise((resolve) => (finish = resolve));
    const detector = await MicVAD.new({
      model: 'v5',
      audioContext,
      baseAssetPath: assets,
      onnxWASMBasePath: wasmPaths,
      getStream: async () => stream,
      onSpeechEnd: () => utterances++,
      onFrameProcessed(_, frame) {
        samplesHeard += frame.length;
        if (samplesHeard > sound.length + RATE) finish();
      },
    });
    speaker.start();
    await finished;
    await detector.destroy();
    return utterances;
  },
};
