"""kokoro.py FOLDER MODEL: writes model.onnx, which is Kokoro up to its vocoder.

Each phoneme's length in frames is an input. Left to the model, it would round one way here and another way there, and
nothing after it could be compared.
"""

import sys
from pathlib import Path

import onnx
from onnx import TensorProto, helper

OUTPUTS = {
    "text": "/encoder/text_encoder/lstm/LSTM_output_0",
    "durations": "/encoder/Div_output_0",
    "pitch": "/decoder/decoder/Unsqueeze_output_0",
    "features": "/decoder/decoder/decode.3/Div_4_output_0",
}

if __name__ == "__main__":
    model = onnx.load(sys.argv[2])
    graph = model.graph
    next(node for node in graph.node if node.op_type == "Round").input[0] = "frames"
    graph.input.append(helper.make_tensor_value_info("frames", TensorProto.FLOAT, [1, None]))
    graph.ClearField("output")
    for name, value in OUTPUTS.items():
        graph.node.append(helper.make_node("Identity", [value], [name]))
        graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
    onnx.save(model, Path(sys.argv[1]) / "model.onnx")
