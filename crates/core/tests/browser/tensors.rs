use crate::{assert_refused, js, json};
use wasm_bindgen::JsValue;
use wasm_bindgen_futures::JsFuture;
use wasm_bindgen_test::wasm_bindgen_test;
use weft_core::Tensor;

#[wasm_bindgen_test]
fn a_pinned_buffer_is_kept_as_it_is() {
    let pin = |name: &str, buffer: &JsValue, dims| Tensor::from_pinned_buffer(&name.into(), buffer, &js(dims));
    let buffer = js("new Uint8Array(6)");
    let tensor = pin("uint8", &buffer, "undefined").unwrap();
    assert_eq!((tensor.location(), json(&tensor.dims())), ("cpu-pinned".into(), "[6]".into()));
    assert_eq!(tensor.data().unwrap(), buffer);
    assert_eq!(json(&pin("uint4", &buffer, "undefined").unwrap().dims()), "[12]");
    assert_refused(pin("uint8", &buffer, "[2, 2]"), "length 4, not 6");
    assert_refused(pin("uint8", &buffer, "[-6]"), "dims must be");
    assert_refused(pin("int8", &buffer, "[6]"), "Int8Array");
    assert_refused(pin("string", &js("['a']"), "[1]"), "numeric");
}

#[wasm_bindgen_test]
async fn a_gpu_buffer_is_checked_for_size_and_read_through_download() {
    let device = "navigator.gpu.requestAdapter().then((adapter) => adapter.requestDevice())";
    let making =
        js(&format!("{device}.then((device) => device.createBuffer({{size: 16, usage: GPUBufferUsage.STORAGE}}))"));
    let buffer = JsFuture::from(js_sys::Promise::from(making)).await.expect("the browser should have WebGPU");

    let tensor =
        Tensor::from_gpu_buffer(&buffer, &js("{dims: [4], download: async () => new Float32Array(4)}")).unwrap();
    assert_eq!((tensor.location(), tensor.type_name()), ("gpu-buffer".into(), "float32".into()));
    assert_refused(tensor.data(), "not on the CPU");
    assert_eq!(js_sys::Float32Array::from(JsFuture::from(tensor.get_data()).await.unwrap()).length(), 4);

    let flags = Tensor::from_gpu_buffer(&buffer, &js("{dims: [16], dataType: 'bool'}")).unwrap();
    assert_refused(JsFuture::from(flags.get_data()).await, "without a download function");
    assert_refused(Tensor::from_gpu_buffer(&buffer, &js("{dims: [3], dataType: 'int64'}")), "at least 24 bytes");
    assert_refused(Tensor::from_gpu_buffer(&buffer, &js("{dims: [1], dataType: 'float64'}")), "dataType");
}

#[wasm_bindgen_test]
async fn an_ml_tensor_must_agree_with_its_description() {
    let wrap = |options| Tensor::from_ml_tensor(&js("{dataType: 'int32', shape: [2, 3]}"), &js(options));
    let tensor = wrap("{dims: [6], dataType: 'int32', download: () => new Float32Array(6)}").unwrap();
    assert_eq!(tensor.location(), "ml-tensor");
    assert_refused(JsFuture::from(tensor.get_data()).await, "Int32Array");
    assert_refused(wrap("{dims: [6]}"), "mlTensor.dataType");
    assert_refused(wrap("{dims: [5], dataType: 'int32'}"), "mlTensor.shape");
    assert_refused(Tensor::from_texture(&js("null"), &js("{dims: [1, 1, 1, 4]}")), "must be an object");
}
