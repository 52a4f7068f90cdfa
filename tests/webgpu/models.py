"""Writes the models of the WebGPU tests into a folder: seeded ones large enough for each tuned path, and fixtures."""

import json
import sys
from collections.abc import Iterator
from itertools import chain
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
    "long": "(float[n, n] x) => (float[n, n] y40) { y0 = Neg(x) "
    + " ".join(f"y{step + 1} = MatMul(y{step}, x)" for step in range(40))
    + " }",
    "twice": "(float[n, m] x) => (float[n, m] y) { a = Softmax(x) y = Softmax<axis = 0>(a) }",
    # With a long x, each tensor between the first node and the last is larger than any buffer.
    "outer": """(float[n, 1] x, float[1, n] z) => (float[n] y, float[1] w) <int64[1] axes = {1}> {
        [product] a = Mul(x, z) [sine] b = Sin(a) [weigh] c = Softmax(b) [turn] d = Transpose(c)
        [total] y = ReduceSum<keepdims = 0>(d, axes) [apart] w = ReduceMax<keepdims = 0>(z, axes) }""",
    "rows": "(float[n, m] x) => (float[n, m] y) { y = Softmax(x) }",
    # Float32 sums taken in another order differ in their last bits, so with no tolerance "total" is the first to differ.
    "sum": """(float[n] x) => (float y) {
        [negate] a = Neg(x) [total] b = ReduceSum<keepdims = 0>(a) [square] y = Mul(b, b) }""",
}
for kind in ("float", "float16"):
    # "last" is each sequence's length less one, as exporters compute it from the mask.
    FIXTURES[f"grouped-{kind}"] = f"""({kind}[b, n, 32] x, int64[b, t] mask, {kind}[b, 2, p, 8] pk, {kind}[b, 2, p, 8] pv)
        => ({kind}[b, n, 32] y, {kind}[b, 2, t, 8] k, {kind}[b, 2, t, 8] v) <int64[1] one = {{1}}, int64 second = {{1}}> {{
        counts = ReduceSum<keepdims = 0>(mask, one) less = Sub(counts, second) last = Cast<to = 6>(less)
        sizes = Shape(mask) length = Gather(sizes, second) total = Cast<to = 6>(length)
        nk, nv = Split<axis = 2, num_outputs = 2>(x)
        y, k, v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(x, nk, nv, pk, pv, last, total) }}"""
    for name, attention in {
        "heads": "com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>(x, nk, nv, , , , pk, pv)",
        "standard": "Attention<q_num_heads = 2, kv_num_heads = 2, is_causal = 1>(x, nk, nv, , pk, pv)",
    }.items():
        FIXTURES[f"{name}-{kind}"] = f"""({kind}[b, n, 32] x, int64[b, t] mask, {kind}[b, 2, p, 16] pk, {kind}[b, 2, p, 16] pv)
            => ({kind}[b, n, 32] y, {kind}[b, 2, t, 16] k, {kind}[b, 2, t, 16] v) {{
            nk = Abs(x) nv = Neg(x) y, k, v = {attention} }}"""
    # The keys grow along their last axis, and the mask is computed from its shape alone.
    FIXTURES[f"joined-{kind}"] = f"""({kind}[b, n, 32] x, int64[b, t] mask, {kind}[b, 2, 16, p] pk, {kind}[b, 2, p, 16] pv)
        => ({kind}[b, 2, n, 16] y, {kind}[b, 2, 16, t] k, {kind}[b, 2, t, 16] v)
        <int64[4] heads = {{0, 0, 2, 16}}, int64 zero = {{0}}, int64 second = {{1}}> {{
        split = Reshape(x, heads) q = Transpose<perm = [0, 2, 1, 3]>(split) nk = Transpose<perm = [0, 2, 3, 1]>(split)
        nv = Neg(q) k = Concat<axis = 3>(pk, nk) v = Concat<axis = 2>(pv, nv)
        sizes = Shape(mask) length = Gather(sizes, second) places = Range(zero, length, second)
        cast = CastLike(places, x) bias = Sin(cast) s = MatMul(q, k) m = Add(s, bias) w = Softmax(m) y = MatMul(w, v) }}"""


