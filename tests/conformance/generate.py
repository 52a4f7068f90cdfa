"""generate.py FOLDER: writes every case's description to cases.json, and its model and tensors to cases.bin."""

import json
import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import numpy as np
from case import Case, Tensors, variants
from corners import corner_cases
from library import library_cases
from onnx import numpy_helper


class Store:
    """Bytes side by side. Equal ones are kept once, since a case's variants share their tensors."""

    def __init__(self) -> None:
        self.offsets: dict[bytes, int] = {}
        self.size = 0

    def put(self, data: bytes) -> dict:
        if data not in self.offsets:
            self.offsets[data] = self.size
            self.size += len(data)
        return {"offset": self.offsets[data], "bytes": len(data)}

    def tensor(self, array: np.ndarray) -> dict:
        proto = numpy_helper.from_array(array)
        if array.dtype == object:
            return {"type": "string", "strings": [text.decode() for text in proto.string_data]}
        return {"type": array.dtype.name, **self.put(proto.raw_data)}

    def tensors(self, named: Tensors) -> list[dict]:
        return [{"name": name, "dims": array.shape, **self.tensor(array)} for name, array in named.items()]


def write(folder: Path, cases: Iterable[tuple[str, Case]]) -> None:
    store = Store()
    described = [
        {
            "name": case.name,
            "variant": variant,
            "model": store.put(case.model.SerializeToString()),
            "feeds": store.tensors(case.feeds),
            "expected": store.tensors(case.expected),
            "rtol": case.rtol,
            "atol": case.atol,
        }
        for variant, case in cases
    ]
    (folder / "cases.json").write_text(json.dumps(described))
    (folder / "cases.bin").write_bytes(b"".join(store.offsets))


if __name__ == "__main__":
    write(Path(sys.argv[1]), chain.from_iterable(map(variants, chain(library_cases(), corner_cases()))))
