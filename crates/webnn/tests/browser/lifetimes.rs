//! Who shares a context, and when its tensors are reused and destroyed.

use crate::{open, provider};
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use wasm_bindgen_test::wasm_bindgen_test;
use weft_graph::{Backend, DType, Datum, DeviceTensor, Tensor};
use weft_webnn::WebNn;

#[wasm_bindgen(inline_js = "
export const ownContext = async () => ({ context: await navigator.ml.createContext() });
export const ownTensor = ({ context }) => context.createTensor({ dataType: 'float32', shape: [2], readable: true });
export const isAlive = ({ context }, tensor) => context.readTensor(tensor).then(() => true, () => false);
export const lose = ({ context }) => context.destroy();
")]
extern "C" {
    #[wasm_bindgen(js_name = ownContext)]
    async fn own_context() -> JsValue;
    #[wasm_bindgen(js_name = ownTensor)]
    async fn own_tensor(provider: &JsValue) -> JsValue;
    #[wasm_bindgen(js_name = isAlive)]
    async fn is_alive(provider: &JsValue, tensor: &JsValue) -> JsValue;
    fn lose(provider: &JsValue);
}

fn pair(dtype: DType) -> Tensor {
    Tensor::from_floats(dtype, &[2], &[1.0, 0.0]).unwrap()
}

async fn upload(backend: &WebNn, tensor: Tensor) -> Rc<dyn DeviceTensor> {
    backend.store(&Datum::Host(tensor), None).await.unwrap()
}

#[wasm_bindgen_test]
async fn equal_options_share_a_context() {
    let first = open(&provider(r#"{"deviceType": "npu", "numThreads": 2}"#)).await;
    let tensor = upload(&first, pair(DType::F32)).await;
    for (options, is_shared) in [
        (r#"{"name": "webnn-npu", "numThreads": 2, "powerPreference": "default"}"#, true),
        (r#"{"deviceType": "npu"}"#, false),
        (r#"{"deviceType": "cpu", "numThreads": 2}"#, false),
        (r#"{"deviceType": "npu", "numThreads": 2, "powerPreference": "low-power"}"#, false),
    ] {
        assert_eq!(open(&provider(options)).await.holds(&*tensor), is_shared, "{options}");
    }
}

#[wasm_bindgen_test]
async fn tensors_are_reused_by_type_and_shape() {
    let backend = open(&own_context().await).await;
    let first = upload(&backend, pair(DType::F32)).await;
    let resource = WebNn::resource(&*first);
    let second = upload(&backend, pair(DType::F32)).await;
    assert_ne!(WebNn::resource(&*second), resource);
    drop(first);
    assert_ne!(WebNn::resource(&*upload(&backend, pair(DType::I32)).await), resource);
    assert_ne!(WebNn::resource(&*upload(&backend, pair(DType::F32).reshaped(&[1, 2]).unwrap()).await), resource);
    assert_eq!(WebNn::resource(&*upload(&backend, pair(DType::F32)).await), resource);
}

#[wasm_bindgen_test]
async fn the_last_session_frees_our_tensors_and_nothing_of_the_callers() {
    let own = own_context().await;
    let (first, second) = (open(&own).await, open(&own).await);
    let (ours, theirs) = (upload(&first, pair(DType::F32)).await, own_tensor(&own).await);
    let target = first.wrap(&theirs, DType::F32, &[2]).unwrap();
    let filled = first.store(&Datum::Host(pair(DType::F32)), Some(target)).await.unwrap();
    assert_eq!(filled.download().await.unwrap(), pair(DType::F32));
    drop((first, filled));
    assert_eq!(ours.download().await.unwrap(), pair(DType::F32));
    drop(second);
    assert_eq!(is_alive(&own, &WebNn::resource(&*ours)).await, false);
    assert!(ours.download().await.unwrap_err().to_string().contains("released"));
    assert_eq!(is_alive(&own, &theirs).await, true);
}

#[wasm_bindgen_test]
async fn every_type_survives_an_upload_and_a_copy() {
    use DType::*;
    let backend = open(&provider("{}")).await;
    for dtype in [F32, F16, I8, U8, I32, U32, I64, U64, Bool, I4] {
        let copy = backend.store(&Datum::Device(upload(&backend, pair(dtype)).await), None).await.unwrap();
        assert_eq!(copy.download().await.unwrap(), pair(dtype));
    }
}

#[wasm_bindgen_test]
async fn a_lost_context_says_so_and_a_callers_is_not_replaced() {
    let own = own_context().await;
    let backend = open(&own).await;
    let tensor = upload(&backend, pair(DType::F32)).await;
    lose(&own);
    assert!(tensor.download().await.unwrap_err().to_string().contains("lost"));
    assert!(backend.lost().is_some());
    assert!(backend.recover().await.is_err());
}
