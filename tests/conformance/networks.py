"""The standard's network operators, in the opsets and with the attributes that the onnx library's cases leave out."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from case import Case
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from oracle import floats, ints, noise, one_node, rng


def small(*shape: int) -> np.ndarray:
    """Small enough that gates and softmaxes do not saturate."""
    return noise(*shape) / 6


def codes(dtype: type, *shape: int) -> np.ndarray:
    limits = np.iinfo(dtype)
    return np.asarray(rng.integers(limits.min, limits.max + 1, shape)).astype(dtype)


def weight_codes(dtype: type, *shape: int) -> np.ndarray:
    """Seven bits: on some processors ONNX Runtime saturates sums of larger products."""
    return np.asarray(codes(dtype, *shape) // 2)


def scales(*shape: int) -> np.ndarray:
    return floats(rng.uniform(0.01, 0.03, shape))


def by_library(operator: str, opset: int, *inputs: np.ndarray, **attributes: object) -> Case:
    """With the result of the onnx library's reference, for what ONNX Runtime lacks."""
    feeds = {f"x{index}": value for index, value in enumerate(inputs)}
    node = helper.make_node(operator, list(feeds), ["y"], **attributes)
    gives = ReferenceEvaluator(node, opsets={"": opset}).run(None, feeds)
    return one_node(operator, opset, *inputs, gives=gives, **attributes)


def products() -> Iterator[Case]:
    for left, right in [((4,), (4,)), ((2, 1, 3, 4), (4,)), ((4,), (3, 4, 2)), ((2, 1, 3, 4), (5, 4, 2))]:
        yield one_node("MatMul", 13, noise(*left), noise(*right))
    yield one_node("MatMul", 13, noise(2, 0), noise(0, 3))
    yield one_node("MatMul", 13, noise(0, 2, 4), noise(4, 3))
    yield one_node("MatMul", 13, ints([[2**40 + 1, 3]]), ints([[2**20 + 1], [1]]))
    yield one_node("Gemm", 7, noise(4, 2), noise(3, 4), noise(2, 1), transA=1, transB=1, alpha=0.5, beta=2.0)
    yield one_node("Gemm", 13, noise(2, 0), noise(0, 3), noise(3))
    whole = ints([[2**53 + 1]])
    yield one_node("Gemm", 13, whole, ints([[1]]), ints([1]), alpha=2.0, beta=3.0, gives=[whole * 2 + 3])
    halves = np.full((1, 64), 64, np.float16)
    yield one_node("Gemm", 13, halves, halves, transB=1, alpha=1 / 64, gives=[halves[:, :1] * 64])


def convolutions() -> Iterator[Case]:
    for axes, auto_pad, stride in product([1, 2, 3], ["SAME_UPPER", "SAME_LOWER", "VALID"], [1, 2, 3]):
        x, window = noise(2, 4, *[8, 7, 6][:axes]), {"auto_pad": auto_pad, "strides": [stride] * axes}
        kernel = [3, 4, 3][:axes]
        yield one_node("Conv", 11, x, small(6, 2, *kernel), noise(6), group=2, **window)
        yield one_node("ConvTranspose", 11, x, small(4, 3, *kernel), noise(6), group=2, **window)
        yield one_node("MaxPool", 12, x, kernel_shape=kernel, **window)
        yield one_node("AveragePool", 19, x, kernel_shape=kernel, count_include_pad=stride % 2, **window)
    x = noise(2, 4, 9, 8)
    uneven = {"pads": [2, 0, 1, 3], "strides": [2, 3], "dilations": [2, 1]}
    yield one_node("Conv", 7, x, small(8, 1, 3, 2), group=4, **uneven)
    yield one_node("Conv", 11, x, small(2, 4, 1, 1), pads=[3, 0, 0, 2])
    yield one_node("Conv", 11, x[:0], small(2, 4, 3, 3))
    yield by_library("Conv", 22, x, small(2, 4, 3, 2), auto_pad="SAME_LOWER", dilations=[2, 3])
    yield one_node("ConvTranspose", 11, x, small(4, 1, 3, 4), group=4, output_padding=[1, 2], **uneven)
    for shape, auto_pad in product([[18, 16], [19, 17], [20, 15]], ["NOTSET", "SAME_UPPER"]):
        yield one_node("ConvTranspose", 11, x, small(4, 2, 3, 3), strides=[2, 2], output_shape=shape, auto_pad=auto_pad)
    offsets, mask = noise(2, 24, 4, 4), small(2, 12, 4, 4)
    yield one_node("DeformConv", 19, x, small(6, 2, 3, 2), offsets, noise(6), mask, group=2, offset_group=2, **uneven)
    yield one_node("Col2Im", 18, noise(2, 12, 16), ints([9, 8]), ints([3, 2]), **uneven)


