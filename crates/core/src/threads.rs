//! The CPU engine's threads. JavaScript starts each helper, as another instance on the same memory.

use wasm_bindgen::prelude::*;
use weft_engine::POOL;

/// Sets how many threads later work may use, this one included.
#[wasm_bindgen(js_name = setThreads)]
pub fn set_threads(count: usize) {
    POOL.set_clock(js_sys::Date::now);
    POOL.set_threads(count);
}

/// Works while there is work, then gives the address of a word to sleep on while it is 1. Helpers are numbered from 1.
#[wasm_bindgen]
pub fn help(thread: usize) -> usize {
    POOL.help(thread).as_ptr().addr()
}

/// To be called by a helper that has trapped.
#[wasm_bindgen(js_name = abandonTask)]
pub fn abandon_task(thread: usize) {
    POOL.abandon_task(thread);
}

/// Takes all work from the helpers, for good. To be called after a trap, and before they are terminated.
#[wasm_bindgen(js_name = closePool)]
pub fn close_pool() {
    POOL.close();
}
