"""Operators of optimised diffusion models and of old or specialised exporters."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from case import Case
from contrib import microsoft
from networks import small
from oracle import ints, noise, one_node


def standard(operator: str, *inputs: np.ndarray, **attributes: object) -> np.ndarray:
    return one_node(operator, 21, *inputs, **attributes).expected["y0"]


def diffusion() -> Iterator[Case]:
    """ONNX Runtime has these only on a GPU, so its standard operators give the answers."""
    x, bias, skip = noise(2, 3, 8), noise(8), noise(2, 3, 8)
    yield microsoft("BiasAdd", x, bias, skip, gives=[x + bias + skip])
    left, right = np.split(x + bias, 2, -1)
    yield microsoft("BiasSplitGelu", x, bias, gives=[left * standard("Gelu", right)])

    def last(image: np.ndarray) -> np.ndarray:
        return image.transpose(0, 2, 3, 1)

    def normed(image: np.ndarray, activation: int) -> np.ndarray:
        y = standard("GroupNormalization", image, *affine, num_groups=2, epsilon=0.5)
        return y / (1 + np.exp(-y)) if activation else y

    image, affine, bias = noise(2, 6, 3, 4), [noise(6), noise(6)], noise(6)
    for activation, is_last in product([0, 1], repeat=2):
        settings, laid = {"groups": 2, "epsilon": 0.5, "activation": activation}, last if is_last else np.asarray
        gives = [laid(normed(image, activation))]
        yield microsoft("GroupNorm", laid(image), *affine, channels_last=is_last, **settings, gives=gives)
    halves = image.astype(np.float16)
    gives = [last(normed(halves.astype(np.float32), 1)).astype(np.float16)]
    yield microsoft("GroupNorm", last(halves), *affine, **settings, gives=gives)
    whole, each = noise(2, 6, 3, 4), noise(2, 6, 1, 1)
    for skip, given in [(whole, last(whole)), (each, last(each)), (each, each.reshape(2, 6))]:
        total = image + skip + bias[:, None, None]
        gives = [last(normed(total, 1)), last(total)]
        yield microsoft("SkipGroupNorm", last(image), *affine, given, bias, **settings, gives=gives)
    weights, window = small(4, 3, 3, 2), {"group": 2, "kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [1, 2]}
    for more in [[], [noise(4)]]:
        gives = [last(standard("Conv", image, weights, *more, **window))]
        yield microsoft("NhwcConv", last(image), last(weights), *more, **window, gives=gives)


def exporters() -> Iterator[Case]:
    x = noise(2, 3, 5, 6)
    yield one_node("Crop", 9, x, border=[1, 2, 3, 0])
    yield one_node("Crop", 9, x, border=[1, 2, 0, 0], scale=[2, 3])
    yield one_node("DynamicSlice", 9, x, ints([1, -3]), ints([9, -1]), ints([1, 3]))
    yield one_node("DynamicSlice", 9, x, ints([1]), ints([2]))
    yield one_node("ParametricSoftplus", 9, x, alpha=2.0, beta=0.3)
    yield one_node("Scale", 9, x, scale=0.3)
    yield microsoft("GatherND", x, ints([[1, 2], [0, 0]], np.int32))
    yield microsoft("Pad", x, ints([0, 1, 0, 2, 0, 0, 1, 0]), noise(1))
    yield from [microsoft("Range", ints(2), ints(6)), microsoft("Range", ints(9), ints(1), ints(-3))]
    yield from [microsoft("Trilu", x), microsoft("Trilu", x, ints(-1), upper=0)]
    yield microsoft("ExpandDims", x, ints(-2, np.int32))
    for metric, dtype in [("sqeuclidean", np.float32), ("euclidean", np.float64)]:
        yield microsoft("CDist", noise(4, 3, dtype=dtype), noise(5, 3, dtype=dtype), metric=metric)
    yield microsoft("Inverse", noise(2, 3, 4, 4) + 9 * np.eye(4, dtype=np.float32))
    yield microsoft("Inverse", np.array([[0, 2, 0], [0, 0, 4], [1, 0, 0]], np.float64))


GROUPS = [diffusion, exporters]
