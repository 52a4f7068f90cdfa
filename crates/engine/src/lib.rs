//! Loads a model and runs it: bytes, then a graph of primitives, rewritten, cut into segments and planned for each
//! set of shapes.

mod compare;
mod control;
mod device;
mod partition;
mod placement;
mod program;
mod runner;
mod session;
mod work;

pub use compare::{Difference, Tolerance};
pub use placement::Placement;
pub use session::{Destination, Options, Reload, Session};
pub use weft_cpu::{Cache, MAX_THREADS, POOL};
pub use weft_graph::rewrite::Level;
pub use weft_graph::{DType, Error, Event, LocalFuture, Monitor, Origin, Result, Tensor};
pub use weft_onnx::{Model, Source, parse};
pub use weft_ops::{Files, Imported, Port, PortDim, import, parts_needed, seed_random};
pub use work::estimate_work;
