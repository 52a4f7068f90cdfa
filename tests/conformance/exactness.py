"""Graphs whose exact result matters, and those where ONNX's text and ONNX Runtime part ways."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx.parser
from borders import declare
from case import Case, Tensors
from onnx import ValueInfoProto, numpy_helper
from oracle import floats, ints, native_results, noise, one_node


def written(name: str, text: str, feeds: Tensors, stored: Tensors, gives: np.ndarray | None = None) -> Case:
    """A graph in ONNX's text form, whose output is `y`."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 19]> main () => () {{ {text} }}')
    model.graph.input.extend(declare(*feed) for feed in feeds.items())
    model.graph.initializer.extend(numpy_helper.from_array(array, key) for key, array in stored.items())
    model.graph.output.append(ValueInfoProto(name="y"))
    return Case(name, model, feeds, {"y": native_results(model, feeds)[0] if gives is None else gives}, atol=1e-4)


def masks() -> Iterator[Case]:
    mask = np.ones((1, 8, 16, 16), np.float32)
    mask[..., 3:10, 5:11] = 0
    ones, zero = np.ones((8, 8, 3, 3), np.float32), floats(0)
    test = "s = Conv<pads=[1,1,1,1]>(mask, w) t = Div(s, divisor) y = Equal(t, zero)"
    for weights, divisor in [(ones, 1), (ones, 72), (ones / 9, 1), (np.round(np.abs(noise(8, 8, 3, 3))), 7)]:
        yield written("Conv", test, {"mask": mask}, {"w": weights, "divisor": floats(divisor), "zero": zero})
    x = noise(1, 8, 16, 16) / 3
    x[0, 0, 3, 3], x[0, 7, 8, 12], x[0, 2, 15, 0] = np.nan, np.inf, -np.inf
    yield one_node("Conv", 22, x, noise(8, 8, 3, 3) / 9, noise(8), pads=[1, 1, 1, 1], stored=(1, 2))


def placeholders() -> Iterator[Case]:
    new = noise(2, 2, 3, 4)
    yield one_node("Concat", 13, noise(1, 2, 0, 4), new, axis=2, gives=[new])
    yield one_node("Concat", 13, new, noise(0, 0, 0, 0), new, axis=-2, gives=[np.concatenate([new, new], 2)])
    yield one_node("Concat", 13, noise(0, 5), noise(0, 3), axis=0, gives=[noise(0, 5)])
    # A fixed size of the placeholder must not be taken for the result's.
    sizes = "joined = Concat<axis=2>(past, new) y = Shape(joined)"
    case = written("Concat", sizes, {"past": noise(1, 2, 0, 4), "new": new}, {}, ints(new.shape))
    past, new = (port.type.tensor_type.shape.dim for port in case.model.graph.input)
    for dim in [past[2], new[0], new[2]]:
        dim.Clear()
    yield case
    steps = "start = Unsqueeze(i, zero) end = Add(start, two) row = Slice(x, start, end)"
    body = f"(int64 i, bool go) => (bool go, float[2] row) {{ {steps} }}"
    text = f"rows = Loop(n, always) <body = turn {body}> y = MatMul(rows, w)"
    stored = {"always": np.array(True), "zero": ints([0]), "two": ints([2]), "w": noise(2, 3)}
    for turns in [0, 3]:
        x = noise(6)
        rows = np.lib.stride_tricks.sliding_window_view(x, 2)[:turns]
        yield written("Loop", text, {"x": x, "n": ints(turns)}, stored, rows @ stored["w"])


