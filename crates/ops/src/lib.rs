//! Expands ONNX operators into primitives.
