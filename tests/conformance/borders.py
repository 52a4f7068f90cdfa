"""JavaScript has no sequences, optionals, bfloat16 or tiny floats. This adds nodes that convert them at a model's
borders, so that cases with such values run through the public API too."""

import numpy as np
from case import Tensors
from onnx import ModelProto, TensorProto, TypeProto, ValueInfoProto, helper, numpy_helper

Value = TensorProto | np.ndarray | list | None


def as_array(value: Value) -> np.ndarray:
    array = numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)
    return array.astype(object) if array.dtype.kind == "U" else array


def needs_carrier(array: np.ndarray) -> bool:
    """Float32 holds every value of the types that NumPy itself lacks."""
    return array.dtype.isbuiltin == 2 and array.dtype.name not in ("int4", "uint4")


def declare(name: str, array: np.ndarray) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


class Borders:
    """Rewrites `model` so that its inputs are `feeds` and its outputs are `expected`."""

    def __init__(self, model: ModelProto, inputs: list[Value], outputs: list[Value]) -> None:
        self.feeds: Tensors = {}
        self.expected: Tensors = {}
        graph = model.graph
        self.nodes = []
        for port, value in zip(graph.input, inputs, strict=True):
            self.feed(port.name, port.type, value)
        self.nodes += graph.node
        for port, value in zip(graph.output, outputs, strict=True):
            self.fetch(port.name, port.type, value)
        for field, entries in (
            ("node", self.nodes),
            ("input", [declare(*feed) for feed in self.feeds.items()]),
            ("output", [declare(*result) for result in self.expected.items()]),
        ):
            graph.ClearField(field)
            getattr(graph, field).extend(entries)

    def add(self, operator: str, inputs: list[str], output: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def feed(self, name: str, kind: TypeProto, value: Value) -> str:
        if kind.HasField("optional_type"):
            inner = kind.optional_type.elem_type
            held = [] if value is None else [self.feed(f"{name}.held", inner, value)]
            return self.add("Optional", held, name, type=inner)
        if kind.HasField("sequence_type"):
            inner = kind.sequence_type.elem_type
            if not value:
                return self.add("SequenceEmpty", [], name, dtype=inner.tensor_type.elem_type)
            items = [self.feed(f"{name}.{index}", inner, item) for index, item in enumerate(value)]
            return self.add("SequenceConstruct", items, name)
        array = as_array(value)
        if needs_carrier(array):
            self.feeds[f"{name}.wide"] = array.astype(np.float32)
            return self.add("Cast", [f"{name}.wide"], name, to=kind.tensor_type.elem_type, saturate=0)
        self.feeds[name] = array
        return name

    def fetch(self, name: str, kind: TypeProto, value: Value) -> None:
        if kind.HasField("optional_type"):
            self.expected[self.add("OptionalHasElement", [name], f"{name}.has")] = np.array(value is not None)
            if value is not None:
                self.fetch(self.add("OptionalGetElement", [name], f"{name}.got"), kind.optional_type.elem_type, value)
        elif kind.HasField("sequence_type"):
            self.expected[self.add("SequenceLength", [name], f"{name}.length")] = np.array(len(value), np.int64)
            for index, item in enumerate(value):
                position = self.add("Constant", [], f"{name}.position{index}", value_int=index)
                taken = self.add("SequenceAt", [name, position], f"{name}.item{index}")
                self.fetch(taken, kind.sequence_type.elem_type, item)
        elif needs_carrier(array := as_array(value)):
            self.expected[self.add("Cast", [name], f"{name}.wide", to=TensorProto.FLOAT)] = array.astype(np.float32)
        else:
            self.expected[name] = array
