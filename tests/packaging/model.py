"""model.py FOLDER: writes model.onnx, one dense layer small enough to work out on paper.

Its product is a rare operator, so every set-up must also find a part of the engine.
"""

import sys
from pathlib import Path

import onnx
from onnx import parser

MODEL = """
<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]>
dense (float[batch, 2] x) => (float[batch, 3] y)
<float[2, 3] weight = {1, 2, -3, 4, 5, -6}, float[3] bias = {1, 0, 2}> {
    product = com.microsoft.FusedMatMul(x, weight)
    sum = Add(product, bias)
    y = Relu(sum)
}
"""

if __name__ == "__main__":
    onnx.save(parser.parse_model(MODEL), Path(sys.argv[1], "model.onnx"))
