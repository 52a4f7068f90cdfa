//! The graphs on the browser's GPU.

use std::rc::Rc;
use wasm_bindgen::JsValue;
use wasm_bindgen_test::{wasm_bindgen_test, wasm_bindgen_test_configure};
use weft_webgpu::{Settings, WebGpu};

wasm_bindgen_test_configure!(run_in_browser);

const SEEDS: u64 = if option_env!("WEFT_FULL").is_some() { 400 } else { 24 };

#[wasm_bindgen_test]
async fn the_gpu_agrees_with_the_reference() {
    let (flags, mut faults) = (JsValue::from(js_sys::Object::new()), Vec::new());
    for seed in 0..SEEDS {
        let (device, flags, channels_last) = (JsValue::UNDEFINED, flags.clone(), seed % 4 != 0);
        let backend = WebGpu::open(Settings { device, flags, channels_last, cpu_nodes: Default::default() }).await;
        faults.extend(crate::fault(seed, Rc::new(backend.unwrap())).await);
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
