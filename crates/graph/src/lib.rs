//! What every backend shares: tensors, the primitives, shape inference, rewrites and the reference evaluation.

mod buffer;
mod builder;
mod dim;
mod dtype;
mod element;
mod error;
mod expr;
mod fact;
pub mod geometry;
mod graph;
mod infer;
mod minifloat;
mod prim;
pub mod reference;
mod resize;
pub mod rewrite;
mod taps;
mod tensor;
mod window;

pub use buffer::{Buffer, MAX_RANK, MAX_TENSOR_BYTES, checked_count, try_collect, try_filled, try_with_capacity};
pub use builder::{Builder, Expansion};
pub use dim::Dim;
pub use dtype::DType;
pub use error::{Error, Result};
pub use expr::{Binary, Expr, Term, Unary};
pub use fact::Fact;
pub use graph::{Graph, Node, Origin, Value};
pub use infer::{broadcast, infer};
pub use prim::{Cell, Host, HostFunction, PadMode, Pooling, Prim, Reduction};
pub use resize::{Coordinates, Interpolation, Resize, Rounding, Stretch, Target};
pub use taps::Taps;
pub use tensor::{Identity, Tensor};
pub use window::{Padding, Sweep, Window};
