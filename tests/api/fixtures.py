"""Writes the small models and pictures that the API's tests use into the folder given."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto as T
from onnx import helper, numpy_helper
from onnx.helper import make_node as node
from onnx.helper import make_tensor_value_info as value
from PIL import Image

FOLDER = Path(sys.argv[1])
TYPES = {
    "float32": T.FLOAT,
    "float64": T.DOUBLE,
    "float16": T.FLOAT16,
    "int4": T.INT4,
    "int8": T.INT8,
    "int16": T.INT16,
    "int32": T.INT32,
    "int64": T.INT64,
    "uint4": T.UINT4,
    "uint8": T.UINT8,
    "uint16": T.UINT16,
    "uint32": T.UINT32,
    "uint64": T.UINT64,
    "bool": T.BOOL,
    "string": T.STRING,
}
BIAS = np.array([1, -2, 3], np.float32)


def write(name: str, content: bytes) -> None:
    path = FOLDER / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def save(name: str, nodes: list, inputs: list, outputs: list, constants: tuple = ()) -> None:
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.example.unused", 1)]
    graph = helper.make_graph(nodes, name, inputs, outputs, constants)
    write(f"{name}.onnx", helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())


def affine(name: str, location: str | None = None) -> None:
    """sum = x + bias and y = max(sum, 0). Like older exporters, it lists its initializer as an input."""
    bias = numpy_helper.from_array(BIAS, "bias")
    if location:
        onnx.external_data_helper.set_external_data(bias, location)
        bias.ClearField("raw_data")
    nodes = [node("Add", ["x", "bias"], ["sum"], "shift"), node("Relu", ["sum"], ["y"], "clip")]
    rows = [value(name, T.FLOAT, ["batch", 3]) for name in ("x", "y", "sum")]
    save(name, nodes, [rows[0], value("bias", T.FLOAT, [3])], rows[1:], (bias,))


def unary(name: str, op: str, source: int, result: int, shape: list, **attributes: int) -> None:
    nodes = [node(op, ["x"], ["y"], **attributes)]
    save(name, nodes, [value("x", source, shape)], [value("y", result, shape)])


def count() -> None:
    """Counts to `turns`, which can be made to take as long as a test needs."""
    carried = [value("go", T.BOOL, []), value("before", T.FLOAT, [])]
    steps = [node("Identity", ["go"], ["again"]), node("Add", ["before", "one"], ["after"])]
    results = [value("again", T.BOOL, []), value("after", T.FLOAT, [])]
    body = helper.make_graph(steps, "body", [value("turn", T.INT64, []), *carried], results)
    constants = {"one": np.float32(1), "zero": np.float32(0), "yes": np.bool_(True)}
    loop = node("Loop", ["turns", "yes", "zero"], ["total"], "counter", body=body)
    tensors = tuple(numpy_helper.from_array(np.array(v), k) for k, v in constants.items())
    save("count", [loop], [value("turns", T.INT64, [])], [value("total", T.FLOAT, [])], tensors)


def models() -> None:
    affine("affine")
    for name, code in TYPES.items():
        unary(f"identity-{name}", "Identity", code, code, ["n"])
    unary("int4-to-float", "Cast", T.INT4, T.FLOAT, ["n"], to=T.FLOAT)
    unary("bool-to-float", "Cast", T.BOOL, T.FLOAT, ["n"], to=T.FLOAT)
    unary("to-bfloat16", "Cast", T.FLOAT, T.BFLOAT16, ["n"], to=T.BFLOAT16)
    unary("scalar", "Neg", T.FLOAT, T.FLOAT, [])
    unary("loose", "Neg", T.FLOAT, T.FLOAT, [-1, "n", "n", None])
    unary("unsupported", "Frobnicate", T.FLOAT, T.FLOAT, [1])
    count()

    def floats(name: str, *shape: int) -> onnx.ValueInfoProto:
        return value(name, T.FLOAT, shape)

    negate = [node("Neg", ["type"], ["__proto__"]), node("Neg", ["dims"], ["tag"])]
    save("odd-names", negate, [floats("type", 1), floats("dims", 1)], [floats("__proto__", 1), floats("tag", 1)])
    save(
        "sequence",
        [node("SequenceConstruct", ["x"], ["y"])],
        [floats("x", 1)],
        [helper.make_tensor_sequence_value_info("y", T.FLOAT, [1])],
    )
    table = numpy_helper.from_array(BIAS, "table")
    save(
        "lookup",
        [node("Gather", ["table", "i"], ["y"], "pick")],
        [value("i", T.INT64, [1])],
        [floats("y", 1)],
        (table,),
    )
    weights = numpy_helper.from_array(np.eye(8, dtype=np.float32), "w")
    layer = [node("MatMul", ["x", "w"], ["a"], "project"), node("Relu", ["a"], ["b"], "clip")]
    save(
        "layer",
        [*layer, node("Neg", ["b"], ["c"]), node("Abs", ["c"], ["y"])],
        [floats("x", 4, 8)],
        [floats("y", 4, 8)],
        (weights,),
    )

    locations = {"beside": "weights.bin", "nested": ".\\data\\w #1%.bin", "lost": "lost.bin"}
    for name, location in (locations | {"climbing": "data/../../outside.bin", "absolute": "/outside.bin"}).items():
        affine(f"external/{name}", location)
    for name in ("external/weights.bin", "external/data/w #1%.bin", "outside.bin"):
        write(name, BIAS.tobytes())


def pictures() -> None:
    blocks = np.array([[[255, 0, 0], [0, 255, 0]]], np.uint8)
    wide = Image.fromarray(blocks.repeat(16, 0).repeat(16, 1))
    wide.save(FOLDER / "wide.png")
    wide.save(FOLDER / "wide.webp", lossless=True)
    turn_clockwise = Image.Exif()
    turn_clockwise[0x0112] = 6
    wide.save(FOLDER / "turned.jpg", exif=turn_clockwise, quality=100, subsampling=0)
    Image.fromarray(np.array([[0, 100, 255]], np.uint8)).save(FOLDER / "grey.png")
    Image.fromarray(np.array([[[10, 20, 30, 255], [255, 0, 255, 128], [0, 0, 0, 0]]], np.uint8)).save(
        FOLDER / "clear.png"
    )
    write(
        "red.svg",
        b'<svg xmlns="http://www.w3.org/2000/svg" width="2" height="1"><rect width="2" height="1" fill="red"/></svg>',
    )

    noise = Image.fromarray(np.random.default_rng(1).integers(0, 256, (37, 53, 3), np.uint8))
    noise.save(FOLDER / "noise.png")
    for size in ((16, 9), (80, 61), (7, 90), (1, 1)):
        write("noise-{}x{}.rgb".format(*size), noise.resize(size, Image.Resampling.BILINEAR).tobytes())


models()
pictures()
