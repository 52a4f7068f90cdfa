"""Makes a case of one node, with native ONNX Runtime's results unless others are given."""

import numpy as np
import onnxruntime
from borders import as_array, declare
from case import Case, Tensors
from onnx import ModelProto, helper, numpy_helper

rng = np.random.default_rng(7)


def noise(*shape: int, dtype: type = np.float32) -> np.ndarray:
    return np.asarray(rng.standard_normal(shape) * 3).astype(dtype)


def ints(values: object, dtype: type = np.int64) -> np.ndarray:
    return np.array(values, dtype)


def floats(values: object, dtype: type = np.float32) -> np.ndarray:
    return np.array(values, dtype)


def native_results(model: ModelProto, feeds: Tensors) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def one_node(
    operator: str,
    opset: int,
    /,
    *inputs: object,
    outputs: int = 1,
    gives: list | None = None,
    stored: tuple[int, ...] = (),
    **attributes: object,
) -> Case:
    """`operator` may start with its domain and a colon. An input of `None` is left out, and those at the indices
    in `stored` are initializers."""
    domain, _, op_type = operator.rpartition(":")
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    feeds = {name: as_array(value) for name, value in zip(names, inputs, strict=True) if name}
    results = [f"y{index}" for index in range(len(gives) if gives else outputs)]
    node = helper.make_node(op_type, names, results, domain=domain, **attributes)
    initializers = [numpy_helper.from_array(feeds.pop(names[index]), names[index]) for index in stored if names[index]]
    ports = [declare(*feed) for feed in feeds.items()]
    graph = helper.make_graph([node], op_type, ports, [helper.make_empty_tensor_value_info(name) for name in results])
    graph.initializer.extend(initializers)
    opsets = {"": 21, domain: opset}
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid(*pair) for pair in opsets.items()], ir_version=10
    )
    gives = gives or native_results(model, feeds)
    expected = {name: as_array(value) for name, value in zip(results, gives, strict=True)}
    return Case(f"{op_type}-{opset}", model, feeds, expected, atol=1e-4)