def ties() -> Iterator[Case]:
    for size, wanted in [(20, 6), (26, 64), (14, 19)]:
        # Twice the distance from the first pixel's edge, over twice `wanted`.
        x, distances = floats(range(size)), (2 * np.arange(wanted) + 1) * size
        for mode, pixels in [("ceil", distances // (2 * wanted)), ("floor", (distances - 1) // (2 * wanted))]:
            settings = {"nearest_mode": f"round_prefer_{mode}", "gives": [floats(pixels)]}
            yield one_node("Resize", 19, x, None, None, ints([wanted]), **settings)
            yield one_node("Resize", 19, x, None, floats([wanted / size]), **settings)
    yield one_node("Resize", 19, floats(range(7)), None, None, ints([1]), nearest_mode="floor", gives=[floats([3])])
    floor = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    yield one_node("Resize", 19, floats(range(10)), None, floats([1 / 3]), **floor, gives=[floats([0, 3, 6])])


def contractions() -> Iterator[Case]:
    """From left to right, each would make a tensor past the limit."""
    a, b, c = (noise(160, 160) / 30 for _ in range(3))
    yield one_node("Einsum", 12, a, b, c, equation="ab,cd,bc->ad", gives=[a @ c @ b])
    yield one_node("Einsum", 12, a, b, c, a, equation="ab,cd,bc,da->", gives=[np.trace(a @ c @ b @ a)])


def spectra() -> Iterator[Case]:
    def parts(values: np.ndarray) -> list[np.ndarray]:
        return [floats(np.stack([values.real, values.imag], -1))]

    # One stage, two, two with a large prime, three, and a prime too large for a matrix.
    for length in [20, 400, 262, 4410, 1031]:
        x = noise(2, length, 1) / 3 / length**0.5
        spectrum = np.fft.rfft(x[..., 0])
        whole = parts(np.fft.ifft(x[..., 0] + 1j * x[:, ::-1, 0]) * length)
        for case in [
            one_node("DFT", 17, floats(x), onesided=1, gives=parts(spectrum)),
            one_node("DFT", 17, floats(np.concatenate([x, x[:, ::-1]], -1) * length), inverse=1, gives=whole),
            one_node("DFT", 20, *parts(spectrum), ints(length), inverse=1, onesided=1, stored=(1,), gives=[floats(x)]),
        ]:
            yield replace(case, rtol=1e-5, atol=5e-6)
    signal, window = noise(2, 1130) / 30, floats(np.hanning(400))
    frames = np.lib.stride_tricks.sliding_window_view(signal, 400, 1)[:, ::160]
    yield one_node("STFT", 17, signal, ints(160), window, stored=(1, 2), gives=parts(np.fft.rfft(frames * window)))
    # PyTorch's export of atan2 takes a negative bin's phase for pi only if its imaginary part is positive.
    test = "s = DFT<onesided=1>(x) ends = Gather<axis=1>(s, at) im = Gather<axis=2>(ends, one) y = Greater(im, zero)"
    for length in [20, 400]:
        x = floats(np.outer([-1, 1], np.resize([3, 1], length)))[..., None]
        stored = {"at": ints([0, -1]), "one": ints(1), "zero": floats(0)}
        yield written("DFT", test, {"x": x}, stored, np.array([[True, True], [False, False]]))


def samples() -> Iterator[Case]:
    volume, grid = noise(2, 3, 3, 4, 2), noise(2, 2, 3, 2, 3) / 3
    yield one_node("GridSample", 20, volume, grid, padding_mode="reflection")
    line = floats([[[np.inf, 1, 2]]])
    yield one_node("GridSample", 20, line, floats([[[5], [np.nan], [1]]]), gives=[floats([[[0, 0, 1]]])])
    corners = floats([[-1, -1, -1, -1], [1, 1, -1, 1], [0, 0, 0, 0]]).reshape(1, 3, 1, 1, 1, 4)
    found = floats([0, 11, 7.5]).reshape(1, 1, 3, 1, 1, 1)
    yield one_node(
        "GridSample", 20, floats(range(16)).reshape(1, 1, 2, 2, 2, 2), corners, align_corners=1, gives=[found]
    )


def as_onnx_says() -> Iterator[Case]:
    """docs/migrating.md lists these with what ONNX Runtime gives."""
    x = floats([0, 10, 20, 30])
    yield one_node("MaxPool", 22, x[None, None], kernel_shape=[5], strides=[2], gives=[noise(1, 1, 0)])
    for end in [2**31 - 1, 2**63 - 1]:
        yield one_node("Slice", 13, x, ints([-1]), ints([end]), ints([0]), ints([-1]), gives=[noise(0)])
    pair = ints([[[[0, 3]]]], np.uint8)
    blended = ints([[[[0, 1, 2, 3]]]], np.uint8)
    yield one_node("Resize", 19, pair, None, None, ints([1, 1, 1, 4]), mode="linear", gives=[blended])
    resampled = floats([[[[0, 7.5, 95 / 6, 145 / 6]]]])
    yield one_node("Resize", 19, x[None, None, None], None, floats([1, 1, 1, 1.2]), mode="linear", gives=[resampled])
    leaf = {f"nodes_{name}": [0] for name in ["treeids", "nodeids", "featureids", "truenodeids", "falsenodeids"]}
    leaf |= {"nodes_modes": ["LEAF"], "nodes_values": [0.0], "base_values": [0.5, 0.25]}
    first = {"target_treeids": [0], "target_nodeids": [0], "target_ids": [0], "target_weights": [2.0], "n_targets": 2}
    both = {"class_treeids": [0, 0], "class_nodeids": [0, 0], "class_ids": [0, 1], "class_weights": [2.0, 1.0]}
    yield one_node("ai.onnx.ml:TreeEnsembleRegressor", 1, x[None], **leaf, **first, gives=[floats([[2.5, 0.25]])])
    both |= {"classlabels_int64s": [5, 9], "gives": [ints([5]), floats([[2.5, 1.25]])]}
    yield one_node("ai.onnx.ml:TreeEnsembleClassifier", 1, x[None], **leaf, **both)


def deformations() -> Iterator[Case]:
    x, filters, offsets = noise(2, 4, 9, 8), noise(4, 1, 3, 3) / 6, noise(2, 18, 9, 8)
    flat = one_node("DeformConv", 22, x, filters, offsets, group=4, pads=[1, 1, 1, 1])
    yield flat
    # ONNX Runtime takes only images, so the volume is one of those with no offsets in depth.
    deep = np.insert(offsets.reshape(2, 9, 2, 1, 9, 8), 0, 0, axis=2).reshape(2, 27, 1, 9, 8)
    volumes, gives = [x[:, :, None], filters[:, :, None], deep], [flat.expected["y0"][:, :, None]]
    yield one_node("DeformConv", 22, *volumes, group=4, pads=[0, 1, 1] * 2, gives=gives)
    masked = [x[:1], noise(3, 4, 1, 2) / 6, noise(1, 16, 9, 7), None, noise(1, 8, 9, 7) / 6]
    yield one_node("DeformConv", 22, *masked, offset_group=4)
    line, shifts = floats([[[np.inf, 1, 2]]]), floats([[[-5, np.nan, 0.5]]])
    yield one_node("DeformConv", 22, line, floats([[[3]]]), shifts, gives=[floats([[[0, 0, 3]]])])


GROUPS = [masks, placeholders, ties, contractions, spectra, samples, as_onnx_says, deformations]
