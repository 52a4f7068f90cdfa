"""export.py FOLDER [NAME...]: small untrained language models from ONNX Runtime GenAI's builder, each with a
conversation that native ONNX Runtime had with it."""

import io
import json
import logging
import runpy
import sys
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
import onnxruntime
import safetensors.torch
import tokenizers
import torch
import transformers as hf

# The builder takes any layer that is as wide as the vocabulary for the last one.
VOCABULARY, HEAD, WINDOW = 100, 32, 8
# A prompt and then single tokens, so that both outgrow the window.
TURNS = [19, 1, 1, 1, 1, 1, 1]
TEXT = {
    "vocab_size": VOCABULARY,
    "hidden_size": 4 * HEAD,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "initializer_range": 0.08,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


@dataclass
class Recipe:
    precision: str
    provider: str
    options: list[str]
    tolerance: float


FLOAT = Recipe("fp32", "cpu", [], 1e-4)
# By default the inputs of each product are rounded to bytes, and no two runtimes round alike.
DEFAULT = Recipe("int4", "cpu", [], 5e-2)
UNROUNDED = Recipe("int4", "cpu", ["accuracy_level=1"], 1e-3)
HALVES = Recipe("int4", "webgpu", ["accuracy_level=1"], 5e-3)


def families() -> Iterator[tuple[str, hf.PretrainedConfig, Recipe]]:
    heads = TEXT | {"head_dim": HEAD}
    yield "llama", hf.LlamaConfig(**TEXT), HALVES
    yield "qwen3", hf.Qwen3Config(**heads, tie_word_embeddings=True), DEFAULT
    yield "phi3", hf.Phi3Config(**TEXT, original_max_position_embeddings=128), UNROUNDED
    yield "granite", hf.GraniteConfig(**TEXT, residual_multiplier=0.5, logits_scaling=2.0), FLOAT
    yield "phi2", hf.PhiConfig(**TEXT), FLOAT
    yield "nemotron", hf.NemotronConfig(**TEXT), UNROUNDED
    yield "ernie4.5", hf.Ernie4_5Config(**heads), FLOAT
    yield "hunyuan", hf.HunYuanDenseV1Config(**heads), FLOAT

    windowed = heads | {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
    yield "gemma2", hf.Gemma2Config(**windowed), DEFAULT
    yield "gemma2-unrounded", hf.Gemma2Config(**windowed), UNROUNDED
    gpt_oss = hf.GptOssConfig(**windowed, num_local_experts=8, num_experts_per_tok=4)
    yield "gpt-oss", gpt_oss, UNROUNDED
    yield "gpt-oss-float", gpt_oss, FLOAT

    shared = {"layer_types": ["attention"] * 2, "position_embedding_type": "rope", "shared_intermediate_size": 64}
    yield "granite-moe", hf.GraniteMoeHybridConfig(**TEXT, **shared), UNROUNDED

    convolved = TEXT | {"layer_types": ["conv", "full_attention"]}
    yield "lfm2", hf.Lfm2Config(**convolved, block_auto_adjust_ff_dim=False), DEFAULT
    experts = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
    yield "lfm2-moe", hf.Lfm2MoeConfig(**convolved, **experts, num_dense_layers=0), UNROUNDED

    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 4 * HEAD}
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [6, 5, 5]}
    text = TEXT | {"rope_parameters": rope}
    yield "qwen2.5-vl", hf.Qwen2_5_VLConfig(text_config=text, vision_config=vision), UNROUNDED
    text = heads | {"rope_parameters": rope | {"mrope_interleaved": True}}
    yield "qwen3-vl", hf.Qwen3VLConfig(text_config=text, vision_config=vision), HALVES
    text = heads | {
        "rope_parameters": rope | {"mrope_interleaved": True, "mrope_section": [3, 3, 2], "partial_rotary_factor": 0.5},
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": HEAD,
        "linear_value_head_dim": HEAD,
    }
    yield "qwen3.5", hf.Qwen3_5Config(text_config=text, vision_config=vision), UNROUNDED
    text = text | experts | {"shared_expert_intermediate_size": 64}
    yield "qwen3.5-moe", hf.Qwen3_5MoeConfig(text_config=text, vision_config=vision), UNROUNDED


