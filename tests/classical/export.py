"""export.py FOLDER: trains small models with scikit-learn, XGBoost and LightGBM, and exports each with its converter's
defaults. cases.json has rows that they have not seen, and native ONNX Runtime's results for the tensor outputs."""

import json
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import lightgbm
import numpy as np
import onnxmltools
import onnxruntime
import xgboost
from onnx import ModelProto
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import (
    calibration,
    cluster,
    compose,
    decomposition,
    ensemble,
    impute,
    linear_model,
    mixture,
    multiclass,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline

Export = tuple[str, ModelProto, np.ndarray]

rng = np.random.default_rng(3)
ROWS = rng.normal(size=(500, 6)).astype(np.float32)
AMOUNT = ROWS[:, :3].sum(1) + ROWS[:, 4] * ROWS[:, 5]
TARGETS = {
    "two": (AMOUNT > 0) * 1,
    "four": np.digitize(AMOUNT, [-1, 0, 1]),
    "named": np.array(["ash", "elm", "oak"])[np.digitize(AMOUNT, [-1, 1])],
    "amount": AMOUNT,
    "count": np.round(np.exp(AMOUNT / 3)),
    "pair": np.c_[AMOUNT, ROWS[:, 0]],
}
HOLED = np.where(rng.random(ROWS.shape) < 0.1, np.float32("nan"), ROWS)
CODED = np.c_[np.digitize(AMOUNT, np.arange(-3, 4)) * 5 % 8, HOLED[:, 1:]].astype(np.float32)
WORDS = np.array([["red", "blue", "grey"][int(abs(a)) % 3] for a in ROWS[:, :2].ravel() * 2], object).reshape(-1, 2)
KNOWN, UNSEEN = slice(300), slice(300, None)


def scikit(name: str, estimator: object, target: str, rows: np.ndarray = ROWS, **options: object) -> Export:
    if "random_state" in estimator.get_params():
        estimator.set_params(random_state=0)
    estimator.fit(rows[KNOWN], TARGETS[target][KNOWN])
    sample = rows[:1].astype(str) if rows.dtype == object else rows[:1]
    model = to_onnx(estimator, sample, options=options or None, target_opset={"": 18, "ai.onnx.ml": 3})
    return f"{name}-{target}", model, rows[UNSEEN]


def scikit_exports() -> Iterator[Export]:
    for target in ["two", "named"]:
        for name, estimator in {
            "tree": tree.DecisionTreeClassifier(),
            "forest": ensemble.RandomForestClassifier(12),
            "boosting": ensemble.GradientBoostingClassifier(n_estimators=8),
            "adaboost": ensemble.AdaBoostClassifier(n_estimators=5),
            "logistic": linear_model.LogisticRegression(),
            "ridge": linear_model.RidgeClassifier(),
            "linear-svc": svm.LinearSVC(),
            "svc": svm.SVC(),
            "svc-probable": svm.SVC(probability=True),
            "nu-svc": svm.NuSVC(nu=0.3, kernel="poly"),
            "bayes": naive_bayes.GaussianNB(),
            "neighbours": neighbors.KNeighborsClassifier(),
            "perceptron": neural_network.MLPClassifier((8,), max_iter=20),
            "calibrated": calibration.CalibratedClassifierCV(svm.LinearSVC(), cv=2),
            "one-or-rest": multiclass.OneVsRestClassifier(linear_model.LogisticRegression()),
        }.items():
            yield scikit(name, estimator, target, **({} if name in ("ridge", "linear-svc") else {"zipmap": False}))
    yield scikit("zipmap", ensemble.ExtraTreesClassifier(5), "four")
    yield scikit("forest", ensemble.RandomForestRegressor(6), "pair")
    yield scikit("linear-double", linear_model.Ridge(), "amount", ROWS.astype(np.float64))
    yield scikit("isolation", ensemble.IsolationForest(n_estimators=3), "two")
    yield scikit("linear", linear_model.LinearRegression(), "pair")
    yield scikit("poisson", linear_model.PoissonRegressor(), "count")
    yield scikit("svr", svm.SVR(), "amount")
    yield scikit("svr-unscaled", svm.SVR(), "amount", ROWS * np.float32([1, 10, 100, 1, 1, 1]) + 1000)
    yield scikit("one-class", svm.OneClassSVM(), "two")
    yield scikit("means", cluster.KMeans(3), "two")
    yield scikit("mixture", mixture.GaussianMixture(2), "two")
    numeric = [impute.SimpleImputer(), preprocessing.StandardScaler(), preprocessing.PolynomialFeatures()]
    steps = [*numeric, decomposition.PCA(5), preprocessing.Normalizer(), linear_model.LogisticRegression()]
    yield scikit("pipeline", make_pipeline(*steps), "named", HOLED)
    bins = preprocessing.KBinsDiscretizer(3, encode="onehot-dense")
    columns = compose.make_column_transformer((bins, [0, 1]), (preprocessing.RobustScaler(), [2, 3]))
    yield scikit("columns", make_pipeline(columns, linear_model.Ridge()), "amount")
    yield scikit("one-hot", preprocessing.OneHotEncoder(handle_unknown="ignore"), "two", WORDS)
    yield scikit("ordinal", preprocessing.OrdinalEncoder(), "two", WORDS)


def boosted_exports() -> Iterator[Export]:
    types, small = [("X", FloatTensorType([None, 6]))], {"n_estimators": 15, "n_jobs": 1}
    for name, estimator, target in [
        ("xgboost", xgboost.XGBClassifier(**small), "two"),
        ("xgboost", xgboost.XGBClassifier(**small), "four"),
        ("xgboost", xgboost.XGBRegressor(**small), "amount"),
        ("xgboost", xgboost.XGBRegressor(**small, objective="count:poisson"), "count"),
        ("xgboost-forest", xgboost.XGBRFClassifier(**small), "two"),
    ]:
        estimator.fit(HOLED[KNOWN], TARGETS[target][KNOWN])
        yield f"{name}-{target}", onnxmltools.convert_xgboost(estimator, initial_types=types), HOLED[UNSEEN]
    small |= {"verbose": -1, "min_data_per_group": 5, "min_child_samples": 5}
    forest = {"boosting_type": "rf", "subsample": 0.5, "subsample_freq": 1}
    for name, estimator, target, options in [
        ("lightgbm", lightgbm.LGBMClassifier(**small), "two", {"zipmap": False}),
        ("lightgbm", lightgbm.LGBMClassifier(**small), "named", {"zipmap": False}),
        ("lightgbm-zipmap", lightgbm.LGBMClassifier(**small), "four", {}),
        ("lightgbm-forest", lightgbm.LGBMClassifier(**small, **forest), "two", {"zipmap": False}),
        ("lightgbm", lightgbm.LGBMRegressor(**small), "amount", {}),
        ("lightgbm-split", lightgbm.LGBMRegressor(**small, objective="poisson"), "count", {"split": 4}),
    ]:
        estimator.fit(CODED[KNOWN], TARGETS[target][KNOWN], categorical_feature=[0])
        yield f"{name}-{target}", onnxmltools.convert_lightgbm(estimator, initial_types=types, **options), CODED[UNSEEN]


def described(array: np.ndarray) -> dict:
    """Elements are text, since JSON has no NaN."""
    kind = "string" if array.dtype == object else array.dtype.name
    return {"type": kind, "dims": array.shape, "data": [str(element) for element in array.ravel().tolist()]}


def main(folder: Path) -> None:
    warnings.simplefilter("ignore")
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    cases = {}
    for name, model, rows in [*scikit_exports(), *boosted_exports()]:
        (folder / f"{name}.onnx").write_bytes(model.SerializeToString())
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        names = [output.name for output in session.get_outputs() if output.type.startswith("tensor")]
        cases[name] = []
        for batch in [rows, rows[:1]]:
            results = session.run(names, {"X": batch})
            expected = {output: described(result) for output, result in zip(names, results, strict=True)}
            cases[name].append({"rows": described(batch), "expected": expected})
    (folder / "cases.json").write_text(json.dumps(cases))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
