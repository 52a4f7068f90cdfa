"""The onnx library's own operator cases."""

import re
import warnings
from collections.abc import Iterator

from borders import Borders
from case import Case
from onnx import TensorProto
from onnx.backend.test.case.node import collect_testcases
from oracle import native_results

# These expect NumPy's random stream, which ONNX does not specify.
RANDOM = re.compile(r"bernoulli|training_dropout(?!_zero_ratio)")
# A spectrum's zeros are the rounding noise of its largest terms.
SPECTRAL = re.compile(r"dft|stft")
# The library divides by taps that hang past the padding in ceil mode. ONNX Runtime does not, and gives the answer here.
MISCOUNTED = "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def library_cases() -> Iterator[Case]:
    with warnings.catch_warnings(action="ignore"):
        found = collect_testcases()
    for given in found:
        name = given.name.removeprefix("test_")
        if RANDOM.search(name):
            continue
        types = {port.type.tensor_type.elem_type for port in given.model.graph.output}
        borders = Borders(given.model, *given.data_sets[0])
        case = Case(name, given.model, borders.feeds, borders.expected, given.rtol, max(given.atol, 1e-5))
        # The library rounds after each step, and the engine may not: allow a few units in the last place.
        if TensorProto.BFLOAT16 in types:
            case.rtol, case.atol = max(case.rtol, 2**-6), 2**-8
        if TensorProto.FLOAT16 in types:
            case.rtol, case.atol = max(case.rtol, 2**-8), 2**-10
        if SPECTRAL.search(name):
            case.atol = 1e-3
        if name == MISCOUNTED:
            case.expected = dict(zip(case.expected, native_results(case.model, case.feeds), strict=True))
        yield case
