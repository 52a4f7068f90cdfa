"""deep_graph.py FOLDER COUNT...: writes COUNT.onnx, a chain of small residual layers with that many nodes."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

WIDTH = 8
NODES_PER_LAYER = 5


def deep_graph(node_count: int) -> onnx.ModelProto:
    random = np.random.default_rng(node_count)
    nodes, weights = [], []
    value = "x"
    for layer in range(node_count // NODES_PER_LAYER):
        weight, bias, product, shifted, bent, joined, result = (f"{part}{layer}" for part in "wbpstjy")
        for name, shape in ((weight, (WIDTH, WIDTH)), (bias, (WIDTH,))):
            weights.append(numpy_helper.from_array(random.standard_normal(shape, np.float32), name))
        nodes += [
            helper.make_node("MatMul", [value, weight], [product]),
            helper.make_node("Add", [product, bias], [shifted]),
            helper.make_node("Tanh", [shifted], [bent]),
            helper.make_node("Add", [bent, value], [joined]),
            helper.make_node("Softmax", [joined], [result]),
        ]
        value = result
    ports = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", WIDTH])] for name in ("x", value)]
    graph = helper.make_graph(nodes, "deep", *ports, weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


if __name__ == "__main__":
    for count in sys.argv[2:]:
        onnx.save(deep_graph(int(count)), Path(sys.argv[1], f"{count}.onnx"))
