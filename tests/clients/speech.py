"""speech.py FOLDER VOICE CONFIG: has a Piper voice say two sentences, with silence around each.

Writes speech.f32 (mono float32 at 16 kHz) and speech.json, which gives each sentence's text and place in milliseconds.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime

RATE = 16_000
PAUSE_SECONDS = 2

# Piper reads phonemes, in the notation of eSpeak NG.
SENTENCES = {
    "The weather is very nice today.": "ðə wˈɛðɚɹ ɪz vˈɛɹi nˈaɪs tədˈeɪ.",
    "Please open the kitchen window.": "plˈiːz ˈoʊpən ðə kˈɪtʃən wˈɪndoʊ.",
}


def speak(voice: onnxruntime.InferenceSession, config: dict, phonemes: str) -> np.ndarray:
    symbols = "_".join(f"^{phonemes}$")
    ids = np.array([[config["phoneme_id_map"][symbol][0] for symbol in symbols]])
    without_noise = np.array([0, 1.1, 0], np.float32)
    (sound,) = voice.run(None, {"input": ids, "input_lengths": np.array([ids.size]), "scales": without_noise})
    length = sound.size * RATE // config["audio"]["sample_rate"]
    resampled = np.fft.irfft(np.fft.rfft(sound.ravel()), length)
    return 0.7 * resampled / np.abs(resampled).max()


if __name__ == "__main__":
    folder, voice_path, config_path = map(Path, sys.argv[1:])
    voice, config = onnxruntime.InferenceSession(voice_path), json.loads(config_path.read_bytes())
    recording = pause = np.zeros(PAUSE_SECONDS * RATE)
    places = []
    for text, phonemes in SENTENCES.items():
        sound = speak(voice, config, phonemes)
        start, end = (1000 * sample / RATE for sample in (recording.size, recording.size + sound.size))
        places.append({"text": text, "start": start, "end": end})
        recording = np.concatenate([recording, sound, pause])
    recording.astype("<f4").tofile(folder / "speech.f32")
    (folder / "speech.json").write_text(json.dumps(places))
