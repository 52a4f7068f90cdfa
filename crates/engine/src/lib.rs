//! Loads a model and runs it: bytes, then a graph of primitives, rewritten, cut into segments and planned for each
//! set of shapes.

mod control;
mod partition;
mod program;
mod session;

pub use session::{Options, Session};
pub use weft_graph::rewrite::Level;
pub use weft_graph::{DType, Error, Event, LocalFuture, Monitor, Origin, Result, Tensor};
pub use weft_onnx::{Model, Source, parse};
pub use weft_ops::{Files, Port, PortDim};
