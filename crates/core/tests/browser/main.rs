//! The core's exports, called in a browser as the package's TypeScript calls them.

#![cfg(target_arch = "wasm32")]

mod images;
mod options;
mod sessions;
mod tensors;

use wasm_bindgen::prelude::*;

wasm_bindgen_test::wasm_bindgen_test_configure!(run_in_browser);

/// The value of a JavaScript expression.
fn js(expression: &str) -> JsValue {
    js_sys::eval(&format!("({expression})")).unwrap()
}

fn json(value: &JsValue) -> String {
    js_sys::JSON::stringify(value).unwrap().into()
}

#[track_caller]
fn assert_refused<T>(result: Result<T, impl Into<JsValue>>, words: &str) {
    let Err(error) = result else { panic!("not refused: {words}") };
    let message = String::from(error.into().unchecked_into::<js_sys::Error>().message());
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}
