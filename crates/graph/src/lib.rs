//! Tensors, primitives, shape inference, rewrites and execution.
