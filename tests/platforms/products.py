"""products.py FOLDER: products whose every sum is a small integer, so that results must be exact, as operator cases."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

sys.path.append(str(Path(__file__).parent.parent / "conformance"))

from case import Case
from generate import write
from oracle import one_node

rng = np.random.default_rng(1)
DEPTH, COLUMNS = 128, 44
ROWS = (1, 7, 50)


def codes(shape: tuple[int, ...], dtype: type, kind: str) -> np.ndarray:
    """Neighbouring pairs of the lowest code are what overflow 16 bits. "symmetric" ones leave that code out."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if kind == "symmetric":
        return rng.integers(low + 1, high, shape, dtype, endpoint=True)
    return rng.choice(np.array([low] if kind == "lowest" else [low, low, low + 1, high], dtype), shape)


def float_cases() -> Iterator[tuple[str, Case]]:
    for rows in ROWS:
        a, b = (rng.integers(-9, 9, shape).astype(np.float32) for shape in [(rows, DEPTH), (DEPTH, COLUMNS)])
        yield f"{rows} rows", one_node("MatMul", 21, a, b, gives=[a @ b], stored=(1,))


def four_bit_cases() -> Iterator[tuple[str, Case]]:
    for rows in ROWS:
        # With ±127 in every block, rounding the inputs to bytes changes nothing.
        a = rng.choice(np.array([-127, -127, 127, 3], np.float32), (rows, DEPTH))
        a[:, ::32] = -127
        b = rng.choice(np.array([0, 15, 15, 6], np.uint8), (COLUMNS, DEPTH))
        packed = (b[:, ::2] | b[:, 1::2] << 4).reshape(COLUMNS, -1, 16)
        inputs = a, packed, np.ones(COLUMNS * DEPTH // 32, np.float32)
        sizes = {"K": DEPTH, "N": COLUMNS, "bits": 4, "block_size": 32, "accuracy_level": 4}
        y = a @ (b.astype(np.float32) - 8).T
        yield f"{rows} rows", one_node("com.microsoft:MatMulNBits", 1, *inputs, gives=[y], stored=(1, 2), **sizes)


def eight_bit_cases(kind: str) -> Iterator[tuple[str, Case]]:
    """The sums are NumPy's, since ONNX Runtime's own saturate on some processors."""
    for left, right in [(np.uint8, np.int8), (np.int8, np.uint8)]:
        types = f"{left.__name__} by {kind} {right.__name__}"
        for rows, stored in product(ROWS, [(1,), ()]):
            a, b = codes((rows, DEPTH), left, "extreme"), codes((DEPTH, COLUMNS), right, kind)
            y = (a.astype(np.int32) - 3) @ (b.astype(np.int32) - 5)
            case = one_node("MatMulInteger", 21, a, b, left(3), right(5), gives=[y], stored=stored)
            yield f"{types}, {rows} rows, {'stored' if stored else 'fed'}", case
        for groups in (1, 12):
            x, w = codes((1, 12, 7, 7), left, "extreme"), codes((12, 12 // groups, 3, 3), right, kind)
            windows = sliding_window_view(x[0].astype(np.int32), (3, 3), (1, 2)).reshape(groups, -1, 5, 5, 3, 3)
            y = np.einsum("gcyxij,gfcij->gfyx", windows, w.astype(np.int32).reshape(groups, 12 // groups, -1, 3, 3))
            case = one_node("ConvInteger", 21, x, w, gives=[y.reshape(1, 12, 5, 5)], stored=(1,), group=groups)
            yield f"{types}, {groups} groups", case


GROUPS = {
    "float": float_cases(),
    "four-bit": four_bit_cases(),
    "eight-bit": eight_bit_cases("symmetric"),
    "extreme": eight_bit_cases("extreme"),
    "lowest": eight_bit_cases("lowest"),
}
# Without relaxed SIMD the inputs are rounded to 16 bits, not to bytes. A wrong sum would still be off by 1 or more.
TOLERANCES = {"four-bit": 0.25}

write(
    Path(sys.argv[1]),
    (
        (group, replace(case, name=f"{case.name}: {name}", rtol=0, atol=TOLERANCES.get(group, 0)))
        for group, cases in GROUPS.items()
        for name, case in cases
    ),
)
