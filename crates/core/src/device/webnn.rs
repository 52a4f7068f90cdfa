//! WebNN's tensors as JavaScript sees them.

use super::{Exporter, Interop};
use std::rc::Rc;
use wasm_bindgen::JsValue;
use weft_graph::{DType, DeviceTensor, Result};
use weft_webnn::WebNn;

impl Interop for WebNn {
    fn location(&self) -> &'static str {
        "ml-tensor"
    }

    fn wrap(&self, resource: &JsValue, dtype: DType, shape: &[usize]) -> Result<Rc<dyn DeviceTensor>> {
        WebNn::wrap(self, resource, dtype, shape)
    }

    fn exporter(&self) -> Exporter {
        |tensor| Ok((tensor.clone(), WebNn::resource(&**tensor)))
    }

    fn bytes_in_use(&self) -> u64 {
        WebNn::bytes_in_use(self)
    }
}
