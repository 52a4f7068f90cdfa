//! The standard's neural-network operators.

pub mod activation;
pub mod attention;
pub mod conv;
pub mod deform_conv;
pub mod detection;
pub mod gguf;
pub mod grid_sample;
pub mod heads;
pub mod interpolation;
pub mod linear_attention;
pub mod norm;
pub mod packing;
pub mod pool;
pub mod product;
pub mod quantize;
pub mod recurrent;
pub mod resize;
pub mod rotary;
pub mod sampling;
pub mod softmax;
pub mod tools;
