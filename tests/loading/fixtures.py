"""fixtures.py FOLDER: models that move a row's elements on by some places, so that a result tells which file ran."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

FOLDER = Path(sys.argv[1])


def mover(places: int, width: int = 512, rows: int | str = "rows") -> onnx.ModelProto:
    signature = f"(float[{rows}, {width}] x) => (float[{rows}, {width}] y)"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> mover {signature} {{}}')
    model.graph.node.append(helper.make_node("MatMul", ["x", "w"], ["y"], name="move"))
    model.graph.initializer.append(numpy_helper.from_array(np.roll(np.eye(width, dtype=np.float32), places, 1), "w"))
    return model


for places in (1, 2):
    onnx.save(mover(places), FOLDER / f"whole-{places}.onnx")
    onnx.save(mover(places), FOLDER / f"split-{places}.onnx", save_as_external_data=True, location="weights.bin")
    (FOLDER / "weights.bin").rename(FOLDER / f"weights-{places}.bin")
onnx.save(mover(1, rows=2048), FOLDER / "heavy.onnx")
onnx.save(mover(1, width=3072), FOLDER / "large.onnx")

labelled = mover(1, width=4)
labelled.producer_name, labelled.producer_version = "an exporter", "2.1"
labelled.domain, labelled.doc_string, labelled.model_version = "org.example", "Moves a row on.", 7
helper.set_model_props(labelled, {"names": "{0: 'person', 1: 'vélo'}", "__proto__": "text", "empty": ""})
onnx.save(labelled, FOLDER / "labelled.onnx")
options = onnxruntime.SessionOptions()
options.optimized_model_filepath = str(FOLDER / "labelled.ort")
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
onnxruntime.InferenceSession(FOLDER / "labelled.onnx", options)
