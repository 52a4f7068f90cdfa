//! The CPU engine's threads. JavaScript starts each helper, as another instance on the same memory.

use wasm_bindgen::prelude::*;
use weft_engine::POOL;

/// Sets how many threads later work may use, this one included.
#[wasm_bindgen(js_name = setThreads)]
pub fn set_threads(count: usize) {
    POOL.set_threads(count);
}

/// Returns only by trapping. Helpers are numbered from 1.
#[wasm_bindgen]
pub fn help(thread: usize) {
    POOL.help(thread)
}

/// To be called by a helper that has trapped.
#[wasm_bindgen(js_name = abandonTask)]
pub fn abandon_task() {
    POOL.abandon_task();
}
