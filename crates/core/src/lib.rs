//! What the package's TypeScript calls: sessions, option checks, tensor locations and images.
//!
//! Bad input comes back as a JavaScript `Error`. Any other kind of exception means that the instance trapped.

#![cfg(target_arch = "wasm32")]
#![forbid(unsafe_code)]

mod device;
mod elements;
mod env;
mod extra;
mod fields;
mod file;
mod image;
mod model;
mod monitor;
mod options;
mod panics;
mod report;
mod resident;
mod session;
mod task;
mod tensor;
mod threads;
mod transfer;

pub use device::Devices;
pub use env::check_env;
pub use model::Model;
pub use options::{check_run_options, check_session_options};
pub use session::InferenceSession;
pub use task::Task;
pub use tensor::Tensor;

use wasm_bindgen::prelude::*;

/// The result of an exported function.
type Exported<T> = Result<T, JsError>;

#[wasm_bindgen(start)]
fn start() {
    panics::set_hook();
    // WebAssembly has no entropy of its own.
    weft_engine::seed_random(js_sys::Math::random().to_bits());
}

fn to_js(value: &impl serde::Serialize) -> Exported<JsValue> {
    Ok(serde_wasm_bindgen::to_value(value)?)
}
