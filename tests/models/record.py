"""record.py FOLDER FAMILY MODEL: runs a model in native ONNX Runtime, the oracle, on seeded inputs.

Writes N.feeds.safetensors and N.expected.safetensors for each run, and runs.json with their count. A family's first
run is a typical one, which the benchmark times; the others change the shapes and take other branches.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageDraw, ImageFont
from safetensors.numpy import save_file

Tensors = dict[str, np.ndarray]
Evaluate = Callable[[Tensors], Tensors]

random = np.random.default_rng(2026)


def normal(shape: tuple[int, ...], deviation: float = 1.0) -> np.ndarray:
    return random.normal(0, deviation, shape).astype(np.float32)


def printed_page(width: int, height: int) -> np.ndarray:
    """Lines of dark text on a light page, as [1, 3, height, width] in -1..1."""
    page = Image.new("RGB", (width, height), (244, 240, 230))
    for line, top in enumerate(range(16, height - 32, 56)):
        text = f"Line {line}: the weft crosses the warp"
        ImageDraw.Draw(page).text((12 + 7 * line, top), text, (20, 30, 70), ImageFont.load_default(22))
    return np.asarray(page, np.float32).transpose(2, 0, 1)[None] / 127.5 - 1


def classifier(_: Evaluate) -> list[Tensors]:
    odd_pair = np.concatenate([printed_page(97, 75), normal((1, 3, 75, 97))])
    return [{"pixels": printed_page(224, 224) + normal((1, 3, 224, 224), 0.3)}, {"pixels": odd_pair}]


def text_detector(_: Evaluate) -> list[Tensors]:
    return [{"x": printed_page(640, 480)}, {"x": printed_page(352, 96)}]


def sentence_encoder(_: Evaluate) -> list[Tensors]:
    def padded(*lengths: int) -> Tensors:
        mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
        tokens = random.integers(2000, 25000, mask.shape) * mask
        return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": mask * 0}

    return [padded(128), padded(19, 7, 12), padded(1)]


def speech_encoder(_: Evaluate) -> list[Tensors]:
    swell = np.sin(np.arange(3000, dtype=np.float32) / 11) * 0.4
    return [{"input_features": normal((1, 80, 3000), 0.3) + swell}]


def speech_decoder(evaluate: Evaluate) -> list[Tensors]:
    """A step that reads the key-value cache, and the prompt that filled it through the model's other branch."""
    audio = {"encoder_hidden_states": normal((1, 1500, 384))}
    slots = [f"{n}.{part}.{kind}" for n in range(4) for part in ("decoder", "encoder") for kind in ("key", "value")]
    prompt = {"input_ids": np.array([[50257, 50362, 383, 6193, 318]]), "use_cache_branch": np.array([False]), **audio}
    prompt |= {f"past_key_values.{slot}": normal((1, 6, 0, 64)) for slot in slots}
    cache = evaluate(prompt)
    step = {"input_ids": np.array([[845]]), "use_cache_branch": np.array([True]), **audio}
    step |= {f"past_key_values.{slot}": cache[f"present.{slot}"] for slot in slots}
    return [step, prompt]


def voice_detector(evaluate: Evaluate) -> list[Tensors]:
    def frame(batch: int, samples: int, rate: int) -> Tensors:
        hum = np.sin(np.arange(samples, dtype=np.float32) * (900 / rate)) ** 5 * 0.3
        sound = {"input": normal((batch, samples), 0.02) + hum, "sr": np.array(rate)}
        return sound | {"state": evaluate(sound | {"state": np.zeros((2, batch, 128), np.float32)})["stateN"]}

    return [frame(1, 576, 16000), frame(1, 288, 8000), frame(3, 576, 16000)]


def voice(_: Evaluate) -> list[Tensors]:
    def utterance(length: int, slowness: float) -> Tensors:
        # The first and last scales weigh random noise; at zero the waveform can be compared.
        scales = np.array([0, slowness, 0], np.float32)
        return {"input": random.integers(14, 39, (1, length)), "input_lengths": np.array([length]), "scales": scales}

    return [utterance(40, 1.0), utterance(11, 1.3)]


def styled_voice(_: Evaluate) -> list[Tensors]:
    phonemes = [0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]  # "Hello world."
    voice = {"style": normal((1, 256), 0.1), "speed": np.ones(1, np.float32)}
    return [voice | {"input_ids": np.array([phonemes]), "frames": random.integers(1, 5, (1, 16)).astype(np.float32)}]


STORY = "The weft crosses the warp, over and under, until the cloth is as long as the weaver wants it to be."


def prompt_of(tokens: np.ndarray) -> Tensors:
    slots = [f"past_key_values.{layer}.{kind}" for layer in range(30) for kind in ("key", "value")]
    empty = np.zeros((len(tokens), 3, 0, 64), np.float32)
    return {"input_ids": tokens, "attention_mask": np.ones_like(tokens)} | dict.fromkeys(slots, empty)


def spelled(length: int) -> np.ndarray:
    """The story a letter at a time, which needs no tokenizer: printable ASCII starts at token 17."""
    return np.array([[ord(letter) - 16 if letter != " " else 216 for letter in STORY[:length]]])


def prompt(_: Evaluate) -> list[Tensors]:
    return [prompt_of(spelled(64)), prompt_of(spelled(14).reshape(2, 7))]


def next_token(evaluate: Evaluate) -> list[Tensors]:
    def after(length: int) -> Tensors:
        tokens = spelled(length + 1)
        caches = evaluate(prompt_of(tokens[:, :-1])).items()
        past = {name.replace("present", "past_key_values"): cache for name, cache in caches if name != "logits"}
        return prompt_of(tokens) | {"input_ids": tokens[:, -1:]} | past

    return [after(64), after(5)]


FAMILIES = [
    prompt,
    next_token,
    classifier,
    text_detector,
    sentence_encoder,
    speech_encoder,
    speech_decoder,
    voice_detector,
    voice,
    styled_voice,
]


def record(folder: Path, family: str, model: str) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options)
    names = [output.name for output in session.get_outputs()]

    def evaluate(feeds: Tensors) -> Tensors:
        return dict(zip(names, session.run(names, feeds), strict=True))

    runs = {function.__name__: function for function in FAMILIES}[family](evaluate)
    for index, feeds in enumerate(runs):
        for role, tensors in (("feeds", feeds), ("expected", evaluate(feeds))):
            in_row_order = {name: tensor.copy(order="C") for name, tensor in tensors.items()}
            save_file(in_row_order, folder / f"{index}.{role}.safetensors")
    (folder / "runs.json").write_text(json.dumps(len(runs)))


if __name__ == "__main__":
    record(Path(sys.argv[1]), *sys.argv[2:])