def size(low: int, high: int) -> int:
    return int(RANDOM.integers(low, high + 1))


def noise(*shape: int, dtype: type = np.float32) -> np.ndarray:
    if np.issubdtype(dtype, np.integer):
        return RANDOM.integers(max(np.iinfo(dtype).min, -128), min(np.iinfo(dtype).max, 255), shape).astype(dtype)
    return RANDOM.uniform(-1, 1, shape).astype(dtype)


Case = tuple[str, str, str, dict[str, np.ndarray], dict[str, np.ndarray]]
"""A name, a kernel that must run, nodes that end in y, the feeds and the weights."""

TILED, VECTOR = "tiled product", "matrix-vector product"


def products() -> Iterator[Case]:
    for dtype in (np.float32, np.float16):
        kind = np.dtype(dtype).name
        shapes = [
            (size(300, 330), 40, 324),
            (size(33, 70), size(300, 400), size(33, 70)),
            (7, 19, 11),
            (1, 520, 131),
            (3, 77, 9),
        ]
        for rows, depth, columns in shapes:
            x, w = noise(rows, depth, dtype=dtype), noise(depth, columns, dtype=dtype)
            weights, kernel = {"w": w, "b": noise(columns, dtype=dtype)}, TILED if rows > 4 else VECTOR
            yield (
                f"{kind} product of {rows} rows",
                kernel,
                "p = MatMul(x, w) s = Add(p, b) y = Relu(s)",
                {"x": x},
                weights,
            )
            yield (
                f"{kind} transposed product of {rows} rows",
                kernel,
                "y = Gemm<transB = 1>(x, w)",
                {"x": x, "w": w.T},
                {},
            )
    yield "small matrices", "small product", "y = MatMul(x, w)", {"x": noise(301, 3, 3), "w": noise(301, 3, 1)}, {}
    yield "few columns", VECTOR, "y = MatMul(x, w)", {"x": noise(45, 300)}, {"w": noise(300, 2)}
    for rows, depth in [(size(20, 50), 72), (size(20, 50), 520), (size(20, 50), 37), (2, 260)]:
        zeros = {"xz": noise(dtype=np.uint8), "wz": noise(45, dtype=np.int8), "w": noise(depth, 45, dtype=np.int8)}
        feeds, kernel = {"x": noise(rows, depth, dtype=np.uint8)}, TILED if rows > 4 else VECTOR
        yield f"int8 product, {rows} by {depth}", kernel, "y = MatMulInteger(x, w, xz, wz)", feeds, zeros


def overflows() -> Iterator[Case]:
    """Values that are too large for a half, until the next step shrinks them."""
    large, tiny = np.float16(400), np.float16(1e-3)
    for rows, columns, kernel in [(2, 8, VECTOR), (40, 36, TILED)]:
        feeds, w = {"x": noise(rows, 64, dtype=np.float16) * large}, abs(noise(64, columns, dtype=np.float16))
        yield (
            f"float16 squares, then a product of {rows} rows",
            kernel,
            "s = Mul(x, x) y = MatMul(s, w)",
            feeds,
            {"w": w * tiny},
        )
        nodes = "p = MatMul(x, w) y = LayerNormalization(p, g)"
        yield (
            f"float16 product of {rows} rows, then a norm",
            kernel,
            nodes,
            feeds,
            {"w": w * large, "g": np.ones(columns, np.float16)},
        )
    nodes = "s = Mul(x, x) t = ReduceSum<keepdims = 0>(s, axes) c = Concat<axis = 0>(t, t, t, t) y = Sqrt(c)"
    yield "float16 sums of squares, then roots", "team fold", nodes, feeds, {"axes": np.array([1])}


