"""The operators of ONNX Runtime's own domain, against that runtime."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from case import Case
from networks import codes, recurrent_inputs, scales, small, weight_codes
from onnx import TensorProto, helper
from oracle import floats, ints, noise, one_node, rng

INT4, UINT4 = (helper.tensor_dtype_to_np_dtype(code) for code in (TensorProto.INT4, TensorProto.UINT4))


def microsoft(operator: str, *inputs: object, **settings: object) -> Case:
    return one_node(f"com.microsoft:{operator}", 1, *inputs, **settings)


def int32(values: object) -> np.ndarray:
    return ints(values, np.int32)


def fused() -> Iterator[Case]:
    x, bias = noise(2, 3, 8), noise(8)
    yield from [microsoft("Gelu", x), microsoft("BiasGelu", x, bias), microsoft("FastGelu", x)]
    yield from [microsoft("FastGelu", x, bias), microsoft("QuickGelu", x), microsoft("QuickGelu", x, alpha=1.0)]
    image, weights = noise(1, 4, 6, 5), small(6, 2, 3, 3)
    activations = {"Relu": None, "Tanh": None, "Sigmoid": None, "LeakyRelu": [0.2], "Clip": [-1.0, 2.0]}
    for name, parameters in (activations | {"HardSigmoid": [0.1, 0.4]}).items():
        settings = {"group": 2, "pads": [1, 1, 1, 1], "activation": name, "activation_params": parameters}
        yield microsoft("FusedConv", image, weights, noise(6), **settings)
        yield microsoft("FusedConv", image, weights, None, noise(1, 6, 6, 5), **settings)
    alpha, beta = {"activation_alpha": 0.3}, {"activation_beta": 0.6}
    activations = {"Relu": {}, "Softsign": {}, "Elu": alpha, "LeakyRelu": alpha, "HardSigmoid": alpha | beta}
    for name, parameters in (activations | {"Selu": alpha | {"activation_gamma": 2.0}}).items():
        yield microsoft(
            "FusedGemm", noise(3, 4), small(5, 4), noise(5), transB=1, alpha=0.5, activation=name, **parameters
        )
    cubes = noise(3, 3, 3, 3), noise(3, 3, 3, 3)
    for flags in product([0, 1], repeat=4):
        transposes = dict(zip(["transA", "transB", "transBatchA", "transBatchB"], flags, strict=True))
        yield microsoft("FusedMatMul", *cubes, alpha=0.25, **transposes)
    yield microsoft("FusedMatMul", noise(4), noise(2, 5, 4), transA=1, transB=1)
    yield microsoft("TransposeMatMul", noise(4, 2), noise(4, 3), transA=1)
    yield microsoft("GridSample", image, small(1, 2, 3, 2), mode="bilinear", padding_mode="border")
    yield microsoft("CausalConvWithState", x, small(3, 1, 4), noise(3), noise(2, 3, 3), activation="silu", outputs=2)
    recurrence = [
        small(2, 3, 8),
        small(2, 3, 4),
        small(2, 3, 6),
        small(2, 2, 2, 3),
        -abs(small(2, 3, 2)),
        small(2, 3, 2),
    ]
    yield microsoft("LinearAttention", *recurrence, q_num_heads=4, kv_num_heads=2, outputs=2)


def fused_norms() -> Iterator[Case]:
    x, scale = noise(2, 3, 8), noise(8)
    for skip in [noise(2, 3, 8), noise(1, 3, 8), noise(3, 8)]:
        yield microsoft("SkipLayerNormalization", x, skip, scale)
        yield microsoft("SkipLayerNormalization", x, skip, scale, noise(8), noise(8), epsilon=0.5, outputs=4)
        yield microsoft("SkipSimplifiedLayerNormalization", x, skip, scale, noise(8), epsilon=0.5)
    ids, segments, mask = int32([[4, 0, 9], [1, 1, 2]]), int32([[0, 0, 1], [0, 1, 1]]), int32([[1, 1, 1], [1, 0, 0]])
    words, places, shift = noise(10, 8), noise(5, 8), noise(8)
    yield microsoft("EmbedLayerNormalization", ids, None, words, places, None, scale, shift, outputs=2)
    for positions in [None, int32([[4, 2, 0]]), int32([[0, 1, 2], [3, 3, 4]])]:
        inputs = [ids, segments, words, places, noise(2, 8), scale, shift, mask, positions]
        yield microsoft("EmbedLayerNormalization", *inputs, epsilon=0.1, outputs=3)
    tables = [codes(np.uint8, *shape) for shape in [(10, 8), (5, 8), (2, 8), (8,), (8,)]]
    parameters = [scales() for _ in tables] + [codes(np.uint8) for _ in tables]
    yield microsoft("QEmbedLayerNormalization", ids, segments, *tables, mask, *parameters, outputs=2)


def attention() -> Iterator[Case]:
    def flags(*shape: int) -> np.ndarray:
        return int32(rng.integers(0, 3, shape) > 0)

    x, weights, bias = small(2, 3, 5), small(5, 24), small(24)
    q, k, v = small(2, 3, 8), small(2, 4, 8), small(2, 4, 12)
    for mask in [None, int32([3, 1]), int32([3, 2, 1, 0]), int32([[1, 0, 1], [1, 1, 0]]), flags(2, 3, 3)]:
        yield microsoft("Attention", x, weights, bias, mask, num_heads=2, mask_filter_value=-2.0)
        yield microsoft("Attention", x, weights, bias, mask, None, small(1, 2, 3, 3), num_heads=2, scale=0.9)
    yield microsoft("Attention", x, weights, bias, num_heads=2, qkv_hidden_sizes=[6, 6, 12])
    for past in [small(2, 2, 2, 4, 4), small(2, 2, 2, 0, 4)]:
        mask = np.ones((2, past.shape[3] + 3), np.int32)
        mask[1, 1] = 0
        yield microsoft("Attention", x, weights, bias, mask, past, num_heads=2, unidirectional=1, outputs=2)
    for scale, zero in [(scales(), weight_codes(np.int8)), (scales(24), weight_codes(np.int8, 24))]:
        operands = [codes(np.uint8, 2, 3, 5), weight_codes(np.int8, 5, 24), bias, scales() / 4, scale]
        yield microsoft("QAttention", *operands, int32([3, 2]), codes(np.uint8), zero, num_heads=2)

    for mask in [None, int32([4, 2]), flags(2, 4), flags(2, 3, 4)]:
        yield microsoft("MultiHeadAttention", q, k, v, small(28), mask, num_heads=2)
        yield microsoft("MultiHeadAttention", q, k, v, None, mask, small(2, 1, 3, 4), num_heads=2, scale=0.3)
    for length, unidirectional in product([1, 3], [0, 1]):
        new = [small(2, length, 8) for _ in range(3)]
        inputs = [*new, small(24), None, None, small(2, 2, 5, 4), small(2, 2, 5, 4)]
        yield microsoft("MultiHeadAttention", *inputs, num_heads=2, unidirectional=unidirectional, outputs=3)
    yield microsoft("MultiHeadAttention", q, small(2, 2, 5, 4), small(2, 2, 5, 4), small(24), num_heads=2)
    # The last query sees every key, however many are new.
    causal = {"num_heads": 2, "unidirectional": 1}
    for queries, keys in [(1, 5), (3, 5), (4, 2)]:
        new = [small(2, length, 8) for length in (queries, keys, keys)]
        yield microsoft("MultiHeadAttention", *new, **causal)
        yield microsoft("MultiHeadAttention", *new, None, None, None, *small(2, 2, 2, 3, 4), outputs=3, **causal)
        yield microsoft("MultiHeadAttention", new[0], *small(2, 2, 2, keys, 4), None, int32([keys, 1]), **causal)


def angles(pairs: int) -> list[np.ndarray]:
    turns = noise(24, pairs)
    return [np.cos(turns), np.sin(turns)]


def rotary() -> Iterator[Case]:
    for interleaved, ids in product([0, 1], [ints([5]), ints([[0, 1, 2], [9, 7, 23]])]):
        yield microsoft("RotaryEmbedding", noise(2, 3, 16), ids, *angles(4), interleaved=interleaved)
        yield microsoft("RotaryEmbedding", noise(2, 2, 3, 8), ids, *angles(4), interleaved=interleaved)
        part = {"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": interleaved}
        yield microsoft("RotaryEmbedding", noise(2, 3, 16), ids, *angles(2), **part)


def group_query() -> Iterator[Case]:
    def step(length: int, ends: list[int], room: int | None, *extra: object, **settings: object) -> Case:
        """Four query heads of depth 32 on two key heads. The cache is zero past what it holds."""
        batch = len(ends)
        new = [small(batch, length, heads * 32) for heads in (4, 2, 2)]
        if settings.pop("packed", False):
            new = [np.concatenate(new, -1), None, None]
        past = [None, None]
        if room is not None:
            is_held = np.arange(room) < ints(ends)[:, None] - length
            past = [small(batch, 2, room, 32) * is_held[:, None, :, None] for _ in past]
        settings = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3} | settings
        return microsoft("GroupQueryAttention", *new, *past, int32(ends) - 1, int32(max(ends)), *extra, **settings)

    # Prompts, single tokens, a later chunk, sequences of unequal length, and caches with room to spare.
    steps = [(5, [5, 5], 0), (5, [5], None), (1, [7], 6), (3, [7], 4), (1, [7, 4], 6), (1, [3, 6], 12), (4, [4], 12)]
    for shape in steps:
        yield step(*shape)
        yield step(*shape, *angles(16), do_rotary=1, packed=True)
        yield step(*shape, *angles(8), do_rotary=1, rotary_interleaved=1, local_window_size=3, scale=0.5)
        yield step(*shape, softcap=0.3, smooth_softmax=1)
    yield step(5, [5, 3], 0, *angles(16), do_rotary=1)
    yield step(1, [7, 4], 6, *angles(16), ints([[20], [2]]), do_rotary=1)
    for heads in [1, 4]:
        yield step(3, [7], 4, None, None, None, noise(1, heads, 3, 7))
    yield step(3, [7], 4, None, None, None, None, noise(4))
    yield step(3, [7], 4, qk_output=2, outputs=4)
    yield step(3, [7], 4, qk_output=1, outputs=4)
    yield step(3, [7], 4, causal=0)
    yield step(30, [80], 50, None, None, None, noise(1, 1, 30, 80), noise(4), local_window_size=9, softcap=2.0)


def windowed_cache() -> Iterator[Case]:
    def step(length: int, ends: list[int], capacity: int, *extra: object, **settings: object) -> Case:
        """With a window of four. The outputs are cut to the rows that every sequence holds: the rest are unspecified."""
        batch, at_once = len(ends), capacity - 3
        new = [small(batch, length, heads * 32) for heads in (4, 2, 2)]
        settings |= {"num_heads": 4, "kv_num_heads": 2, "local_window_size": 4, "sliding_window_cache": 1, "outputs": 3}
        past = small(2, batch, 2, capacity, 32)
        case = microsoft("GroupQueryAttention", *new, *past, int32(ends) - 1, int32(max(ends)), *extra, **settings)
        held = min(end if end <= capacity else end + (capacity - end) // at_once * at_once for end in ends)
        graph = case.model.graph
        for name, value in [("start", 0), ("held", held), ("axis", 2)]:
            graph.initializer.append(helper.make_tensor(name, TensorProto.INT64, [1], [value]))
        for index in (1, 2):
            graph.node[0].output[index] = f"whole{index}"
            graph.node.append(helper.make_node("Slice", [f"whole{index}", "start", "held", "axis"], [f"y{index}"]))
            case.expected[f"y{index}"] = case.expected[f"y{index}"][:, :, :held]
        return case

    # Prompts that fit and that do not, tokens on each side of an eviction, a long later chunk, and unequal sequences.
    for capacity, (length, ends) in product([4, 7], [(3, [3]), (9, [9, 9]), (1, [7]), (1, [8]), (9, [20]), (1, [12, 3])]):
        yield step(length, ends, capacity, *angles(16), do_rotary=1)
    yield step(1, [12, 9], 6, None, None, None, noise(1, 4, 1, 12), noise(4), softcap=2.0)
    yield step(3, [13], 6, None, None, None, noise(1, 1, 3, 13))


def blocked() -> Iterator[Case]:
    for bits, (depth, block) in product([2, 4, 8], [(64, 32), (41, 16), (20, 128)]):
        blocks, a = -(-depth // block), small(2, 3, depth)
        weights, factors = codes(np.uint8, 5, blocks, block * bits // 8), scales(5, blocks) * 8 / 2**bits
        sizes = {"K": depth, "N": 5, "bits": bits, "block_size": block}
        yield microsoft("MatMulNBits", a, weights, factors, **sizes)
        zeros = codes(np.uint8, 5 * -(-blocks * bits // 8))
        yield microsoft("MatMulNBits", a[0, :1], weights, factors.ravel(), zeros, None, noise(5), **sizes)
        if bits == 4:
            yield microsoft("MatMulNBits", a, weights, factors, abs(noise(5, blocks)), **sizes)
            yield microsoft("MatMulNBits", a, weights, factors, None, int32(rng.integers(0, blocks, depth)), **sizes)
    for kind, (depth, columns) in product([0, 1], [(32, 4), (7, 5)]):
        count, sizes = depth * columns, {"K": depth, "N": columns, "block_size": 16, "quant_type": kind}
        yield microsoft(
            "MatMulBnb4", noise(2, 3, depth), codes(np.uint8, -(-count // 2)), noise(-(-count // 16)), **sizes
        )

    indices = ints([[3, -1, 0], [5, 5, -6]])
    for bits in [2, 4, 8]:
        data, settings = codes(np.uint8, 6, 48 * bits // 8), {"bits": bits, "block_size": 16, "stored": (0,)}
        yield microsoft("GatherBlockQuantized", data, indices, scales(6, 3), **settings)
        zeros = codes(np.uint8, 6, -(-3 * bits // 8))
        yield microsoft("GatherBlockQuantized", data, int32([1, 6, -7]), scales(6, 3), zeros, **settings)
    for dtype, axis, blocked_axis in product([INT4, UINT4], [0, 1], [0, 1, -1]):
        shape = [20, 18, 35]
        data = (codes(np.uint8, *shape) // 16).astype(dtype)
        shape[blocked_axis] = -(-shape[blocked_axis] // 16)
        zeros = (codes(np.uint8, *shape) // 16).astype(dtype) if axis else None
        settings = {"gather_axis": axis, "quantize_axis": blocked_axis, "block_size": 16}
        yield microsoft("GatherBlockQuantized", data, indices, scales(*shape), zeros, stored=(0, 3), **settings)


def integer_products() -> Iterator[Case]:
    x, a = noise(2, 3, 9), codes(np.uint8, 2, 3, 9)
    for dtype, columns in product([np.uint8, np.int8], [(), (5,)]):
        weights, scale, zero = weight_codes(dtype, 9, 5), scales(*columns), weight_codes(dtype, *columns)
        yield microsoft("DynamicQuantizeMatMul", x, weights, scale)
        yield microsoft("DynamicQuantizeMatMul", x, weights, scale, zero, noise(5))
        yield microsoft("MatMulIntegerToFloat", a, weights, scales(1), scale)
        yield microsoft("MatMulIntegerToFloat", a, weights, scales(), scale, codes(np.uint8), zero, noise(5))
        left, bias = [scales(), codes(np.uint8)], int32(noise(5) * 99)
        yield microsoft("QGemm", a[0].T, *left, weights, scale, zero, bias, transA=1, alpha=0.5)
        yield microsoft("QGemm", a[0], *left, weights.T, scale, zero, bias, scales() * 9, codes(np.uint8), transB=1)
    for direction, columns in product(["forward", "reverse", "bidirectional"], [(), (16,)]):
        count = 2 if direction == "bidirectional" else 1
        x, _, _, bias, _, *states = recurrent_inputs(4, count)
        weights = [weight_codes(np.int8, count, 6, 16), weight_codes(np.int8, count, 4, 16)]
        tables = [scales(count, *columns), np.zeros((count, *columns), np.int8)] * 2
        settings = {"hidden_size": 4, "direction": direction, "outputs": 3}
        yield microsoft("DynamicQuantizeLSTM", x, *weights, *[None] * 5, *tables, **settings)
        yield microsoft("DynamicQuantizeLSTM", x, *weights, bias, None, *states, *tables, clip=0.8, **settings)
        # Which states share a range once a sequence has ended is not specified, so rounding may differ.
        ragged = microsoft("DynamicQuantizeLSTM", x, *weights, bias, int32([5, 0, 3]), *states, *tables, **settings)
        ragged.atol = 0.02
        yield ragged


def linear_codes() -> Iterator[Case]:
    for dtype in [np.uint8, np.int8]:

        def tensor(*shape: int, dtype: type = dtype) -> list[np.ndarray]:
            return [codes(dtype, *shape), scales(), weight_codes(dtype)]

        x, output = tensor(2, 4, 6, 5), [scales(), codes(dtype)]
        yield microsoft("QuantizeLinear", noise(3, 4), scales(4), codes(dtype, 4), axis=1)
        yield microsoft("DequantizeLinear", *x)
        for name in ["QLinearAdd", "QLinearMul"]:
            yield microsoft(name, *x, *tensor(6, 1), *output)
        yield microsoft("QLinearLeakyRelu", *x, *output, alpha=0.3)
        unit = [floats(1 / 256), ints(np.iinfo(dtype).min, dtype)]
        yield microsoft("QLinearSigmoid", x[0], x[1], None, *unit)
        for version in [11, 13]:
            yield microsoft("QLinearSoftmax", *x, *unit, axis=2, opset=version)
        yield microsoft("QLinearConcat", *output, *x, *tensor(2, 1, 6, 5), axis=-3)
        yield microsoft("QLinearWhere", noise(6, 5) > 0, *x, *tensor(5), *output)
        window = {"kernel_shape": [3, 2], "strides": [1, 2], "pads": [1, 0, 1, 1]}
        yield microsoft("NhwcMaxPool", x[0], ceil_mode=1, **window)
        for last in [0, 1]:
            yield microsoft("QLinearAveragePool", *x, *output, channels_last=last, count_include_pad=last, **window)
            yield microsoft("QLinearGlobalAveragePool", *x, *output, channels_last=last)
            weights = [weight_codes(dtype, 3, 5 if last else 4, 3, 2), scales(3), np.zeros(3, dtype)]
            yield microsoft("QLinearConv", *x, *weights, scales() * 9, output[1], channels_last=last, **window)


GROUPS = [fused, fused_norms, attention, rotary, group_query, windowed_cache, blocked, integer_products, linear_codes]
