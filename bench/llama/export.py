"""export.py FILE CONFIG WEIGHTS: writes a Llama-style decoder as GGUF, in blocks of 32 four-bit weights (Q4_0).

That is the format of tests/models/smollm.py. There is no vocabulary, since the benchmark feeds token numbers.
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
import numpy as np
from safetensors.numpy import load_file

FOUR_BITS = gguf.GGMLQuantizationType.Q4_0


def interleaved(matrix: np.ndarray, heads: int) -> np.ndarray:
    """llama.cpp rotates neighbouring elements of a head, where the source rotates its two halves."""
    return matrix.reshape(heads, 2, -1, matrix.shape[1]).swapaxes(1, 2).reshape(matrix.shape)


def export(path: str, config: dict, weights: dict[str, np.ndarray]) -> None:
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for source, stored in weights.items():
        name, array, module = names.get_name(source, (".weight",)), stored.astype(np.float32), source.split(".")[-2]
        if module in heads:
            array = interleaved(array, heads[module])
        if array.ndim == 1:
            writer.add_tensor(name, array)
        else:
            writer.add_tensor(name, gguf.quantize(array, FOUR_BITS), raw_dtype=FOUR_BITS)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    file, config, weights = sys.argv[1:]
    export(file, json.loads(Path(config).read_text()), load_file(weights))
