//! A panic is a bug of ours, and its message is what a report needs. Its trap says only "unreachable".

use std::sync::Mutex;
use wasm_bindgen::prelude::*;

/// The first since the last was taken: a helper's panic is followed by its caller's. Never waited for, since a page's
/// thread may not block.
static FIRST: Mutex<Option<String>> = Mutex::new(None);

pub(crate) fn set_hook() {
    std::panic::set_hook(Box::new(|panic| {
        if let Ok(mut first) = FIRST.try_lock() {
            first.get_or_insert_with(|| panic.to_string().replace('\n', " "));
        }
        console_error_panic_hook::hook(panic);
    }));
}

/// The message behind the trap that has just happened, if that was a panic.
#[wasm_bindgen(js_name = takePanic)]
pub fn take_panic() -> Option<String> {
    FIRST.try_lock().ok()?.take()
}
