"""Trains small scikit-learn models and exports them, each with rows that it has not seen and its own predictions."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
from skl2onnx import to_onnx
from sklearn.datasets import load_iris
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def main(folder):
    iris = load_iris()
    rows = iris.data.astype(np.float32)
    known, unseen = rows[::2], rows[1::2]
    species = iris.target[::2]
    forest = RandomForestClassifier(12, max_depth=4, random_state=0).fit(known, species)
    estimators = {
        "forest": forest,
        "pipeline": make_pipeline(StandardScaler(), LogisticRegression()).fit(known, iris.target_names[species]),
        "binary": LogisticRegression().fit(known, species % 2),
        "boosting": GradientBoostingClassifier(n_estimators=5, random_state=0).fit(known, iris.target_names[species]),
        "binary-boosting": GradientBoostingClassifier(n_estimators=5, random_state=0).fit(known, species // 2),
        "binary-forest": RandomForestClassifier(5, random_state=0).fit(known, species % 2),
        "regression": LinearRegression().fit(known, species),
    }
    for name, estimator in estimators.items():
        is_classifier = hasattr(estimator, "predict_proba")
        options = {"zipmap": False} if is_classifier else None
        onnx.save(to_onnx(estimator, known[:1], options=options, target_opset=17), folder / f"{name}.onnx")
        results = [estimator.predict(unseen), *([estimator.predict_proba(unseen)] if is_classifier else [])]
        case = {"rows": unseen.tolist(), "expected": [result.ravel().tolist() for result in results]}
        (folder / f"{name}.json").write_text(json.dumps(case))
    onnx.save(to_onnx(forest, known[:1], target_opset=17), folder / "zipmap.onnx")

    matrix = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        doubling (float[rows, 2] x) => (float[rows, 2] y) { y = MatMul(x, w) }
    """)
    matrix.graph.initializer.append(onnx.numpy_helper.from_array(2 * np.eye(2, dtype=np.float32), "w"))
    onnx.save(matrix, folder / "external.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    determinant = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        determinant (float[2, 2] x) => (float y) { y = Det(x) }
    """)
    onnx.save(determinant, folder / "determinant.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
