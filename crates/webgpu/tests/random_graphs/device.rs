//! The graphs on the browser's GPU.

use crate::tiles::{KINDS, TILES};
use std::rc::Rc;
use wasm_bindgen::JsValue;
use wasm_bindgen_test::{wasm_bindgen_test, wasm_bindgen_test_configure};
use weft_graph::DType;
use weft_webgpu::{Settings, Tuning, WebGpu};

wasm_bindgen_test_configure!(run_in_browser);

const IS_FULL: bool = option_env!("WEFT_FULL").is_some();

async fn backend(flags: &JsValue, channels_last: bool, tuning: Tuning) -> Rc<WebGpu> {
    let (device, flags) = (JsValue::UNDEFINED, flags.clone());
    Rc::new(
        WebGpu::open(Settings { device, flags, channels_last, cpu_nodes: Default::default(), tuning }).await.unwrap(),
    )
}

#[wasm_bindgen_test]
async fn the_gpu_agrees_with_the_reference() {
    let (flags, mut faults) = (JsValue::from(js_sys::Object::new()), Vec::new());
    for seed in 0..if IS_FULL { 400 } else { 24 } {
        faults.extend(crate::fault(seed, backend(&flags, seed % 4 != 0, Tuning::Off).await).await);
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[wasm_bindgen_test]
async fn every_tile_agrees_with_the_reference() {
    let (flags, mut faults) = (JsValue::from(js_sys::Object::new()), Vec::new());
    for tile in 0..TILES {
        for kind in (0..KINDS).filter(|&kind| IS_FULL || kind == tile % KINDS) {
            let backend = backend(&flags, true, Tuning::Forced(tile)).await;
            faults.extend(crate::tile_fault(tile, kind, DType::F32, backend).await);
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
