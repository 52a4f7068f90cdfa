//! The small patterns of nodes that random graphs are grown from.

pub mod elementwise;
pub mod layout;
pub mod network;
pub mod products;
