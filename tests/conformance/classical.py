"""The domain ai.onnx.ml, in the attributes that exporters write. tests/classical has real exports."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from case import Case
from oracle import floats, ints, noise, one_node, rng

NAN = np.nan
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
NAMES = {"classlabels_strings": ["oak", "ash", "elm"]}


def ml(operator: str, *inputs: object, opset: int = 1, **attributes: object) -> Case:
    outputs = 2 if operator.endswith("Classifier") else 1
    case = one_node(f"ai.onnx.ml:{operator}", opset, *inputs, outputs=outputs, **attributes)
    case.rtol, case.atol = 1e-4, 2e-5
    return case


def numbers(count: int, low: float = -1, high: float = 1) -> list[float]:
    return rng.uniform(low, high, count).tolist()


def features() -> Iterator[Case]:
    rows = floats([[1, -4, 2], [0, 0, 0], [3, 1, 2]])
    for norm in ["MAX", "L1", "L2"]:
        yield ml("Normalizer", rows, norm=norm)
    yield ml("Normalizer", ints([3, 4]), norm="L2")
    yield ml("Scaler", ints(rows), offset=[1.0, 2.0, 3.0], scale=[0.5, 1.0, 2.0])
    yield ml("Binarizer", rows, threshold=1.0)
    yield ml("ArrayFeatureExtractor", np.array(["a", "b"]), ints([[1], [1], [0]]))
    yield ml("LabelEncoder", np.array(["b", "?"]), classes_strings=["a", "b"], default_int64=9)
    yield ml("LabelEncoder", ints([1, 5]), classes_strings=["a", "b"])
    yield ml("LabelEncoder", ints([2**53 + 1, 2**53]), opset=2, keys_int64s=[2**53], values_floats=[0.5])
    yield ml("LabelEncoder", floats([NAN, 1, 2]), opset=4, keys_floats=[NAN, 2.0], values_strings=["n", "2"])
    for x in [np.array(["b", "?"]), ints([7, 4])]:
        yield ml("CategoryMapper", x, cats_strings=["a", "b"], cats_int64s=[7, 8], default_string="?", default_int64=0)
    holed = floats([[NAN, 0, 2], [1, NAN, 0]])
    yield ml("Imputer", holed, imputed_value_floats=[7.0, 8.0, 9.0], replaced_value_float=NAN)
    yield ml("Imputer", holed, imputed_value_floats=[7.0], replaced_value_float=0.0)
    yield ml("Imputer", ints([[-1, 2**60]]), imputed_value_int64s=[5, 6], replaced_value_int64=-1)
    yield ml("OneHotEncoder", floats([[1.7, 3, NAN], [0, 9, -0.5]]), cats_int64s=[3, 0, 1])
    yield ml("OneHotEncoder", np.array([["b"], ["a"]]), cats_strings=["a", "b"], zeros=0)
    yield ml("FeatureVectorizer", noise(2, 2), noise(2, 2, 2), inputdimensions=[3, 3])
    yield ml("FeatureVectorizer", ints([1, 2]), ints([3]), inputdimensions=[2, 1])


def linear_models() -> Iterator[Case]:
    x = noise(7, 4) / 3
    for transform in ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]:
        three = {"coefficients": [*numbers(8), 0, 0, 0, 0], "intercepts": [0.5, -0.5, 0], "post_transform": transform}
        one = {"coefficients": numbers(4), "intercepts": [0.2], "post_transform": transform}
        yield ml("LinearClassifier", x, **three, **NAMES)
        yield ml("LinearClassifier", x, **one, classlabels_ints=[4, 9])
        yield ml("LinearRegressor", x, **one)
    yield ml("LinearRegressor", x, **three, targets=3)
    yield ml("LinearClassifier", ints([3, -1]), coefficients=numbers(4), intercepts=numbers(2), classlabels_ints=[0, 1])
    chances = floats([[0], [0.001], [0.1], [0.3], [0.5], [0.8], [0.999], [1], [1.5]])
    yield ml("LinearRegressor", chances, coefficients=[1.0], post_transform="PROBIT")


def machines() -> Iterator[Case]:
    x = noise(9, 3) / 3
    for kernel in ["LINEAR", "POLY", "RBF", "SIGMOID"]:
        common = {"kernel_type": kernel, "kernel_params": [0.4, 0.3, 3.0], "support_vectors": numbers(18)}
        yield ml("SVMRegressor", x, **common, n_supports=6, coefficients=numbers(6), rho=[0.1])
        three = {"vectors_per_class": [1, 3, 2], "coefficients": numbers(12), "rho": numbers(3, -0.2, 0.2)}
        yield ml("SVMClassifier", x, **common, **three, **NAMES)
    yield ml("SVMClassifier", x, **common, **three, **NAMES, prob_a=numbers(3, -3, -1), prob_b=numbers(3))
    two = {"vectors_per_class": [4, 2], "coefficients": numbers(6), "rho": [0.05], "classlabels_ints": [3, 8]}
    for extra in [{}, {"post_transform": "LOGISTIC"}, {"prob_a": [-2.0], "prob_b": [0.1]}]:
        yield ml("SVMClassifier", x, **common, **two, **extra)
    yield ml("SVMRegressor", x, **common, n_supports=6, coefficients=numbers(6), rho=[0.0], one_class=1)
    plain = {"kernel_params": [0.0, 0.0, 0.0], "rho": [0.3]}
    yield ml("SVMRegressor", x, **plain, n_supports=0, coefficients=numbers(3))
    yield ml("SVMClassifier", x, **plain, coefficients=numbers(9), **NAMES)
    # Features that nobody scaled: distances are tiny beside the squares that they are a difference of.
    far = noise(6, 3) * 1000
    radial = {"kernel_type": "RBF", "kernel_params": [0.3, 0.0, 0.0], "support_vectors": far.ravel().tolist()}
    yield ml("SVMRegressor", far + noise(6, 3) / 3, **radial, n_supports=6, coefficients=numbers(6), rho=[0.0])


def forest(prefix: str, targets: list[int], low: float = -1, high: float = 1) -> dict:
    """Three full trees of seven splits, and one that is a single leaf. Thresholds are whole, as the samples are."""
    nodes = [(tree, node) for tree in range(3) for node in range(15)] + [(3, 0)]
    is_split = [tree < 3 and node < 7 for tree, node in nodes]
    votes = [(*name, target) for name, split in zip(nodes, is_split, strict=True) if not split for target in targets]
    return {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [node for _, node in nodes],
        "nodes_modes": [str(rng.choice(MODES)) if split else "LEAF" for split in is_split],
        "nodes_featureids": rng.integers(0, 3, len(nodes)).tolist(),
        "nodes_values": rng.integers(-1, 2, len(nodes)).astype(float).tolist(),
        "nodes_missing_value_tracks_true": rng.integers(0, 2, len(nodes)).tolist(),
        "nodes_truenodeids": [(2 * node + 1) * split for (_, node), split in zip(nodes, is_split, strict=True)],
        "nodes_falsenodeids": [(2 * node + 2) * split for (_, node), split in zip(nodes, is_split, strict=True)],
        f"{prefix}_treeids": [vote[0] for vote in votes],
        f"{prefix}_nodeids": [vote[1] for vote in votes],
        f"{prefix}_ids": [vote[2] for vote in votes],
        f"{prefix}_weights": numbers(len(votes), low, high),
    }


def trees() -> Iterator[Case]:
    x = floats(rng.choice([-2, -1, 0, 1, 2, NAN], (40, 3)))
    for function in ["SUM", "AVERAGE", "MIN", "MAX"]:
        settings = {"aggregate_function": function, "n_targets": 3, "base_values": numbers(3)}
        yield ml("TreeEnsembleRegressor", x, **forest("target", [0, 1, 2]), **settings)
    for samples in [x[:1], x.astype(np.float64)]:
        yield ml("TreeEnsembleRegressor", samples, opset=3, **forest("target", [0]), n_targets=1)
    yield ml("TreeEnsembleRegressor", x, **forest("target", [0], 0.01, 0.1), n_targets=1, post_transform="PROBIT")
    for transform in ["NONE", "SOFTMAX", "LOGISTIC"]:
        settings = {"post_transform": transform, "base_values": numbers(3)}
        yield ml("TreeEnsembleClassifier", x, **forest("class", [0, 1, 2]), **settings, **NAMES)
    yield ml("TreeEnsembleClassifier", ints(np.nan_to_num(x)), **forest("class", [0, 1, 2]), **NAMES)
    for (low, high), transform, target in product([(0, 0.25), (-1, 1)], ["NONE", "LOGISTIC"], [0, 1]):
        settings = {"post_transform": transform, "classlabels_int64s": [5, 9]}
        base = {"base_values": [0.05]} if transform == "LOGISTIC" and target == 0 else {}
        yield ml("TreeEnsembleClassifier", x, **forest("class", [target], low, high), **settings, **base)


GROUPS = [features, linear_models, machines, trees]