def pools() -> Iterator[Case]:
    x = noise(2, 3, 7, 6)
    for ceil, pads, dilation in product([0, 1], [[0, 0, 0, 0], [1, 1, 1, 1], [0, 2, 2, 0]], [1, 2]):
        window = {
            "kernel_shape": [3, 3],
            "strides": [2, 3],
            "pads": pads,
            "dilations": [dilation, 1],
            "ceil_mode": ceil,
        }
        yield one_node("MaxPool", 22, x, outputs=2, storage_order=ceil, **window)
        yield one_node("MaxPool", 22, codes(np.int8, 2, 3, 7, 6), **window)
        yield one_node("LpPool", 22, x, p=dilation + ceil, **window)
        for counted in [0, 1]:
            yield one_node("AveragePool", 22, x, count_include_pad=counted, **window)
    yield one_node("MaxPool", 8, noise(1, 2, 4, 5, 3), kernel_shape=[2, 2, 2], outputs=2, storage_order=1)
    yield one_node("AveragePool", 7, noise(1, 2, 9), kernel_shape=[4], pads=[3, 1])
    for name, shape in product(["Max", "Average", "Lp"], [(2, 3, 5), (1, 2, 3, 4, 2)]):
        yield one_node(f"Global{name}Pool", 7, noise(*shape))
    yield one_node(
        "MaxUnpool", 11, noise(1, 2, 2), ints([[[0, 3], [5, 7]]]), kernel_shape=[3], strides=[3], pads=[1, 1]
    )
    halves = np.full((1, 1, 64, 64), 300, np.float16)
    yield one_node("GlobalAveragePool", 7, halves, gives=[halves[..., :1, :1]])
    yield one_node("GlobalLpPool", 7, halves, gives=[halves[..., :1, :1] * 64])


def resizes() -> Iterator[Case]:
    x, absent = noise(1, 2, 7, 10), noise(0)
    transforms = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
    modes = [{"mode": "nearest", "nearest_mode": rounding} for rounding in roundings]
    modes += [{"mode": "linear"}, {"mode": "cubic"}, {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5}]
    for transform, mode in product(transforms, modes):
        settings = {"coordinate_transformation_mode": transform, **mode}
        yield one_node("Resize", 19, x, None, floats([1, 1, 1.7, 0.5]), **settings)
        yield one_node("Resize", 19, x[:, :, :5], None, None, ints([1, 2, 1, 23]), **settings)
    for mode, factors in product(["nearest", "linear"], [[1.0, 1.0, 2.0, 3.0], [1.0, 1.0, 1.5, 1.0]]):
        yield one_node("Upsample", 7, x, mode=mode, scales=factors)
        yield one_node("Upsample", 9, x, floats(factors), mode=mode)
        yield one_node("Resize", 10, x, floats(factors) * floats([1, 1, 0.3, 1]), mode=mode)
    yield one_node("Resize", 11, x, absent, floats([1, 1, 2, 2]), coordinate_transformation_mode="tf_half_pixel_for_nn")
    yield one_node("Resize", 11, x, absent, absent, ints([1, 2, 3, 15]), mode="linear")
    yield one_node("Resize", 13, codes(np.uint8, 2, 3, 4), None, floats([2, 1, 1.5]))
    yield one_node("Resize", 13, noise(1, 2, 3, 4, 5), None, None, ints([1, 2, 5, 3, 8]), mode="linear")
    for mode in ["linear", "cubic"]:
        yield one_node("Resize", 18, x, None, None, ints([4, 3]), axes=[3, 2], mode=mode, antialias=1)
    for mode in ["nearest", "linear", "cubic"]:
        crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0, "mode": mode}
        yield one_node("Resize", 13, x, floats([0, 0, -0.2, 0.3, 1, 1, 0.8, 1.4]), None, ints([1, 2, 5, 6]), **crop)


