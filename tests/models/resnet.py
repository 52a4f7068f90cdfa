"""resnet.py FOLDER WEIGHTS: writes model.onnx, a bottleneck ResNet with timm's trained weights.

Batch norms stay separate nodes, as they are in an export made without constant folding.
"""

import sys
from itertools import count
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser
from safetensors.numpy import load_file

NORM_PARAMETERS = ["weight", "bias", "running_mean", "running_var"]


class ResNet:
    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        self.weights = weights
        self.model = parser.parse_model(
            '<ir_version: 8, opset_import: ["" : 15]>'
            "resnet (float[batch, 3, height, width] pixels) => (float[batch, 1000] logits) {}"
        )

    def add(self, op_type: str, inputs: list[str], output: str, **attributes: object) -> str:
        graph = self.model.graph
        graph.initializer.extend(numpy_helper.from_array(self.weights[i], i) for i in inputs if i in self.weights)
        graph.node.append(onnx.helper.make_node(op_type, inputs, [output], name=output, **attributes))
        return output

    def conv_norm(self, value: str, conv: str, norm: str, stride: int = 1) -> str:
        margin = self.weights[f"{conv}.weight"].shape[2] // 2
        value = self.add("Conv", [value, f"{conv}.weight"], conv, strides=[stride, stride], pads=[margin] * 4)
        return self.add("BatchNormalization", [value] + [f"{norm}.{part}" for part in NORM_PARAMETERS], norm)

    def relu(self, value: str) -> str:
        return self.add("Relu", [value], f"{value}.relu")

    def bottleneck(self, shortcut: str, block: str, stride: int) -> str:
        narrow = self.relu(self.conv_norm(shortcut, f"{block}.conv1", f"{block}.bn1"))
        mixed = self.relu(self.conv_norm(narrow, f"{block}.conv2", f"{block}.bn2", stride))
        wide = self.conv_norm(mixed, f"{block}.conv3", f"{block}.bn3")
        if f"{block}.downsample.0.weight" in self.weights:
            shortcut = self.conv_norm(shortcut, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        return self.relu(self.add("Add", [wide, shortcut], block))

    def build(self) -> onnx.ModelProto:
        stem = self.relu(self.conv_norm("pixels", "conv1", "bn1", stride=2))
        value = self.add("MaxPool", [stem], "maxpool", kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
        for stage in range(1, 5):
            for index in count():
                block = f"layer{stage}.{index}"
                if f"{block}.conv1.weight" not in self.weights:
                    break
                value = self.bottleneck(value, block, stride=2 if stage > 1 and index == 0 else 1)
        features = self.add("Flatten", [self.add("GlobalAveragePool", [value], "pool")], "features")
        self.add("Gemm", [features, "fc.weight", "fc.bias"], "logits", transB=1)
        return self.model


if __name__ == "__main__":
    onnx.save(ResNet(load_file(sys.argv[2])).build(), Path(sys.argv[1], "model.onnx"))
