"""Cases that the onnx library lacks: the meanings of older opsets, and the corners where runtimes go wrong."""

from collections import Counter
from collections.abc import Iterator
from itertools import product

import classical
import contrib
import exactness
import language
import networks
import numpy as np
import optimized
from case import Case
from onnx import TensorProto
from oracle import floats, ints, noise, one_node, rng

INF, NAN = np.inf, np.nan
INT64 = np.iinfo(np.int64)
REDUCTIONS = ["L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]


def old_opsets() -> Iterator[Case]:
    x, channels = noise(2, 3, 4), noise(3)
    yield one_node("Add", 6, x, channels, broadcast=1, axis=1, gives=[x + channels[:, None]])
    yield one_node("Greater", 1, x, x[0], broadcast=1, gives=[x > x[0]])
    yield one_node("PRelu", 6, x, channels, gives=[np.where(x < 0, x * channels[:, None], x)])
    yield one_node("Reshape", 1, x, shape=[0, -1], gives=[x.reshape(2, 12)])
    yield one_node("Dropout", 6, x, is_test=1, ratio=0.2, gives=[x])
    yield one_node("Dropout", 7, x, ratio=0.2, gives=[x, np.ones_like(x)])
    yield one_node("Clip", 7, x, min=-1.0, max=2.0)
    yield one_node("Clip", 7, x, max=0.5)
    yield one_node("Slice", 9, x, starts=[1, -3], ends=[INT64.max, -1], axes=[2, 1])
    yield one_node("Pad", 10, x, pads=[0, 1, 2, 1, 0, -1], value=1.5)
    yield one_node("Pad", 10, x, pads=[0, 2, 3, 0, 1, 0], mode="reflect")
    yield one_node("Split", 11, x, axis=-1, split=[1, 0, 3], outputs=3)
    yield one_node("Split", 7, x, axis=2, outputs=2)
    yield one_node("Squeeze", 11, noise(1, 3, 1), axes=[-1])
    yield one_node("Squeeze", 7, noise(1, 3, 1))
    yield one_node("Unsqueeze", 11, x, axes=[4, 0])
    yield one_node("TopK", 9, x, k=2, axis=1, outputs=2)
    yield one_node("Scatter", 10, x, ints([[[1, 0]]]), noise(1, 1, 2), axis=1)
    yield one_node("OneHot", 9, ints([0, -1, 2]), ints(3), floats([0, 1]), gives=[floats(np.diag([1, 0, 1]))])
    yield one_node("DepthToSpace", 7, noise(2, 8, 2, 3), blocksize=2)
    yield one_node("Selu", 7, x)
    yield one_node("LayerNormalization", 11, x, noise(4), noise(4))
    yield one_node("ImageScaler", 7, noise(1, 3, 2, 2), scale=0.5, bias=[1.0, 2.0, 3.0])
    yield one_node("Affine", 7, x, alpha=2.0, beta=1.0)
    yield one_node("ScaledTanh", 7, x, alpha=2.0, beta=0.3)
    for name in REDUCTIONS:
        yield one_node(f"Reduce{name}", 11, x, axes=[-1, 0], keepdims=0)
        yield one_node(f"Reduce{name}", 7, x)


def whole_numbers() -> Iterator[Case]:
    large = ints([2**53 + 1, -(2**62) - 3, 7, INT64.min + 1])
    for name in ["Add", "Sub", "Mul", "Div", "Mod", "Max", "Less", "Equal", "BitwiseXor"]:
        yield one_node(name, 18, large, ints([2**53, 3, -2, 5]))
    for name in ["Abs", "Neg", "Sign", "ArgMax"]:
        yield one_node(name, 18, large)
    yield one_node("ReduceSum", 13, large[:3], gives=[large[:3].sum(keepdims=True)])
    yield one_node("CumSum", 14, large[:3], ints(0), reverse=1)
    yield one_node("TopK", 11, ints([2**53, 2**53 + 1, 2**53]), ints([2]), outputs=2)
    yield one_node("Range", 11, ints(2**53 + 1), ints(2**53 + 8), ints(3), gives=[np.arange(3) * 3 + 2**53 + 1])
    yield one_node("Clip", 13, large, None, ints(2**53))
    yield one_node("Pow", 15, ints([3, -7, 2]), ints([39, 21, 0]), gives=[ints([3**39, (-7) ** 21, 1])])
    huge, other = ints([2**64 - 1, 2**63, 5], np.uint64), ints([2, 2**63 + 1, 2**64 - 2], np.uint64)
    for name, result in [("Div", huge // other), ("Mod", huge % other), ("Less", huge < other)]:
        yield one_node(name, 18, huge, other, gives=[result])
    yield one_node("ReduceMax", 18, huge, gives=[huge[:1]])
    yield one_node("Cast", 13, huge, to=TensorProto.DOUBLE)
    yield one_node("Cast", 13, ints([200, -129, 2**40 + 5]), to=TensorProto.INT8)
    yield one_node("Add", 14, ints([100, -100], np.int8), ints([100, -100], np.int8))
    yield one_node("ReduceMean", 13, ints([[1, 2], [-1, -2]], np.int32), axes=[1])
    yield one_node("ReduceL2", 13, ints([[3, 4], [1, 1]], np.int32), axes=[1])


def extreme_floats() -> Iterator[Case]:
    extremes = floats([-1e30, -200, -20, -1e-6, 0, 1e-6, 20, 200, 1e30])
    for name in ["Tanh", "Sigmoid", "Erf", "Softplus", "Softsign", "Elu", "Exp", "Gelu", "Mish", "HardSwish", "Atan"]:
        yield one_node(name, 20, extremes)
    special = floats([NAN, INF, -INF, 0, -1, 0.5, 1.5, 2.5, -0.5])
    for name in ["Sqrt", "Log", "Round", "Floor", "Reciprocal", "Exp", "Tanh", "Abs", "IsNaN", "IsInf"]:
        yield one_node(name, 20, special)
    for name, function in [("Max", np.maximum), ("Min", np.minimum), ("GreaterOrEqual", np.greater_equal)]:
        yield one_node(name, 16, special, special[::-1], gives=[function(special, special[::-1])])
    nans = np.full(5, NAN, np.float32)
    for name in ["Relu", "Sigmoid", "Erf", "Gelu", "Elu", "Softplus", "HardSigmoid", "HardSwish", "Sin", "Sign"]:
        yield one_node(name, 20, nans, gives=[nans])
    yield one_node("Clip", 13, nans, floats(0), floats(6), gives=[nans])
    one_nan_a_row = np.where(np.eye(19, dtype=bool), NAN, noise(19, 19))
    for side, axis in product(["Max", "Min"], [0, 1]):
        yield one_node(f"Reduce{side}", 13, one_nan_a_row, axes=[axis], keepdims=0, gives=[floats([NAN] * 19)])
        yield one_node(f"Arg{side}", 13, one_nan_a_row, axis=axis, keepdims=0, gives=[np.arange(19)])
    yield one_node("TopK", 11, special, ints([2]), gives=[special[:2], ints([0, 1])])
    for exponent in [0, 0.5, 1, 2, 3, -1, -2, 1.5]:
        yield one_node("Pow", 15, floats([-2, -1, 0, 0.25, 3]), floats(exponent))
    yield one_node("Pow", 15, floats([-2, 3]), ints([3, -2]))
    yield one_node("Clip", 13, noise(5), floats(2), floats(-2))
    yield one_node("Cast", 13, floats([-1.9, -0.1, 0, 0.9, NAN]), to=TensorProto.BOOL)
    yield one_node("Cast", 13, floats([-1.9, -0.1, 0.9, 2.5]), to=TensorProto.INT32)
    rows = floats([[1000, 999], [-INF, -INF], [-1000, -INF], [INF, 0]])
    yield one_node("ReduceLogSumExp", 13, rows, axes=[1], keepdims=0, gives=[np.logaddexp(*rows.T)])
    halves = np.full((2, 4096), 300, np.float16)
    yield one_node("ReduceMean", 13, halves, axes=[1], gives=[halves[:, :1]])
    yield one_node("ReduceL2", 13, halves, axes=[1], gives=[halves[:, :1] * 64])
    yield one_node("Mean", 13, *[halves[:, :2] * 200] * 3, gives=[halves[:, :2] * 200])
    yield one_node("CumSum", 14, halves / 300, ints(1), gives=[np.tile(floats(range(1, 4097), np.float16), (2, 1))])


def empties_and_scalars() -> Iterator[Case]:
    empty, x = noise(2, 0, 3), noise(2, 2, 3)
    for name in REDUCTIONS:
        yield one_node(f"Reduce{name}", 18, empty, ints([2]))
        yield one_node(f"Reduce{name}", 18, noise())
        yield one_node(f"Reduce{name}", 18, x, ints([]), keepdims=0)
    yield one_node("ReduceProd", 18, empty, ints([1]))
    yield one_node("ReduceSumSquare", 18, x, noop_with_empty_axes=1, gives=[x * x])
    yield one_node("Add", 14, empty, noise(1, 3))
    yield one_node("Concat", 13, empty, x, empty, axis=1)
    yield one_node("Concat", 13, empty, empty, axis=2)
    yield one_node("Gather", 13, x, ints([]), axis=1)
    yield one_node("Gather", 13, empty, ints(-1), axis=2)
    yield one_node("GatherND", 13, x, np.zeros((0, 2), np.int64))
    yield one_node("ScatterND", 18, x, np.zeros((0, 2), np.int64), noise(0, 3))
    yield one_node("Expand", 13, noise(1, 3), ints([2, 0, 1]))
    yield one_node("Reshape", 14, empty, ints([0, -1, 3]), gives=[empty])
    yield one_node("Tile", 13, x, ints([1, 0, 2]))
    yield one_node("Tile", 13, noise(), ints([]))
    yield one_node("Pad", 18, empty, ints([0, 1, 0, 0, 1, 0]), floats(4))
    yield one_node("Split", 18, empty, axis=0, num_outputs=2, outputs=2)
    yield one_node("TopK", 11, x, ints([0]), outputs=2)
    yield one_node("NonZero", 13, empty)
    yield one_node("NonZero", 13, floats([[0, NAN], [-0.0, 2]]))
    yield one_node("Compress", 11, x, np.array([False, False]), axis=0)
    yield one_node("CumSum", 14, empty, ints(1))
    yield one_node("ConstantOfShape", 20, ints([]))
    yield one_node("Size", 13, noise())
    yield one_node("Shape", 15, x, start=2, end=1)
    yield one_node("Flatten", 13, noise(), axis=0)
    yield one_node("Unsqueeze", 13, x, ints(-1))
    yield one_node("Range", 11, floats(1), floats(0), floats(0.5))
    yield one_node("Where", 16, np.array(True), noise(), noise(2, 1))


def layouts() -> Iterator[Case]:
    """Sizes that cross the engine's tiles and blocks, in every element width."""
    for dtype in [np.float32, np.float64, np.float16, np.int8]:
        x = noise(3, 37, 2, 35, dtype=dtype)
        for permutation in [[0, 3, 2, 1], [3, 1, 0, 2], [2, 0, 1, 3]]:
            yield one_node("Transpose", 13, x, perm=permutation)
        yield one_node("Slice", 13, x, ints([-1, 40]), ints([INT64.min, 3]), ints([3, 1]), ints([-2, -5]))
        yield one_node("Sub", 14, x[:, :, :1], x[0, :1])
        yield one_node("GatherElements", 13, x, rng.integers(-37, 37, (2, 40, 2, 9)), axis=1)
    x = noise(2, 3, 4, 5)
    for mode in ["constant", "reflect", "edge", "wrap"]:
        yield one_node("Pad", 19, x, ints([2, 1, 1, 2]), None, ints([-1, 1], np.int32), mode=mode)
    yield one_node("Pad", 19, x, ints([0, 0, -1, 2, 0, 0, 2, -2]), mode="edge")
    yield one_node("Pad", 19, floats([1, 2, 3]), ints([2, -4]), floats(9), gives=[floats([9])])
    yield one_node("Slice", 13, x, ints([1, 2], np.int32), ints([0, 0], np.int32), None, ints([-1, -1], np.int32))
    yield one_node("Split", 18, noise(2, 7), axis=-1, num_outputs=3, outputs=3)
    yield one_node("Tile", 13, x, ints([2, 1, 1, 3]))
    yield one_node("Trilu", 14, x, ints(INT64.max), upper=0, gives=[x])
    yield one_node("OneHot", 11, ints([[0, -2], [5, 1]]), floats([3.7]), floats([-1, 1]), axis=0)
    yield one_node("GatherND", 13, x, rng.integers(-4, 4, (2, 3, 6, 1)), batch_dims=2)
    yield one_node("ReverseSequence", 10, x, ints([2, 0, 1]))
    ties = rng.integers(0, 3, (3, 40, 2)).astype(np.float32)
    for flag in [0, 1]:
        yield one_node("TopK", 11, ties, ints([17]), axis=1, largest=flag, outputs=2)
        yield one_node("ArgMin", 13, ties, axis=-2, select_last_index=flag)
        yield one_node("Unique", 11, ties[:2, :, :1], axis=1, sorted=flag, outputs=4)


def algebra() -> Iterator[Case]:
    sizes = dict(zip("abcdeB", [2, 3, 4, 5, 1, 3], strict=True))
    equations = ["ab,bc", "ba", "Bb", "aa", "aba->b", "abab->ba", "abcd,cdb->da", "ab,cd->cadb", "ab,ab->", "a,a->a"]
    equations += ["ab,bc,cd->da", "abc,abd,a->dc", "ae,ec->ac", "abc,c->ba", "abcd,abBd->abcB", ",ab->b", "aab,bcc->ca"]
    for equation in equations:
        operands = [noise(*(sizes[label] for label in term)) for term in equation.split("->")[0].split(",")]
        yield one_node("Einsum", 12, *operands, equation=equation, gives=[np.einsum(equation, *operands)])
    left, right = noise(2, 1, 3, 4), noise(5, 4, 2)
    for equation in ["...ab, ...bc -> ...ac", "...ab,...bc", "...ab,...bc->c...", "...b,abc->...c"]:
        yield one_node("Einsum", 12, left, right, equation=equation, gives=[np.einsum(equation, left, right)])
    yield one_node("Einsum", 12, noise(2, 3, dtype=np.int64), noise(3, dtype=np.int64), equation="ab,b")
    yield one_node("Det", 11, noise(2, 5, 5))
    yield one_node("Det", 11, floats([[[0, 1], [1, 0]], [[1, 2], [2, 4]]]))


def signals() -> Iterator[Case]:
    def parts(values: np.ndarray) -> list[np.ndarray]:
        return [floats(np.stack([values.real, values.imag], -1))]

    x = noise(2, 21, 3, 2)
    complex_x = x.astype(np.float64) @ [1, 1j]
    for length in [1, 16, 21, 97]:
        yield one_node("DFT", 17, x, ints(length), gives=parts(np.fft.fft(complex_x, length, 1)))
        yield one_node("DFT", 20, x, ints(length), ints(1), inverse=1, gives=parts(np.fft.ifft(complex_x, length, 1)))
        real = floats(np.fft.irfft(complex_x, length, 1)[..., None])
        yield one_node("DFT", 20, x, ints(length), ints(-3), inverse=1, onesided=1, gives=[real])
    signal, window = noise(2, 100, 1), noise(20)
    frames = np.lib.stride_tricks.sliding_window_view(signal[..., 0], 20, 1)[:, ::5]
    yield one_node("STFT", 17, signal, ints(5), window, ints(20), gives=parts(np.fft.rfft(frames * window)))
    yield one_node("STFT", 17, signal[..., 0], ints(5), window, gives=parts(np.fft.rfft(frames * window)))
    yield one_node("STFT", 17, noise(1, 40, 2), ints(7, np.int32), None, ints(16, np.int32), onesided=0)
    yield one_node("MelWeightMatrix", 17, ints(40), ints(400), ints(16000), floats(20), floats(7600))


def text() -> Iterator[Case]:
    words = np.array([["b", "añb", ""], ["b", "Straße", "z"]])
    yield one_node("Cast", 13, np.array(["1e-3", "-INF", "nan", "+inf", "0.5"]), to=TensorProto.FLOAT)
    yield one_node("Cast", 13, np.array(["9007199254740993", "-4"]), to=TensorProto.INT64)
    yield one_node("Cast", 13, floats([0.25, -3, 314.5, NAN, -INF]), to=TensorProto.STRING)
    yield one_node("Cast", 13, ints([INT64.min, 0]), to=TensorProto.STRING)
    yield one_node("Equal", 19, words, np.array(["b"]))
    yield one_node("Where", 16, np.array([True, False, True]), words, np.array("?"))
    yield one_node("Transpose", 13, words)
    yield one_node("Gather", 13, words, ints([2, 0]), axis=1)
    yield one_node("Tile", 13, words, ints([2, 2]))
    yield one_node("Unique", 11, words, outputs=4)
    yield one_node("StringSplit", 20, np.array([" a  b c ", ""]), maxsplit=1, gives=[[["a", "b c "], ["", ""]], [2, 0]])
    grams = {"ngram_counts": [0, 2], "ngram_indexes": [3, 0, 1, 2], "weights": [0.5, 2.0, 3.0, 4.0]}
    for mode, shortest in product(["TF", "IDF", "TFIDF"], [1, 2]):
        lengths = {"min_gram_length": shortest, "max_gram_length": 2, "max_skip_count": 1}
        tokens = np.array([list("abacab"), list("bbxaab")])
        yield one_node("TfIdfVectorizer", 9, tokens, mode=mode, pool_strings=list("ababba"), **grams, **lengths)


def corner_cases() -> Iterator[Case]:
    for group in [
        old_opsets,
        whole_numbers,
        extreme_floats,
        empties_and_scalars,
        layouts,
        algebra,
        signals,
        text,
        *networks.GROUPS,
        *contrib.GROUPS,
        *language.GROUPS,
        *optimized.GROUPS,
        *classical.GROUPS,
        *exactness.GROUPS,
    ]:
        seen = Counter()
        for case in group():
            seen[case.name] += 1
            case.name = f"{group.__name__}/{case.name}/{seen[case.name]}"
            yield case
