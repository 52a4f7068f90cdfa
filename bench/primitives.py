"""primitives.py FOLDER: writes a model of one operator for each case, at a size that networks use, and cases.json."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

MAP = "float[1, 64, 112, 112] x"
ROWS = "float[512, 768] x"
LOGITS = "float[8, 50000] x"
BYTES = "uint8[1, 64, 56, 56] x, const float s, const uint8 z"
PADS = "pads = [1, 1, 1, 1]"

# An integer input named `iN` holds numbers below N. One marked `const` is stored, with random values unless it has some.
CASES = {
    "Add, broadcast": (f"{MAP}, float[64, 1, 1] b", "Add(x, b)"),
    "Add, int64": ("int64[512, 768] x, int64[768] b", "Add(x, b)"),
    "Mul, float16": ("float16[512, 768] x, float16[768] b", "Mul(x, b)"),
    "Div, int32": ("int32[512, 768] x, const int32 d = 7", "Div(x, d)"),
    "Equal, int64": ("int64[512, 1] i9, int64[768] i8", "Equal(i9, i8)"),
    "Where": (f"bool[512, 768] m, {ROWS}, const float v", "Where(m, x, v)"),
    "Cast, uint8 to float": ("uint8[1, 640, 640, 3] x", "Cast <to = 1> (x)"),
    "Cast, float to int64": (ROWS, "Cast <to = 7> (x)"),
    "Sigmoid": (MAP, "Sigmoid(x)"),
    "Erf": (ROWS, "Erf(x)"),
    "Sin": (ROWS, "Sin(x)"),
    "Pow": (f"{ROWS}, const float p = 1.7", "Pow(x, p)"),
    "Transpose": (MAP, "Transpose <perm = [0, 2, 3, 1]> (x)"),
    "Slice, with a step": (f"{MAP}, const int64[1] a = 0, const int64[1] b = 112, const int64[1] c = 3, const int64[1] d = 2", "Slice(x, a, b, c, d)"),
    "Concat": (f"{MAP}, float[1, 32, 112, 112] b", "Concat <axis = 1> (x, b)"),
    "Pad, reflecting": (f"{MAP}, const int64[8] p = 0 0 2 2 0 0 2 2", 'Pad <mode = "reflect"> (x, p)'),
    "Tile": (f"{ROWS}, const int64[2] r = 2 2", "Tile(x, r)"),
    "DepthToSpace": (MAP, 'DepthToSpace <blocksize = 2, mode = "CRD"> (x)'),
    "Trilu": ("float[1024, 1024] x", "Trilu(x)"),
    "OneHot": ("int64[512] i1000, const int64 d = 1000, const float[2] v = 0 1", "OneHot(i1000, d, v)"),
    "NonZero": ("bool[512, 768] x", "NonZero(x)"),
    "Gather": ("const float[8000, 384] t, int64[512] i8000", "Gather(t, i8000)"),
    "GatherElements": (f"{ROWS}, int64[512, 256] i768", "GatherElements <axis = 1> (x, i768)"),
    "GatherND": (f"{ROWS}, int64[50000, 2] i512", "GatherND(x, i512)"),
    "ScatterElements, adding": (f"{ROWS}, int64[512, 256] i768, float[512, 256] u", 'ScatterElements <axis = 1, reduction = "add"> (x, i768, u)'),
    "ScatterND, adding": (f"{ROWS}, int64[2000, 1] i512, float[2000, 768] u", 'ScatterND <reduction = "add"> (x, i512, u)'),
    "ReduceMean, spatial": (f"{MAP}, const int64[2] a = 2 3", "ReduceMean(x, a)"),
    "ReduceMax, channels": (f"{MAP}, const int64[1] a = 1", "ReduceMax(x, a)"),
    "ReduceSum, int64": ("int64[512, 768] x, const int64[1] a = 1", "ReduceSum(x, a)"),
    "ArgMax, logits": (LOGITS, "ArgMax <axis = 1> (x)"),
    "ArgMax, channels": (MAP, "ArgMax <axis = 1> (x)"),
    "TopK": (f"{LOGITS}, const int64[1] k = 50", "TopK(x, k)"),
    "CumSum": (f"{ROWS}, const int64 a = 1", "CumSum(x, a)"),
    "Softmax": (LOGITS, "Softmax(x)"),
    "Softmax, channels": (MAP, "Softmax <axis = 1> (x)"),
    "LayerNormalization": (f"{ROWS}, const float[768] g", "LayerNormalization(x, g)"),
    "InstanceNormalization": (f"{MAP}, const float[64] g, const float[64] b", "InstanceNormalization(x, g, b)"),
    "LRN": ("float[1, 96, 55, 55] x", "LRN <size = 5> (x)"),
    "MatMul": (f"{ROWS}, const float[768, 256] w", "MatMul(x, w)"),
    "MatMul, batched": ("float[12, 197, 64] a, float[12, 64, 197] b", "MatMul(a, b)"),
    "MatMul, one row": ("float[1, 2048] x, const float[2048, 1000] w", "MatMul(x, w)"),
    "MatMul, float64": ("double[128, 256] x, const double[256, 256] w", "MatMul(x, w)"),
    "MatMulInteger": ("uint8[512, 768] x, const int8[768, 256] w", "MatMulInteger(x, w)"),
    "QuantizeLinear": (f"{MAP}, const float s = 0.01, const uint8 z", "QuantizeLinear(x, s, z)"),
    "DequantizeLinear": (BYTES, "DequantizeLinear(x, s, z)"),
    "DynamicQuantizeLinear": (ROWS, "DynamicQuantizeLinear(x)"),
    "Conv, 3×3": ("float[1, 64, 56, 56] x, const float[64, 64, 3, 3] w", f"Conv <{PADS}> (x, w)"),
    "Conv, depthwise": (f"{MAP}, const float[64, 1, 3, 3] w", f"Conv <group = 64, {PADS}> (x, w)"),
    "Conv, grouped": ("float[1, 128, 56, 56] x, const float[128, 4, 3, 3] w", f"Conv <group = 32, {PADS}> (x, w)"),
    "Conv, 1-D": ("float[1, 64, 4000] x, const float[64, 64, 7] w", "Conv <dilations = [3]> (x, w)"),
    "Conv, 3-D": ("float[1, 16, 16, 28, 28] x, const float[16, 16, 3, 3, 3] w", "Conv(x, w)"),
    "QLinearConv": (f"{BYTES}, const int8[64, 64, 3, 3] w, const int8 o = 0, const float t = 900", "QLinearConv(x, s, z, w, s, o, t, z)"),
    "ConvTranspose": ("float[1, 64, 28, 28] x, const float[64, 32, 4, 4] w", "ConvTranspose <strides = [2, 2]> (x, w)"),
    "DeformConv": ("float[1, 32, 40, 40] x, const float[32, 32, 3, 3] w, float[1, 18, 40, 40] o", f"DeformConv <{PADS}> (x, w, o)"),
    "MaxPool": (MAP, f"MaxPool <kernel_shape = [3, 3], strides = [2, 2], {PADS}> (x)"),
    "MaxPool, uint8": ("uint8[1, 64, 112, 112] x", "MaxPool <kernel_shape = [3, 3], strides = [2, 2]> (x)"),
    "AveragePool": (MAP, "AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (x)"),
    "Resize, nearest": ("float[1, 64, 56, 56] x, const float[4] s = 1 1 2 2", 'Resize(x, "", s)'),
    "Resize, linear": ("float[1, 64, 56, 56] x, const float[4] s = 1 1 2 2", 'Resize <mode = "linear"> (x, "", s)'),
    "Resize, cubic": ("float[1, 3, 256, 256] x, const float[4] s = 1 1 2 2", 'Resize <mode = "cubic"> (x, "", s)'),
    "GridSample": ("float[8, 32, 40, 40] x, float[8, 300, 4, 2] g", "GridSample(x, g)"),
    "GridSample, an image": ("float[1, 3, 256, 256] x, float[1, 256, 256, 2] g", "GridSample(x, g)"),
    "RoiAlign": ("float[1, 128, 50, 50] x, const float[100, 4] r = 3.5 6 31 44, int64[100] i1", "RoiAlign <output_height = 7, output_width = 7, sampling_ratio = 2> (x, r, i1)"),
    "NonMaxSuppression": ("float[1, 8400, 4] b, float[1, 4, 8400] s, const int64 m = 100, const float u = 0.5, const float t = 0.7", "NonMaxSuppression(b, s, m, u, t)"),
    "STFT": ("float[1, 48000, 1] x, const int64 h = 160, const float[512] w", "STFT(x, h, w)"),
    "LSTM": ("float[100, 1, 128] x, const float[1, 512, 128] w = 0.01 -0.02 0.03, const float[1, 512, 128] r = 0.01 -0.01 0", "LSTM <hidden_size = 128> (x, w, r)"),
}  # fmt: skip

TYPES = {"float": "float32", "double": "float64"}
OUTPUTS = {"TopK": "y, y1", "DynamicQuantizeLinear": "y, y1, y2"}
INPUT = re.compile(r"(const )?(\w+)(?:\[([\d, ]+)\])? (\w+)(?: = ([-\d. ]+))?")


def write(path: Path, inputs: str, call: str) -> None:
    random, fed, stored = np.random.default_rng(0), [], []
    for is_stored, kind, dims, name, values in INPUT.findall(inputs):
        shape, dtype = json.loads(f"[{dims}]"), np.dtype(TYPES.get(kind, kind))
        if not is_stored:
            fed.append(f"{kind}[{dims}] {name}")
            continue
        drawn = random.random(shape) * (1 if dtype.kind == "f" else 60)
        array = np.resize(np.array(values.split(), float), shape) if values else drawn
        stored.append(numpy_helper.from_array(np.asarray(array).astype(dtype), name))
    outputs = OUTPUTS.get(re.split(r"\W", call)[0], "y")
    header = '<ir_version: 9, opset_import: ["" : 19]>'
    model = parser.parse_model(f"{header} g ({', '.join(fed)}) => () {{ {outputs} = {call} }}")
    model.graph.initializer.extend(stored)
    model.graph.output.extend(info for info in onnx.shape_inference.infer_shapes(model).graph.value_info)
    onnx.save(model, path)


if __name__ == "__main__":
    for index, case in enumerate(CASES.values()):
        write(Path(sys.argv[1], f"{index}.onnx"), *case)
    Path(sys.argv[1], "cases.json").write_text(json.dumps(list(CASES)))
