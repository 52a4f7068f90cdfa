//! WebNN's tensors as JavaScript sees them.

use super::Interop;
use std::rc::Rc;
use wasm_bindgen::JsValue;
use weft_graph::{DType, DeviceTensor, Result};
use weft_webnn::WebNn;

impl Interop for WebNn {
    fn location(&self) -> &'static str {
        "ml-tensor"
    }

    fn wrap(&self, resource: &JsValue, dtype: DType, shape: &[usize], _: bool) -> Result<Rc<dyn DeviceTensor>> {
        WebNn::wrap(self, resource, dtype, shape)
    }

    fn resource(&self, tensor: &dyn DeviceTensor) -> JsValue {
        WebNn::resource(tensor)
    }
}
