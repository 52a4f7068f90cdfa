"""Writes the models of the WebNN tests into a folder."""

import sys
from pathlib import Path

import numpy as np
from onnx import ModelProto, numpy_helper, parser

HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'
TYPES = ["float", "float16", "int8", "uint8", "int32", "uint32", "int64", "uint64", "bool"]

FIXTURES = {
    "chain": """(float[n] x) => (float[n] y) <float two = {2}, float one = {1}> {
        [double] a = Mul(x, two) [rectify] b = Relu(a) [shift] y = Add(b, one) }""",
    "pair": "(float[n] x) => (float[n] y, float[n] z, float[n] same) { y = Neg(x) z = Abs(x) same = Identity(x) }",
    "inputs": "(float[n] a, float[n] b, float[n] idle) => (float[n] y) { y = Mul(a, b) }",
    "reshaped": "(float[6] x, int64[2] shape) => (float[n, m] y) { a = Reshape(x, shape) y = Transpose(a) }",
    "weighted": "(float[n, 128] x) => (float[n, 128] y) { y = MatMul(x, w) }",
    "angles": "(float[n] x) => (float[n] y) { [negate] a = Neg(x) [invert] b = Atan(a) [soften] y = Softmax(b) }",
    "arc": "(float[n] x) => (float[n] y) { y = Atan(x) }",
    "double": "(double[n] x) => (double[n] y) { [negate] y = Neg(x) }",
    # The limits allow a dilated pool, and Chromium's build() rejects it.
    "dilated": """(float[1, 1, 1, 5] x) => (float[1, 1, 1, 3] y) {
        [negate] a = Neg(x) [pool] b = MaxPool<kernel_shape = [1, 2], dilations = [1, 2]>(a) [flip] y = Neg(b) }""",
    "lookup": "(float[n] x, int64[m] at) => (float[m] y) { [pick] y = Gather(x, at) }",
    "divide": "(int32[n] a, int32[n] b) => (int32[n] y) { [split] y = Div(a, b) }",
    "sine": "(float[n] x) => (float[n] y) { [wave] y = Sin(x) }",
    # Float32 sums taken in another order differ in their last bits, so with no tolerance "total" is the first to differ.
    "sum": """(float[n] x) => (float y) {
        [negate] a = Neg(x) [total] b = ReduceSum<keepdims = 0>(a) [square] y = Mul(b, b) }""",
    **{f"join_{kind}": f"({kind}[2] x) => ({kind}[4] y) {{ y = Concat<axis = 0>(x, x) }}" for kind in TYPES},
}


def heavy(layer: str, **weights: np.ndarray) -> ModelProto:
    """Layers that keep a row of ones as it is. They read 142 million weights in all, and share them to keep the file small."""
    nodes = " ".join(f"t{at + 1} = {layer.format(f't{at}')}" for at in range(34))
    model = parser.parse_model(f"{HEADER} heavy (float[1, 2048] x) => (float[1, 2048] y) {{ {nodes} }}")
    model.graph.node[0].input[0], model.graph.node[-1].output[0] = "x", "y"
    model.graph.initializer.extend(numpy_helper.from_array(weight, name) for name, weight in weights.items())
    return model


def heavy_models() -> dict[str, ModelProto]:
    def nibbles(code: int, *shape: int) -> np.ndarray:
        return np.full(shape, code * 0x11, np.uint8)

    product = "com.microsoft.MatMulNBits<K = 2048, N = 2048, bits = 4, block_size = 32>"
    scales = np.full((2048, 64), 1 / 2048, np.float32)
    return {
        "signed": heavy(product + "({}, w, s)", w=nibbles(7, 2048, 64, 16), s=-scales),
        "positive": heavy(product + "({}, w, s)", w=nibbles(9, 2048, 64, 16), s=scales),
        "offset": heavy(product + "({}, w, s, z)", w=nibbles(4, 2048, 64, 16), s=scales, z=nibbles(3, 2048, 32)),
        "bytes": heavy(
            product.replace("bits = 4", "bits = 8") + "({}, w, s)", w=np.full((2048, 64, 32), 127, np.uint8), s=-scales
        ),
    }


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in FIXTURES.items():
        model = parser.parse_model(f"{HEADER} {name}_graph {text}")
        if name == "weighted":
            model.graph.initializer.append(numpy_helper.from_array(np.eye(128, dtype=np.float32) * 3, "w"))
        (folder / f"{name}.onnx").write_bytes(model.SerializeToString())
    for name, model in heavy_models().items():
        (folder / f"heavy_{name}.onnx").write_bytes(model.SerializeToString())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
