//! The SIMD CPU backend.
//!
//! A [`Segment`] packs its weights at load. For each set of input shapes, `lower` turns its nodes into a flat list of
//! steps over strided views, `arena` gives their buffers places, and `plan` runs the steps, which call the kernels.

#![cfg_attr(target_feature = "atomics", feature(stdarch_wasm_atomic_wait))]

mod arena;
mod cache;
mod constants;
mod lower;
mod packing;
mod plan;
mod planner;
mod pool;
mod segment;
mod split;
#[cfg(test)]
mod tests;
mod workspace;

pub use cache::Cache;
pub use pool::{MAX_THREADS, POOL};
pub use segment::{Segment, Weights};
pub use workspace::Workspace;
