"""Writes the models of the WebGPU tests into a folder: seeded ones large enough for each tuned path, and fixtures."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper, parser

RANDOM = np.random.default_rng(5)
HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'

FIXTURES = {
    "chain": """(float[n] x) => (float[n] y) <float two = {2}, float one = {1}> {
        [double] a = Mul(x, two) [rectify] b = Relu(a) [shift] y = Add(b, one) }""",
    "pair": "(float[n] x) => (float[n] y, float[n] z, float[n] same) { y = Neg(x) z = Abs(x) same = Identity(x) }",
    "mixed": """(float[n] x) => (float[n] y) <int64 zero = {0}> {
        [negate] a = Neg(x) [widen] b = Cast<to = 11>(a) [root] c = Sqrt(b) [narrow] d = Cast<to = 1>(c)
        [total] y = CumSum(d, zero) }""",
    "types": """(int64[n] wide, bool[n] flags, uint8[n] bytes) => (int64[n] doubled, bool[n] flipped, uint8[n] wrapped) {
        doubled = Add(wide, wide) flipped = Not(flags) wrapped = Add(bytes, bytes) }""",
    "lookup": "(float[n] x, int64[m] at) => (float[m] y) { [pick] y = Gather(x, at) }",
    "divide": "(int32[n] a, int32[n] b) => (int32[n] y) { [split] y = Div(a, b) }",
    "rows": "(float[n, m] x) => (float[n, m] y) { y = Softmax(x) }",
    # Float32 sums taken in another order differ in their last bits, so with no tolerance "total" is the first to differ.
    "sum": """(float[n] x) => (float y) {
        [negate] a = Neg(x) [total] b = ReduceSum<keepdims = 0>(a) [square] y = Mul(b, b) }""",
}


def size(low: int, high: int) -> int:
    return int(RANDOM.integers(low, high + 1))


def noise(*shape: int, dtype: type = np.float32) -> np.ndarray:
    if np.issubdtype(dtype, np.integer):
        return RANDOM.integers(max(np.iinfo(dtype).min, -128), min(np.iinfo(dtype).max, 255), shape).astype(dtype)
    return RANDOM.uniform(-1, 1, shape).astype(dtype)


Case = tuple[str, str, dict[str, np.ndarray], dict[str, np.ndarray]]
"""A name, nodes that end in y, the feeds and the weights."""


def products() -> Iterator[Case]:
    for dtype in (np.float32, np.float16):
        kind = np.dtype(dtype).name
        for rows, depth, columns in [(size(630, 650), 24, 644), (size(5, 70), size(17, 70), size(5, 70)), (1, 520, 131)]:
            x, w = noise(rows, depth, dtype=dtype), noise(depth, columns, dtype=dtype)
            weights = {"w": w, "b": noise(columns, dtype=dtype)}
            yield f"{kind} product of {rows} rows", "p = MatMul(x, w) s = Add(p, b) y = Relu(s)", {"x": x}, weights
            yield f"{kind} transposed product of {rows} rows", "y = Gemm<transB = 1>(x, w)", {"x": x, "w": w.T}, {}
    for rows, depth in [(size(20, 50), 72), (size(20, 50), 37), (2, 260)]:
        zeros = {"xz": noise(dtype=np.uint8), "wz": noise(45, dtype=np.int8), "w": noise(depth, 45, dtype=np.int8)}
        feeds = {"x": noise(rows, depth, dtype=np.uint8)}
        yield f"int8 product, {rows} by {depth}", "y = MatMulInteger(x, w, xz, wz)", feeds, zeros
    for bits, block, rows in [(4, 32, 1), (4, 128, 3), (4, 16, 1), (8, 32, 2), (4, 32, 19)]:
        weights = {"w": noise(70, 256 // block, block * bits // 8, dtype=np.uint8), "s": noise(70, 256 // block)}
        node = f"y = com.microsoft.MatMulNBits<K = 256, N = 70, bits = {bits}, block_size = {block}>(x, w, s)"
        yield f"{bits}-bit blocks of {block}, {rows} rows", node, {"x": noise(rows, 256)}, weights


def windows() -> Iterator[Case]:
    for name, groups, channels, features in [("dense", 1, 12, 20), ("grouped", 2, 12, 20), ("depthwise", 120, 120, 120)]:
        weights = {"w": noise(features, channels // groups, 3, 3), "b": noise(features)}
        nodes = f"c = Conv<group = {groups}, pads = [1, 1, 1, 0], strides = [1, 2]>(x, w, b) r = Relu(c) "
        nodes += "y = MaxPool<kernel_shape = [2, 2], ceil_mode = 1, strides = [2, 2]>(r)"
        yield f"{name} convolution", nodes, {"x": noise(2, channels, size(9, 20), size(9, 20))}, weights
    node = "y = ConvTranspose<strides = [4], pads = [2, 2]>(x, w)"
    yield "transposed convolution", node, {"x": noise(1, 16, size(30, 50))}, {"w": noise(16, 12, 8)}
    scales = {"s": np.array([1, 1, 2, 1.5], np.float32)}
    yield "resize", 'y = Resize<mode = "linear">(x, , s)', {"x": noise(1, 3, size(9, 30), 14)}, scales


def rows() -> Iterator[Case]:
    for dtype, count, length in [(np.float32, 3, size(1100, 3000)), (np.float32, 70, 50), (np.float16, 9, 77)]:
        feeds, name = {"x": noise(count, length, dtype=dtype)}, f"{np.dtype(dtype).name} rows of {length}"
        yield f"softmax of {name}", "y = Softmax(x)", feeds, {}
        yield f"norm of {name}", "y = LayerNormalization(x, g)", feeds, {"g": noise(length, dtype=dtype)}
    long, tall = {"x": noise(2, size(70_000, 90_000))}, {"x": noise(size(3000, 4000), 7)}
    yield "sums of long rows", "y = ReduceSum(x, axes)", long, {"axes": np.array([1])}
    yield "means of long columns", "y = ReduceMean(x, axes)", tall, {"axes": np.array([0])}
    yield "the place of a maximum", "y = ArgMax<axis = 1>(x)", long, {}
    yield "running sums", "y = CumSum<reverse = 1>(x, axis)", tall, {"axis": np.array(0)}
    yield "the best few", "best, y = TopK<axis = 0>(x, k)", tall, {"k": np.array([9])}
    for queries, keys, depth in [(size(65, 90), size(130, 150), 16), (1, size(130, 150), 64), (5, 9, 262)]:
        feeds = {name: noise(2, length, depth) for name, length in [("q", queries), ("k", keys), ("v", keys)]}
        feeds["mask"] = noise(queries, keys)
        nodes = "t = Transpose<perm = [0, 2, 1]>(k) s = MatMul(q, t) m = Add(s, mask) p = Softmax(m) y = MatMul(p, v)"
        yield f"attention of {queries} queries", nodes, feeds, {}
    weights = {"w": noise(1, 560, 9) / 3, "r": noise(1, 560, 140) / 12}
    yield "a wide LSTM", "y = LSTM<hidden_size = 140>(x, w, r)", {"x": noise(4, 2, 9)}, weights
    parts = {f"x{index}": noise(3, size(1, 6), dtype=np.uint8) for index in range(40)}
    yield "forty parts joined", f"y = Concat<axis = 1>({', '.join(parts)})", parts, {}


def model_of(nodes: str, feeds: dict[str, np.ndarray], weights: dict[str, np.ndarray]) -> ModelProto:
    model = parser.parse_model(f"{HEADER} case () => (float y) {{ {nodes} }}")
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.UNDEFINED, None))
    for name, feed in feeds.items():
        element = helper.np_dtype_to_tensor_dtype(feed.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, element, feed.shape))
    model.graph.initializer.extend(numpy_helper.from_array(weight, name) for name, weight in weights.items())
    return model


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in FIXTURES.items():
        (folder / f"{name}.onnx").write_bytes(parser.parse_model(f"{HEADER} {name} {text}").SerializeToString())
    dense = model_of("y = MatMul(x, w)", {"x": noise(1, 64)}, {"w": np.eye(64, dtype=np.float32) * 3})
    (folder / "weighted.onnx").write_bytes(dense.SerializeToString())
    index = []
    for number, (name, nodes, feeds, weights) in enumerate([*products(), *windows(), *rows()]):
        (folder / f"{number}.onnx").write_bytes(model_of(nodes, feeds, weights).SerializeToString())
        for feed_name, feed in feeds.items():
            (folder / f"{number}.{feed_name}").write_bytes(feed.tobytes())
        index.append({"name": name, "feeds": [[key, feed.dtype.name, feed.shape] for key, feed in feeds.items()]})
    (folder / "index.json").write_text(json.dumps(index))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