def norms() -> Iterator[Case]:
    def statistics(*shape: int) -> list[np.ndarray]:
        return [noise(*shape), noise(*shape), noise(*shape), abs(noise(*shape)) + 1]

    x = noise(2, 6, 3, 4)
    for shape in [(2, 6), (2, 6, 5), (1, 6, 2, 3, 2)]:
        yield one_node("BatchNormalization", 9, noise(*shape), *statistics(6), epsilon=0.1, momentum=0.5)
    yield one_node("BatchNormalization", 7, x, *statistics(6, 3, 4), spatial=0)
    yield one_node("BatchNormalization", 15, x, *statistics(6), training_mode=1, momentum=0.7, outputs=3)
    yield one_node("InstanceNormalization", 7, noise(2, 3, 17), noise(3), noise(3))
    yield one_node("GroupNormalization", 21, x, noise(6), noise(6), num_groups=2)
    scale, bias = noise(2), noise(2)
    by_channel = one_node("GroupNormalization", 21, x, scale.repeat(3), bias.repeat(3), num_groups=2)
    yield one_node("GroupNormalization", 18, x, scale, bias, num_groups=2, gives=list(by_channel.expected.values()))
    yield one_node("LayerNormalization", 17, x, noise(3, 4), axis=2, outputs=3)
    yield one_node("LayerNormalization", 17, x, noise(2, 1, 1, 4), noise(4))
    yield one_node("SimplifiedLayerNormalization", 13, x, noise(4), epsilon=0.1, outputs=2)
    for p in [1, 2]:
        yield one_node("LpNormalization", 7, floats([[0, 3, -1], [0, -4, 2]]), p=p, axis=0)
    yield one_node("LRN", 7, x, size=3, alpha=0.5, beta=0.6, bias=2.0)
    yield by_library("LRN", 13, noise(2, 5, 3), size=4, alpha=0.5)
    yield one_node("MeanVarianceNormalization", 9, x, axes=[1, 3])
    yield one_node("MeanVarianceNormalization", 7, x, across_channels=1, normalize_variance=0)
    halves, ones = np.tile(floats([-900, 900], np.float16), (2, 256)), np.ones(512, np.float16)
    for name in ["LayerNormalization", "RMSNormalization"]:
        yield one_node(name, 23, halves, ones, gives=[np.sign(halves)])
    yield one_node("LpNormalization", 7, halves[:, :4], gives=[np.sign(halves[:, :4]) / 2])
    for name, opset, axis in product(["Softmax", "LogSoftmax", "Hardmax"], [11, 13], [None, 0, -2, 3]):
        yield one_node(name, opset, x, axis=axis)
    yield one_node("Softmax", 13, floats([[1e30, -1e30, -np.inf], [-1e4, -1e4, -np.inf]]))
    for name, axis in product(["Softmax", "Hardmax"], [1, 2]):
        yield one_node(name, 13, noise(2, 0, 3), axis=axis)


def recurrent_inputs(gates: int, directions: int) -> list[np.ndarray]:
    """Five steps of three sequences, one of them empty, with a hidden size of 4."""
    weights = [small(directions, gates * 4, 6), small(directions, gates * 4, 4), small(directions, gates * 8)]
    inputs = [small(5, 3, 6), *weights, ints([5, 0, 3], np.int32), small(directions, 3, 4)]
    return inputs + ([small(directions, 3, 4), small(directions, 12)] if gates == 4 else [])


def recurrent() -> Iterator[Case]:
    cells = [("RNN", 1, {}), ("GRU", 3, {}), ("GRU", 3, {"linear_before_reset": 1})]
    cells += [("LSTM", 4, {}), ("LSTM", 4, {"input_forget": 1})]
    for (name, gates, own), direction in product(cells, ["forward", "reverse", "bidirectional"]):
        directions = 2 if direction == "bidirectional" else 1
        inputs = recurrent_inputs(gates, directions)
        settings = {"hidden_size": 4, "direction": direction, "outputs": 3 if gates == 4 else 2, **own}
        yield one_node(name, 7, *inputs[:3], **settings)
        yield one_node(name, 14, *inputs, clip=0.4, **settings)
    for name, gates, activations, alphas, betas in [
        ("RNN", 1, ["LeakyRelu", "Affine"], [0.3, 0.5], [0.0, 0.0]),
        ("GRU", 3, ["HardSigmoid", "Relu", "sigmoid", "ScaledTanh"], [0.3, 1.5], [0.4, 0.7]),
        (
            "LSTM",
            4,
            ["Sigmoid", "Elu", "Softsign", "HardSigmoid", "Softplus", "ThresholdedRelu"],
            [0.5, 0.1, 0.2],
            [0.6],
        ),
    ]:
        chosen = {"activations": activations, "activation_alpha": alphas, "activation_beta": betas}
        inputs = recurrent_inputs(gates, 2)[:4]
        yield one_node(name, 14, *inputs, hidden_size=4, direction="bidirectional", outputs=2, **chosen)


