//! WebGPU's options, and its tensors as JavaScript sees them.

use super::{Exporter, Interop};
use crate::fields::Field;
use std::rc::Rc;
use wasm_bindgen::JsValue;
use weft_graph::{DType, DeviceTensor, Result};
use weft_webgpu::{Settings, Tuning, WebGpu};

pub async fn open(provider: &JsValue, flags: JsValue) -> Result<WebGpu> {
    let provider = Field::options(provider)?;
    let cpu_nodes: Option<Vec<String>> = provider.get("forceCpuNodeNames").parse("an array of node names")?;
    let settings = Settings {
        device: provider.get("device").value,
        flags,
        channels_last: provider.get("preferredLayout").text()?.as_deref() != Some("NCHW"),
        cpu_nodes: cpu_nodes.into_iter().flatten().collect(),
        tuning: if provider.get("autotune").flag()? == Some(false) { Tuning::Off } else { Tuning::On },
    };
    WebGpu::open(settings).await
}

impl Interop for WebGpu {
    fn location(&self) -> &'static str {
        "gpu-buffer"
    }

    fn wrap(&self, resource: &JsValue, dtype: DType, shape: &[usize]) -> Result<Rc<dyn DeviceTensor>> {
        WebGpu::wrap(self, resource, dtype, shape)
    }

    fn exporter(&self) -> Exporter {
        |tensor| {
            let own = WebGpu::export(tensor)?;
            Ok((own.clone(), WebGpu::resource(&*own)))
        }
    }

    fn bytes_in_use(&self) -> u64 {
        WebGpu::bytes_in_use(self)
    }

    fn is_software(&self) -> bool {
        WebGpu::is_software(self)
    }
}