def add_mxfp4_experts(path: Path) -> None:
    """The builder quantises gpt-oss's experts from the four-bit floats that they were published in."""
    tensors = safetensors.torch.load_file(path)
    for name in [name for name in tensors if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        experts, depth, columns = tensors[name].shape
        tensors[f"{name}_blocks"] = torch.randint(256, (experts, columns, depth // 32, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(121, 124, (experts, columns, depth // 32), dtype=torch.uint8)
    safetensors.torch.save_file(tensors, path, {"format": "pt"})


def build(config: hf.PretrainedConfig, recipe: Recipe) -> bytes:
    torch.manual_seed(1)
    has_vision = hasattr(config, "vision_config")
    model = (hf.AutoModelForImageTextToText if has_vision else hf.AutoModelForCausalLM).from_config(config)
    # Biases and gates start as constants, which would hide their being misplaced.
    with torch.no_grad():
        for weights in model.parameters():
            if weights.min() == weights.max():
                weights += torch.randn_like(weights) / 10
    words = tokenizers.models.WordLevel({f"w{index}": index for index in range(VOCABULARY)}, "w0")
    with tempfile.TemporaryDirectory() as scratch:
        source, target = Path(scratch, "source"), Path(scratch, "target")
        model.save_pretrained(source)
        if isinstance(config, hf.GptOssConfig):
            add_mxfp4_experts(source / "model.safetensors")
        hf.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words)).save_pretrained(source)
        arguments = ["-i", source, "-o", target, "-c", Path(scratch, "cache"), "-p", recipe.precision]
        arguments += ["-e", recipe.provider, "--extra_options", "hf_token=false", "exclude_embeds=false"]
        command = ["builder", *map(str, arguments), *recipe.options]
        with patch.object(sys, "argv", command), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")
        (path,) = target.glob("*.onnx")
        return onnx.load(path).SerializeToString()


def described(tensors: dict[str, np.ndarray]) -> dict:
    return {
        name: {"type": array.dtype.name, "dims": array.shape, "data": array.ravel().tolist()}
        for name, array in tensors.items()
    }


def converse(model: bytes) -> dict:
    session = onnxruntime.InferenceSession(model)
    inputs, outputs = {port.name: port for port in session.get_inputs()}, [port.name for port in session.get_outputs()]
    carried = {name.replace("past_key_values", "past").replace("past", "present"): name for name in inputs}
    carried = {output: name for output, name in carried.items() if output in outputs}
    assert carried, "the model has no state"

    def size(dim: int | str) -> int:
        # A windowed cache has one capacity throughout. The others grow.
        named = {"batch_size": 1, "kv_cache_dim": HEAD, "past_sequence_length": 0}
        return dim if isinstance(dim, int) else WINDOW + 3 if "sliding" in dim else named[dim]

    def blank(port: onnxruntime.NodeArg) -> np.ndarray:
        return np.zeros([size(dim) for dim in port.shape], np.float16 if "float16" in port.type else np.float32)

    rng, turns = np.random.default_rng(1), []
    state = start = {name: blank(inputs[name]) for name in carried.values()}
    for length, end in zip(TURNS, np.cumsum(TURNS), strict=True):
        feeds = {"input_ids": rng.integers(3, VOCABULARY, (1, length)), "attention_mask": np.ones((1, end), np.int64)}
        if "position_ids" in inputs:
            places = np.arange(end - length, end)[None]
            # As for an image, whose rows and columns are not its times.
            is_multimodal = len(inputs["position_ids"].shape) == 3
            feeds["position_ids"] = np.stack([places, places // 4, places % 4]) if is_multimodal else places
        results = dict(zip(outputs, session.run(None, feeds | state), strict=True))
        state = {name: results[output] for output, name in carried.items()}
        turns.append({"feeds": described(feeds), "logits": results["logits"].ravel().tolist()})
    return {"start": described(start), "carried": carried, "turns": turns}


def main(folder: Path, wanted: list[str]) -> None:
    hf.logging.disable_progress_bar()
    logging.disable(logging.INFO)
    tolerances = {}
    for name, config, recipe in families():
        if name in wanted or not wanted:
            model = build(config, recipe)
            (folder / f"{name}.onnx").write_bytes(model)
            (folder / f"{name}.json").write_text(json.dumps(converse(model)))
            tolerances[name] = recipe.tolerance
    (folder / "tolerances.json").write_text(json.dumps(tolerances))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
