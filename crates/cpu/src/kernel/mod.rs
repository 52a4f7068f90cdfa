//! The loops that do the work. They know nothing of graphs or plans.

pub mod copy;
pub mod simd;