def quantised() -> Iterator[Case]:
    x = noise(2, 5, 7)
    for dtype in [np.uint8, np.int8, np.int16, np.uint16]:
        for axis, shape, block in [(1, (), 0), (0, (1,), 0), (-1, (7,), 0), (1, (2, 2, 7), 3), (2, (2, 5, 2), 4)]:
            tables = [scales(*shape), codes(dtype, *shape)]
            yield one_node("QuantizeLinear", 21, x, *tables, axis=axis, block_size=block)
            yield one_node("DequantizeLinear", 21, codes(dtype, 2, 5, 7), *tables, axis=axis, block_size=block)
    yield one_node("QuantizeLinear", 10, floats([0.5, 1.5, 2.5, -0.5, 1e30, -np.inf]), floats(1), ints(3, np.uint8))
    yield one_node("QuantizeLinear", 21, x, scales(), output_dtype=TensorProto.INT8)
    yield one_node("DequantizeLinear", 13, codes(np.int32, 5), scales(5), axis=0)
    for values in [x, abs(x), -abs(x), x * 0, noise(0)]:
        yield one_node("DynamicQuantizeLinear", 11, values, outputs=3)
    for left, right in [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)]:
        a, b = codes(left, 2, 3, 9), weight_codes(right, 9, 5)
        yield one_node("MatMulInteger", 10, a, b)
        yield one_node("MatMulInteger", 10, a, b, codes(left, 1), weight_codes(right, 5))
        output = [scales() * 10, codes(left)]
        yield one_node("QLinearMatMul", 10, a, scales(), codes(left), b, scales(5), weight_codes(right, 5), *output)
        image, weights = codes(left, 2, 4, 6, 5), weight_codes(right, 6, 2, 3, 2)
        window = {"group": 2, "pads": [1, 0, 2, 1], "strides": [2, 1]}
        yield one_node("ConvInteger", 10, image, weights, codes(left), weight_codes(right), **window)
        operands = [image, scales(), codes(left), weights, scales(6), np.zeros(6, right)]
        yield one_node("QLinearConv", 10, *operands, *output, codes(np.int16, 6).astype(np.int32) // 8, **window)
    a, b, zeros = codes(np.uint8, 3, 9), codes(np.int8, 9, 5), codes(np.uint8, 3)
    yield one_node("MatMulInteger", 10, a, b, zeros, gives=[(a.astype(np.int32) - zeros[:, None]) @ b])


def packed() -> Iterator[Case]:
    layouts = {"q1_0": (128, 18), "q2_0": (64, 18), "q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22)}
    layouts |= {"q5_1": (32, 24), "q8_0": (32, 34), "q8_1": (32, 36), "q2_k": (256, 84), "q3_k": (256, 110)}
    layouts |= {"q4_k": (256, 144), "q5_k": (256, 176), "q6_k": (256, 210), "q8_k": (256, 292), "iq4_nl": (32, 18)}
    layouts |= {"iq4_xs": (256, 136), "tq1_0": (256, 54), "tq2_0": (256, 66), "mxfp4": (32, 17), "nvfp4": (64, 36)}
    for name, (elements, size) in layouts.items():
        with np.errstate(all="ignore"):
            yield by_library(
                "DequantizePacked", 29, codes(np.uint8, 4 * size), format=f"gguf:{name}", shape=[4, elements]
            )


def sampling() -> Iterator[Case]:
    x = noise(2, 3, 5, 6)
    for mode, padding, corners in product(["linear", "nearest", "cubic"], ["zeros", "border", "reflection"], [0, 1]):
        settings = {"mode": mode, "padding_mode": padding, "align_corners": corners}
        yield one_node("GridSample", 20, x, noise(2, 4, 7, 2) / 2, **settings)
    yield one_node("GridSample", 16, x, small(2, 1, 3, 2), mode="bicubic")
    yield one_node("AffineGrid", 20, noise(2, 2, 3), ints([2, 1, 3, 4]), align_corners=1)
    identity, row = floats([[[1, 0, 0], [0, 1, 0]]]), floats([[[[-1, 0], [1, 0]]]])
    yield one_node("AffineGrid", 20, identity, ints([1, 1, 1, 2]), align_corners=1, gives=[row])
    boxes, images = floats([[0, 0, 11, 9], [3.3, 1.2, 3.4, 8], [-6, -5, 20, 14]]), ints([1, 0, 1])
    for opset, mode, ratio in product([10, 16], ["avg", "max"], [0, 2]):
        bins = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
        yield one_node("RoiAlign", opset, x, boxes, images, mode=mode, sampling_ratio=ratio, **bins)
    yield one_node("RoiAlign", 16, x, boxes[:0], images[:0])
    yield one_node("MaxRoiPool", 7, x, floats(np.c_[images, boxes]), pooled_shape=[2, 3], spatial_scale=0.5)
    boxes, scores = abs(noise(2, 60, 4)), noise(2, 3, 60).round()
    for centered in [0, 1]:
        yield one_node(
            "NonMaxSuppression", 11, boxes, scores, ints([9]), floats(0.2), floats(1), center_point_box=centered
        )
    yield one_node("NonMaxSuppression", 10, boxes, scores, ints([2**62]))
    yield one_node("NonMaxSuppression", 11, boxes, scores)
    yield one_node("NonMaxSuppression", 11, boxes[:, :0], scores[..., :0], ints([3]))


GROUPS = [products, convolutions, pools, resizes, norms, recurrent, quantised, packed, sampling]
