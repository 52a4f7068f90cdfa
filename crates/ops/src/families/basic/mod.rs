//! The operators that are not layers of a network: maths, shapes, layout, indexing, signals and text.

pub mod activation;
pub mod arithmetic;
pub mod cast;
pub mod determinant;
pub mod einsum;
mod fft;
mod fourier;
pub mod indexing;
pub mod layout;
pub mod random;
pub mod reduction;
pub mod search;
pub mod shape;
pub mod signal;
pub mod text;
