"""broken.py FOLDER: writes well-formed ONNX files that no runtime can load, or that fail when they run."""

import sys
from pathlib import Path

import onnx
from onnx import parser

GRAPHS = {
    "unknown-operators": "(float[2] x) => (float[2] y) { a = vendor.Card(x)  b = Relu(a)  y = vendor.Spin(b) }",
    "undefined-value": "(float[2] x) => (float[2] y) { y = Add(x, nowhere) }",
    "cycle": "(float[2] x) => (float[2] y) { y = Relu(ring)  ring = Add(x, ring_back)  ring_back = Relu(ring) }",
    "index-out-of-range": """(float[2] x) => (float[2] y) <float[3] table = {1, 2, 3}> {
        index = Cast<to = 7>(x)
        [lookup] y = Gather(table, index)
    }""",
    "huge-tensor": "(float[2] x) => (float[a, b] y) { shape = Cast<to = 7>(x)  [fill] y = ConstantOfShape(shape) }",
}

if __name__ == "__main__":
    for name, graph in GRAPHS.items():
        model = parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17, "vendor" : 1]> broken {graph}')
        onnx.save(model, Path(sys.argv[1], f"{name}.onnx"))
