"""Writes the models of the tests of resident results into the folder given."""

import sys
from pathlib import Path

import numpy as np
from onnx import TensorProto as T
from onnx import ValueInfoProto, helper, numpy_helper
from onnx.helper import make_node as node
from onnx.helper import make_tensor_value_info as value


def save(name: str, nodes: list, inputs: list, outputs: list, constants: tuple = ()) -> None:
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(helper.make_graph(nodes, name, inputs, outputs, constants), opset_imports=opsets)
    (Path(sys.argv[1]) / f"{name}.onnx").write_bytes(model.SerializeToString())


def cache(name: str, dtype: int = T.FLOAT) -> ValueInfoProto:
    return value(name, dtype, [1, 2, f"{name}_length", 64])


def attention(name: str, dtype: int) -> None:
    """One layer of a decoder with two heads of keys, as each attention operator spells it."""
    forms = {
        "GroupQueryAttention": (["last", "total"], {"domain": "com.microsoft", "num_heads": 6, "kv_num_heads": 2}),
        "Attention": ([""], {"q_num_heads": 6, "kv_num_heads": 2}),
        "MultiHeadAttention": (["", "", ""], {"domain": "com.microsoft", "num_heads": 2}),
    }
    for op, (others, attributes) in forms.items():
        pasts, presents = ["past_k", "past_v"], ["present_k", "present_v"]
        rest = pasts + others if op == "GroupQueryAttention" else others + pasts
        inputs = [value(token, dtype, [1, "new", f"{token}_width"]) for token in "qkv"]
        inputs += [cache(past, dtype) for past in pasts] + [value(other, T.INT32, [1]) for other in others if other]
        outputs = [value("y", dtype, None), *(cache(present, dtype) for present in presents)]
        save(f"{op}-{name}", [node(op, [*"qkv", *rest], ["y", *presents], **attributes)], inputs, outputs)


join = node("Concat", ["past", "new"], ["present"], axis=2)
save("append", [join], [cache("past"), cache("new")], [cache("present")])
save("negate", [node("Neg", ["x"], ["y"])], [value("x", T.FLOAT, None)], [value("y", T.FLOAT, None)])
save("pass", [node("Identity", ["x"], ["y"])], [value("x", T.FLOAT, None)], [value("y", T.FLOAT, None)])
save(
    "outer",
    [node("MatMul", ["column", "row"], ["table"]), node("ReduceMax", ["table", "axes"], ["y"])],
    [value("column", T.FLOAT, ["n", 1]), value("row", T.FLOAT, [1, "n"])],
    [value("y", T.FLOAT, [1, 1])],
    (numpy_helper.from_array(np.array([0, 1]), "axes"),),
)
attention("float32", T.FLOAT)
attention("float16", T.FLOAT16)
