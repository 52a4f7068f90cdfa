"""large.py FOLDER: writes model.onnx, a chain of dense layers, with 4.5 GiB of weights in one file beside it.

Each layer moves the elements on by its number, so that a misread weight shows. The file is mostly holes.
"""

import sys
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, parser

WIDTH = 4096
LAYERS = 72
LAYER_BYTES = 4 * WIDTH * WIDTH


def main(folder: Path) -> None:
    signature = f"(float[1, {WIDTH}] x0) => (float[1, {WIDTH}] x{LAYERS})"
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> large {signature} {{}}')
    with (folder / "weights.bin").open("wb") as file:
        file.truncate(LAYERS * LAYER_BYTES)
        for layer in range(LAYERS):
            weight = model.graph.initializer.add(name=f"w{layer}", data_type=TensorProto.FLOAT, dims=[WIDTH, WIDTH])
            weight.data_location = TensorProto.EXTERNAL
            for key, value in (("location", "weights.bin"), ("offset", layer * LAYER_BYTES), ("length", LAYER_BYTES)):
                weight.external_data.add(key=key, value=str(value))
            for row in range(WIDTH):
                file.seek(layer * LAYER_BYTES + 4 * (row * WIDTH + (row + layer + 1) % WIDTH))
                file.write(np.float32(1).tobytes())
            model.graph.node.append(helper.make_node("MatMul", [f"x{layer}", weight.name], [f"x{layer + 1}"]))
    (folder / "model.onnx").write_bytes(model.SerializeToString())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
