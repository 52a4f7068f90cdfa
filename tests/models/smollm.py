"""smollm.py FOLDER CONFIG WEIGHTS: writes model.onnx, a Llama-style decoder with four-bit weights.

The layout is that of ONNX Runtime GenAI's model builder: one packed projection for queries, keys and values,
GroupQueryAttention with its own rotary embedding, and an embedding table that is also the last layer's weights.
"""

import json
import sys
from pathlib import Path

import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

BLOCK = 32
POSITIONS = 2048
CONTRIB = "com.microsoft"


def four_bit(matrix: np.ndarray) -> dict[str, np.ndarray]:
    """Each block's value of largest magnitude becomes code 0, eight steps from the default zero point."""
    values = matrix.astype(np.float32).reshape(-1, BLOCK)
    extremes = values[np.arange(len(values)), np.abs(values).argmax(axis=1)]
    steps = np.where(extremes != 0, -extremes / 8, 1).astype(np.float32)
    codes = np.minimum(np.round(values / steps[:, None]) + 8, 15).astype(np.uint8)
    packed = codes[:, ::2] + 16 * codes[:, 1::2]
    return {"codes": packed.reshape(len(matrix), -1, BLOCK // 2), "steps": steps.reshape(len(matrix), -1)}


class Decoder:
    def __init__(self, config: dict, weights: dict[str, np.ndarray]) -> None:
        self.config, self.weights = config, weights
        self.head_size = config["hidden_size"] // config["num_attention_heads"]
        self.model = onnx.parser.parse_model(f"""
            <ir_version: 10, opset_import: ["" : 21, "{CONTRIB}" : 1]>
            decoder (int64[batch_size, tokens] input_ids, int64[batch_size, total] attention_mask)
                => (float[batch_size, tokens, {config["vocab_size"]}] logits)
            <int64[1] axis = {{1}}, int64 one = {{1}}> {{
                lengths = ReduceSum <keepdims = 0> (attention_mask, axis)
                wide_lasts = Sub(lengths, one)
                lasts = Cast <to = 6> (wide_lasts)
                mask_shape = Shape(attention_mask)
                wide_total = Gather(mask_shape, one)
                total = Cast <to = 6> (wide_total)
            }}""")
        self.graph = self.model.graph

    def store(self, name: str, value: np.ndarray) -> str:
        self.graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    def node(self, op_type: str, inputs: list[str], *outputs: str, **attributes: object) -> str:
        self.graph.node.append(helper.make_node(op_type, inputs, outputs, name=outputs[0], **attributes))
        return outputs[0]

    def project(self, value: str, name: str, *modules: str) -> str:
        matrix = np.vstack([self.weights[f"{module}.weight"] for module in modules or [name]])
        stored = [self.store(f"{name}.{part}", array) for part, array in four_bit(matrix).items()]
        sizes = {"N": matrix.shape[0], "K": matrix.shape[1], "bits": 4, "block_size": BLOCK}
        return self.node("MatMulNBits", [value, *stored], name, domain=CONTRIB, accuracy_level=4, **sizes)

    def normalise(self, stream: str, branch: str | None, name: str) -> tuple[str, str]:
        """The residual stream with the branch added, and its normalised form."""
        gain = self.store(f"{name}.gain", self.weights[f"{name}.weight"].astype(np.float32))
        epsilon = self.config["rms_norm_eps"]
        if branch is None:
            return stream, self.node("SimplifiedLayerNormalization", [stream, gain], name, axis=-1, epsilon=epsilon)
        outputs = (name, "", "", f"{name}.stream")
        self.node("SkipSimplifiedLayerNormalization", [stream, branch, gain], *outputs, domain=CONTRIB, epsilon=epsilon)
        return outputs[3], name

    def attend(self, value: str, layer: int, name: str) -> str:
        groups = self.config["num_key_value_heads"]
        past, present = ([f"{stem}.{layer}.key", f"{stem}.{layer}.value"] for stem in ("past_key_values", "present"))
        for ports, names, length in ((self.graph.input, past, "past"), (self.graph.output, present, "total")):
            shape = ["batch_size", groups, length, self.head_size]
            ports.extend(helper.make_tensor_value_info(port, TensorProto.FLOAT, shape) for port in names)
        packed = self.project(value, f"{name}.qkv", f"{name}.q_proj", f"{name}.k_proj", f"{name}.v_proj")
        inputs = [packed, "", "", *past, "lasts", "total", "cos", "sin"]
        heads = {"num_heads": self.config["num_attention_heads"], "kv_num_heads": groups}
        mixed = self.node("GroupQueryAttention", inputs, name, *present, domain=CONTRIB, do_rotary=1, **heads)
        return self.project(mixed, f"{name}.o_proj")

    def feed_forward(self, value: str, name: str) -> str:
        gate = self.project(value, f"{name}.gate_proj")
        swish = self.node("Mul", [gate, self.node("Sigmoid", [gate], f"{name}.sigmoid")], f"{name}.swish")
        gated = self.node("Mul", [swish, self.project(value, f"{name}.up_proj")], f"{name}.gated")
        return self.project(gated, f"{name}.down_proj")

    def build(self) -> onnx.ModelProto:
        rates = 1 / self.config["rope_theta"] ** np.linspace(0, 1, self.head_size // 2, endpoint=False)
        turns = np.exp(1j * np.arange(POSITIONS)[:, None] * rates)
        self.store("cos", turns.real.astype(np.float32))
        self.store("sin", turns.imag.astype(np.float32))

        flat = self.store("table.shape", np.array([self.config["vocab_size"], -1]))
        table = [self.node("Reshape", ["logits.codes", flat], "table"), "input_ids", "logits.steps"]
        blocks = {"bits": 4, "block_size": BLOCK, "gather_axis": 0, "quantize_axis": 1}
        stream, branch = self.node("GatherBlockQuantized", table, "embedded", domain=CONTRIB, **blocks), None
        for layer in range(self.config["num_hidden_layers"]):
            name = f"model.layers.{layer}"
            stream, value = self.normalise(stream, branch, f"{name}.input_layernorm")
            branch = self.attend(value, layer, f"{name}.self_attn")
            stream, value = self.normalise(stream, branch, f"{name}.post_attention_layernorm")
            branch = self.feed_forward(value, f"{name}.mlp")
        self.project(self.normalise(stream, branch, "model.norm")[1], "logits", "model.embed_tokens")
        return self.model


if __name__ == "__main__":
    folder, config, weights = map(Path, sys.argv[1:])
    onnx.save(Decoder(json.loads(config.read_text()), load_file(weights)).build(), folder / "model.onnx")
