"""One operator case, and the ways in which it is presented to the engine."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
from onnx import ModelProto, defs, numpy_helper

Tensors = dict[str, np.ndarray]


@dataclass
class Case:
    name: str
    model: ModelProto
    feeds: Tensors
    expected: Tensors
    rtol: float = 1e-3
    atol: float = 1e-6


def variants(case: Case) -> Iterator[tuple[str, Case]]:
    """An expansion takes other paths when sizes or ranks are unknown at load, and when parameters are constants."""
    yield "declared", case
    if (explicit := with_defaults(case.model)) != case.model:
        yield "explicit", replace(case, model=explicit)
    if any(feed.ndim for feed in case.feeds.values()):
        dynamic = deepcopy(case.model)
        for port in dynamic.graph.input:
            for dim in port.type.tensor_type.shape.dim:
                dim.Clear()
        yield "dynamic", replace(case, model=dynamic)
    if case.feeds:
        rankless = deepcopy(case.model)
        for port in rankless.graph.input:
            port.type.tensor_type.ClearField("shape")
        yield "rankless", replace(case, model=rankless)
        # With nothing to feed, the constant folder does the work, which tests the reference evaluation.
        yield "folded", with_stored_feeds(case, 0)
    if len(case.feeds) > 1:
        yield "stored", with_stored_feeds(case, 1)


def with_stored_feeds(case: Case, kept: int) -> Case:
    """Turns all but the first `kept` feeds into initializers."""
    model, feeds = deepcopy(case.model), list(case.feeds.items())
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in feeds[kept:])
    del model.graph.input[kept:]
    return replace(case, model=model, feeds=dict(feeds[:kept]))


def with_defaults(model: ModelProto) -> ModelProto:
    """Writes out each attribute that has a default, as many exporters do."""
    model = deepcopy(model)
    versions = {opset.domain: opset.version for opset in model.opset_import}
    for node in model.graph.node:
        if node.domain in versions and defs.has(node.op_type, versions[node.domain], node.domain):
            given = {attribute.name for attribute in node.attribute}
            known = defs.get_schema(node.op_type, versions[node.domain], node.domain).attributes
            node.attribute.extend(
                a.default_value for a in known.values() if a.name not in given and a.default_value.type
            )
    return model
