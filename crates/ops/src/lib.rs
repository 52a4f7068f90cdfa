//! Turns a model into a graph of primitives.
//!
//! An operator is one row of the table and one function that expands it, both in its family's file under `families/`.
//! Backends see only the primitives, so adding an operator touches none of them.

mod families;
mod import;
mod node;
mod parts;
mod table;
mod weights;

pub use families::basic::random::seed_random;
pub use import::{Imported, MAX_NODES, MAX_SCOPES, Port, PortDim, import};
pub use parts::parts_needed;
pub use table::{LATEST_OPSET, Operator, operators};
pub use weights::Files;

use node::Node;
