"""stand_ins.py FOLDER: writes tiny files in place of those that the manual's samples name."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser
from PIL import Image

folder = Path(sys.argv[1])
HEADER = '<ir_version: 8, opset_import: ["" : 17]>'

classifier = parser.parse_model(f"""{HEADER}
classifier (float[1, 3, height, width] pixels) => (float[1, 10] logits, float[1, 10] mask) {{
    pooled = GlobalAveragePool(pixels)
    features = Flatten(pooled)
    logits = MatMul(features, weights)
    mask = Sigmoid(logits)
}}""")
classifier.graph.initializer.append(numpy_helper.from_array(np.ones((3, 10), np.float32), "weights"))
onnx.save(classifier, folder / "classifier.onnx")
onnx.save(classifier, folder / "external.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)

recurrent = parser.parse_model(f"""{HEADER}
recurrent (float[1, 128] x, float[1, 128] state) => (float[1, 128] y, float[1, 128] next_state) {{
    next_state = Add(x, state)
    y = Tanh(next_state)
}}""")
onnx.save(recurrent, folder / "recurrent.onnx")

plain = parser.parse_model(HEADER + "plain (float[1, width] x) => (float[1, width] y) { y = Tanh(x) }")
onnx.save(plain, folder / "plain.onnx")

Image.new("RGB", (32, 24), "orange").save(folder / "picture.jpg")
