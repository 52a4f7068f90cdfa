//! The WebGPU backend.
//!
//! For each set of shapes, `lower` turns a segment's nodes into jobs. Views and elementwise steps make no job of their
//! own: they gather in a `lazy` expression, which a kernel reads its operands through or which `fuse` makes it write
//! through. `shader` turns each job into WGSL, in which sizes are uniforms, and `plan` gives products their
//! tiles and buffers their places, and cuts the whole into `submits`. A plan shares with the one before it each `task`
//! that the new shapes do not reach. All of that is pure. `device` runs plans, through web-sys.

#![forbid(unsafe_code)]

mod cache;
#[cfg(target_arch = "wasm32")]
mod device;
mod fuse;
mod job;
mod layout;
mod lazy;
mod lower;
mod plan;
mod scalar;
mod shader;
mod submits;
mod support;
mod task;
mod tiling;
mod tuning;
mod weights;

pub use cache::{Growth, Room, find_growths};
#[cfg(target_arch = "wasm32")]
pub use device::{Settings, WebGpu};
pub use job::{Buffer, Home};
pub use plan::{Dispatch, Outcome, Plan, Planner, Tactics, Tunable};
pub use shader::Recipe;
pub use support::{Abilities, declines};
pub use task::Shader;
pub use tuning::{Choices, Clock, Tuning, fastest};
pub use weights::{Weight, take_weights};
