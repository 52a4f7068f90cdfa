"""models.py FOLDER: small models that ask for more than the engine can give."""

import sys
from pathlib import Path

import onnx

MODELS = {
    # Three results of `count` floats each.
    "three-copies": """(int64[1] count) => (float[n] a, float[n] b, float[n] c) {
        a = ConstantOfShape <value = float[1] {1}> (count)
        b = ConstantOfShape <value = float[1] {2}> (count)
        c = ConstantOfShape <value = float[1] {3}> (count)
    }""",
    "many-strings": """(string[1] text, int64[1] count) => (string[n] y) { y = Expand(text, count) }""",
    "any-shape": """(int64[rank] shape) => (float y) { y = ConstantOfShape(shape) }""",
    "counter": """(int64 turns) => (int64 total) {
        total = Loop(turns, , turns) <body = step (int64 turn, bool go, int64 held) => (bool go, int64 next) {
            next = Identity(turn)
        }>
    }""",
}


def main(folder: Path) -> None:
    for name, graph in MODELS.items():
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> main {graph}')
        onnx.save(model, folder / f"{name}.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
