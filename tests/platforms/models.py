"""models.py FOLDER: a step that threads share, and one that has no multiplication."""

import sys
from pathlib import Path

import onnx
from onnx import parser

for name, operator in {"square": "MatMul", "double": "Add"}.items():
    header = '<ir_version: 10, opset_import: ["" : 21]>'
    model = parser.parse_model(f"{header} {name} (float[n, n] x) => (float[n, n] y) {{ y = {operator}(x, x) }}")
    onnx.save(model, Path(sys.argv[1]) / f"{name}.onnx")
