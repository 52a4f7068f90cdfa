//! Runs segments through WebNN, a page's only way to an NPU.
//!
//! For each set of shapes, [`lower`] turns a segment into a [`recipe`]: a list of `MLGraphBuilder` calls that keeps
//! within the context's [`Limits`]. That much is plain Rust. `device` then plays the recipe to the browser.

#![forbid(unsafe_code)]

#[cfg(target_arch = "wasm32")]
mod device;
pub mod limits;
pub mod lower;
pub mod recipe;

#[cfg(target_arch = "wasm32")]
pub use device::WebNn;
pub use limits::Limits;