def blocks() -> Iterator[Case]:
    def case(name: str, kernel: str, x: np.ndarray, bits: int, block: int, level: int = 0, zeros: bool = False) -> Case:
        depth = x.shape[1]
        weights = {
            "w": noise(70, depth // block, block * bits // 8, dtype=np.uint8),
            "s": noise(70, depth // block, dtype=x.dtype),
        }
        weights |= {"z": noise(70, (depth // block * bits + 7) // 8, dtype=np.uint8)} if zeros else {}
        attributes = f"K = {depth}, N = 70, bits = {bits}, block_size = {block}, accuracy_level = {level}"
        return name, kernel, f"y = com.microsoft.MatMulNBits<{attributes}>(x, {', '.join(weights)})", {"x": x}, weights

    chunks = "blockwise matrix-vector product"
    for bits, block, rows, kernel in [
        (4, 32, 1, chunks),
        (4, 128, 3, chunks),
        (4, 16, 1, VECTOR),
        (8, 32, 2, chunks),
        (2, 64, 1, chunks),
        (4, 32, 19, TILED),
    ]:
        yield case(f"{bits}-bit blocks of {block}, {rows} rows", kernel, noise(rows, 384), bits, block, zeros=rows > 1)
    for rows, kernel in [(1, chunks), (37, TILED)]:
        yield case(f"float16 4-bit blocks, {rows} rows", kernel, noise(rows, 160, dtype=np.float16), 4, 32)
    for block, zeros in [(32, False), (64, True)]:
        # Whole numbers with a 127 in each block of 32 round to themselves.
        x = RANDOM.integers(-127, 128, (size(17, 70), 448)).astype(np.float32)
        x[:, ::32] = 127
        yield case(f"rounded activations, in blocks of {block}", "rounded product", x / 64, 4, block, 4, zeros)
    stacks = {
        "u": noise(5, 64, 32, dtype=np.uint8),
        "us": noise(5, 64, 2) / 30,
        "d": noise(5, 64, 32, dtype=np.uint8),
        "ds": noise(5, 64, 2) / 30,
    }
    node = 'y = com.microsoft.QMoE<k = 2, activation_type = "relu", expert_weight_bits = 4, block_size = 32>(x, r, u, us, , d, ds)'
    yield "chosen experts", chunks, node, {"x": noise(7, 64), "r": noise(7, 5)}, stacks


def windows() -> Iterator[Case]:
    depthwise = "depthwise convolution"
    for name, kernel, groups, channels, features in [
        ("dense", TILED, 1, 12, 20),
        ("grouped", TILED, 2, 12, 20),
        ("depthwise", depthwise, 120, 120, 120),
    ]:
        weights = {"w": noise(features, channels // groups, 3, 3), "b": noise(features)}
        nodes = f"c = Conv<group = {groups}, pads = [1, 1, 1, 0], strides = [1, 2]>(x, w, b) r = Relu(c) "
        nodes += "y = MaxPool<kernel_shape = [2, 2], ceil_mode = 1, strides = [2, 2]>(r)"
        yield f"{name} convolution", kernel, nodes, {"x": noise(2, channels, size(9, 20), size(9, 20))}, weights
    nodes = "c = Conv(x, w) y = Conv<group = 7, pads = [2, 4, 0, 3], dilations = [1, 2]>(c, d)"
    yield (
        "depthwise after a convolution",
        depthwise,
        nodes,
        {"x": noise(1, 5, 11, 13)},
        {"w": noise(7, 5, 1, 1), "d": noise(14, 1, 5, 5)},
    )
    for channels, kinds in [(12, (np.uint8, np.int8)), (8, (np.int8, np.uint8)), (5, (np.uint8, np.uint8))]:
        weights = {
            "w": noise(21, channels, 3, 3, dtype=kinds[1]),
            "xz": noise(dtype=kinds[0]),
            "wz": noise(21, dtype=kinds[1]),
        }
        node = "y = ConvInteger<pads = [1, 0, 1, 2], strides = [2, 1]>(x, w, xz, wz)"
        yield (
            f"int8 convolution of {channels} channels",
            TILED,
            node,
            {"x": noise(2, channels, 9, 11, dtype=kinds[0])},
            weights,
        )
    weights = {"w": noise(6, 1, 3, 3, dtype=np.int8), "xz": noise(dtype=np.uint8)}
    node = "y = ConvInteger<group = 6, pads = [1, 1, 1, 1]>(x, w, xz)"
    yield "int8 depthwise", depthwise, node, {"x": noise(1, 6, 7, 9, dtype=np.uint8)}, weights
    x = noise(1, 128, 45, 42)
    x[0, 3, 10, 10] = np.nan
    nodes = "c = Conv<pads = [1, 1, 1, 1]>(x, w) n = IsNaN(c) y = Where(n, one, c)"
    yield (
        "Winograd, with a NaN",
        "winograd transform",
        nodes,
        {"x": x},
        {"w": noise(130, 128, 3, 3) / 20, "one": np.float32(1)},
    )
    node = "y = ConvTranspose<strides = [4], pads = [2, 2]>(x, w)"
    yield "transposed convolution", TILED, node, {"x": noise(1, 16, size(30, 50))}, {"w": noise(16, 12, 8)}
    scales = {"s": np.array([1, 1, 2, 1.5], np.float32)}
    yield "resize", "fold", 'y = Resize<mode = "linear">(x, , s)', {"x": noise(1, 3, size(9, 30), 14)}, scales


def rows() -> Iterator[Case]:
    for dtype, count, length in [(np.float32, 3, size(1100, 3000)), (np.float32, 70, 50), (np.float16, 9, 77)]:
        feeds, name = {"x": noise(count, length, dtype=dtype)}, f"{np.dtype(dtype).name} rows of {length}"
        yield f"softmax of {name}", "softmax", "y = Softmax(x)", feeds, {}
        yield f"norm of {name}", "norm", "y = LayerNormalization(x, g)", feeds, {"g": noise(length, dtype=dtype)}
    long, tall = {"x": noise(2, size(70_000, 90_000))}, {"x": noise(size(3000, 4000), 7)}
    yield "sums of long rows", "team fold", "y = ReduceSum(x, axes)", long, {"axes": np.array([1])}
    yield "means of long columns", "fold", "y = ReduceMean(x, axes)", tall, {"axes": np.array([0])}
    yield "the place of a maximum", "team fold", "y = ArgMax<axis = 1>(x)", long, {}
    yield "running sums", "scan", "y = CumSum<reverse = 1>(x, axis)", tall, {"axis": np.array(0)}
    yield "the best few", "sort", "best, y = TopK<axis = 0>(x, k)", tall, {"k": np.array([9])}
    yield "the best of a vocabulary", "sort", "best, y = TopK(x, k)", long, {"k": np.array([50])}
    yield (
        "the worst of many ties",
        "merge",
        "best, y = TopK<largest = 0>(x, k)",
        {"x": np.round(noise(2, 4500) * 99)},
        {"k": np.array([2500])},
    )
    weights = {"w": noise(1, 560, 9) / 3, "r": noise(1, 560, 140) / 12}
    yield "a wide LSTM", "recurrent", "y = LSTM<hidden_size = 140>(x, w, r)", {"x": noise(4, 2, 9)}, weights
    parts = {f"x{index}": noise(3, size(1, 6), dtype=np.uint8) for index in range(40)}
    yield "forty parts joined", "map", f"y = Concat<axis = 1>({', '.join(parts)})", parts, {}


def attentions() -> Iterator[Case]:
    for heads, queries, keys, depth in [
        (2, size(65, 90), size(130, 150), 16),
        (64, 35, 67, 8),
        (2, 1, size(500, 600), 64),
        (2, 5, 9, 262),
    ]:
        feeds = {name: noise(heads, length, depth) for name, length in [("q", queries), ("k", keys), ("v", keys)]}
        feeds["mask"] = noise(queries, keys)
        nodes = "t = Transpose<perm = [0, 2, 1]>(k) s = MatMul(q, t) m = Add(s, mask) p = Softmax(m) y = MatMul(p, v)"
        yield f"attention of {queries} queries", "attention", nodes, feeds, {}
    for dtype, fresh, seen, window in [
        (np.float32, 1, 333, 150),
        (np.float16, 1, 260, -1),
        (np.float32, 300, 0, 70),
        (np.float16, 21, 0, -1),
    ]:
        feeds = {name: noise(1, fresh, heads * 40, dtype=dtype) * 3 for name, heads in [("q", 6), ("k", 2), ("v", 2)]}
        feeds |= {name: noise(1, 2, seen, 40, dtype=dtype) * 3 for name in ("pk", "pv")}
        weights = {
            "last": np.array([seen + fresh - 1], np.int32),
            "total": np.int32(seen + fresh),
            "sinks": noise(6, dtype=dtype) * 4,
        }
        attributes = f"num_heads = 6, kv_num_heads = 2, softcap = 5.0, local_window_size = {window}"
        node = (
            f"y, ck, cv = com.microsoft.GroupQueryAttention<{attributes}>(q, k, v, pk, pv, last, total, , , , , sinks)"
        )
        name = f"{np.dtype(dtype).name} grouped heads with a softcap and sinks, {fresh} after {seen}"
        yield name, "attention merge" if seen + fresh > 200 else "attention", node, feeds, weights
    feeds = {name: noise(2, 5, heads * width) / 4 for name, heads, width in [("q", 4, 70), ("k", 2, 70), ("v", 2, 9)]}
    feeds |= {"s": noise(2, 2, 70, 9), "g": -abs(noise(2, 5, 2)), "b": abs(noise(2, 5, 2))}
    node = 'y, t = com.microsoft.LinearAttention<q_num_heads = 4, kv_num_heads = 2, update_rule = "gated_delta">(q, k, v, s, g, b)'
    yield "linear attention", "linear attention", node, feeds, {}


def model_of(nodes: str, feeds: dict[str, np.ndarray], weights: dict[str, np.ndarray]) -> ModelProto:
    model = parser.parse_model(f"{HEADER} case () => (float y) {{ {nodes} }}")
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.UNDEFINED, None))
    for name, feed in feeds.items():
        element = helper.np_dtype_to_tensor_dtype(feed.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, element, feed.shape))
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(weight), name) for name, weight in weights.items()
    )
    return model


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in FIXTURES.items():
        header = HEADER.replace("21", "23") if name.startswith("standard") else HEADER
        (folder / f"{name}.onnx").write_bytes(parser.parse_model(f"{header} fixture {text}").SerializeToString())
    dense = model_of("y = MatMul(x, w)", {"x": noise(1, 64)}, {"w": np.eye(64, dtype=np.float32) * 3})
    (folder / "weighted.onnx").write_bytes(dense.SerializeToString())
    index = []
    for number, (name, kernel, nodes, feeds, weights) in enumerate(
        chain(products(), overflows(), blocks(), windows(), rows(), attentions())
    ):
        (folder / f"{number}.onnx").write_bytes(model_of(nodes, feeds, weights).SerializeToString())
        for feed_name, feed in feeds.items():
            (folder / f"{number}.{feed_name}").write_bytes(feed.tobytes())
        index.append(
            {
                "name": name,
                "kernel": kernel,
                "feeds": [[key, feed.dtype.name, feed.shape] for key, feed in feeds.items()],
            }
        )
    (folder / "index.json").write_text(json.dumps(index))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
