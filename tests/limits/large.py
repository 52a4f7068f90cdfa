"""large.py FOLDER: writes model.onnx, a chain of dense layers, with 3 GiB of weights beside it.

Each layer moves the elements on by its number, so that a misread weight shows.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

WIDTH = 4096
LAYERS = 48


def main(folder: Path) -> None:
    signature = f"(float[1, {WIDTH}] x0) => (float[1, {WIDTH}] x{LAYERS})"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> large {signature} {{}}')
    with (folder / "weights.bin").open("wb") as file:
        for layer in range(LAYERS):
            weight = model.graph.initializer.add(name=f"w{layer}", data_type=TensorProto.FLOAT, dims=[WIDTH, WIDTH])
            weight.data_location = TensorProto.EXTERNAL
            for key, value in (("location", "weights.bin"), ("offset", file.tell()), ("length", 4 * WIDTH * WIDTH)):
                weight.external_data.add(key=key, value=str(value))
            np.roll(np.eye(WIDTH, dtype=np.float32), layer + 1, axis=1).tofile(file)
            model.graph.node.append(helper.make_node("MatMul", [f"x{layer}", weight.name], [f"x{layer + 1}"]))
    (folder / "model.onnx").write_bytes(model.SerializeToString())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
