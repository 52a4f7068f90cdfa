"""fixtures.py FOLDER: writes the pictures and models that a visitor brings to the demo."""

import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser
from PIL import ExifTags, Image
from sklearn.datasets import load_sample_image

folder = Path(sys.argv[1])


def model(graph: str) -> onnx.ModelProto:
    parsed = parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17, "acme" : 1]> {graph}')
    for node in parsed.graph.node:
        node.name = node.output[0]
    return parsed


def pictures() -> None:
    """A photograph of a pagoda by danielbuechele, under CC BY 2.0, which scikit-learn ships."""
    photo = Image.fromarray(load_sample_image("china.jpg"))
    photo.save(folder / "pagoda.jpg", quality=95)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photo.rotate(90, expand=True).save(folder / "rotated.jpg", quality=95, exif=exif)


def huge_picture() -> None:
    """A black PNG of 900 megapixels, at one bit each."""

    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    side = 30_000
    rows = zlib.compress(bytes(side * (1 + side // 8)), 1)
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0), b"IDAT" + rows, b"IEND"]
    (folder / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))


def layer() -> None:
    dense = model("layer (float[rows, 8] x) => (float[rows, 4] y) { product = MatMul(x, w) y = Softmax(product) }")
    weights = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)
    dense.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    onnx.save(dense, folder / "layer.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = str(folder / "layer.ort")
    onnxruntime.InferenceSession(folder / "layer.onnx", options)
    (folder / "split").mkdir()
    onnx.save(dense, folder / "split" / "split.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)


def awkward() -> None:
    """No GPU has float64, and integers made of a sine's last digits differ between any two implementations."""
    both = model("""awkward (float[n, 64] x, double[?] wide) => (int32[n, 64] digits, double[?] root) {
        scale = Constant <value = float {1e9}> ()
        sine = Sin(x)
        large = Mul(sine, scale)
        digits = Cast <to = 6> (large)
        root = Exp(wide)
    }""")
    both.graph.node[-1].name = "<img src=x> & co"
    onnx.save(both, folder / "<b>awkward.onnx")


def special_cases() -> None:
    graphs = {
        # One node that takes minutes, however fast the kernel.
        "slow": """(float[1, 1] x) => (double y) <int64[2] size = {4000, 4000}> {
            wide = Cast <to = 11> (x)
            square = Expand(wide, size)
            waves = Sin(square)
            second = MatMul(waves, waves)
            fourth = MatMul(second, second)
            y = ReduceSum <keepdims = 0> (fourth)
        }""",
        "declined": "(float[2, 2] x) => (float y) { y = Det(x) }",
        "roots": """(float[8] x, float scale) => (float[8] y) <float one = {1}> {
            two = Add(one, one)
            doubled = Mul(x, two)
            scaled = Mul(doubled, scale)
            y = Sqrt(scaled)
        }""",
        "unranked": "(float[] x) => (float[] y) { y = Neg(x) }",
        # Like a voice detector, it takes frames of one length, and a state with the same batch.
        "framed": """(float[?, ?] sound, float[2, ?, 512] state) => (float[2, ?, 512] y) <int64[3] to = {2, 1, 512}> {
            sum = Add(state, sound)
            y = Reshape(sum, to)
        }""",
    }
    for name, graph in graphs.items():
        onnx.save(model(f"{name} {graph}"), folder / f"{name}.onnx")


pictures()
huge_picture()
special_cases()
layer()
awkward()
onnx.save(model("unknown (float[1] x) => (float[1] y) { y = acme.Frobnicate(x) }"), folder / "unknown.onnx")
kinds = ["bool", "float16", "uint8", "string"]
ports = [", ".join(f"{kind}[2] {side}_{kind}" for kind in kinds) for side in "xy"]
copies = " ".join(f"y_{kind} = Identity(x_{kind})" for kind in kinds)
onnx.save(model(f"kinds ({ports[0]}) => ({ports[1]}) {{ {copies} }}"), folder / "kinds.onnx")
(folder / "<b>notes.png").write_text("These are notes, and neither a picture nor a model.")
