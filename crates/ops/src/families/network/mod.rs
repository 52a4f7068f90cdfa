//! The standard's neural-network operators.

pub mod conv;
pub mod norm;
pub mod pool;
pub mod product;
pub mod quantize;
pub mod resize;
pub mod softmax;
pub mod tools;
