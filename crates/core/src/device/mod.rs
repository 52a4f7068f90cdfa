//! Sessions whose nodes may run on devices, and the tensors that pass between those devices and JavaScript.

mod session;
mod task;
mod values;
mod webgpu;
mod webnn;

pub use session::DeviceSession;
pub use task::Task;

use std::rc::Rc;
use wasm_bindgen::prelude::*;
use weft_graph::{Backend, DType, DeviceTensor, Result, bail};

/// A backend whose tensors JavaScript can hold too.
pub trait Interop: Backend {
    /// What `Tensor.location` calls this device's memory.
    fn location(&self) -> &'static str;

    /// A caller's feed or preallocated output, which is never destroyed here.
    fn wrap(&self, resource: &JsValue, dtype: DType, shape: &[usize], is_target: bool) -> Result<Rc<dyn DeviceTensor>>;

    /// The platform's object behind a tensor that the backend holds.
    fn resource(&self, tensor: &dyn DeviceTensor) -> JsValue;
}

/// The backends of a session that is about to be made, in order of preference.
#[wasm_bindgen]
#[derive(Default)]
pub struct Devices(Rc<std::cell::RefCell<Vec<Rc<dyn Interop>>>>);

#[wasm_bindgen]
impl Devices {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Devices {
        Devices::default()
    }

    /// Opens the execution provider that `provider` names and configures. The task fails if that is unavailable.
    pub fn add(&self, provider: JsValue, env: JsValue) -> Task {
        let backends = self.0.clone();
        Task::new(async move {
            let backend = open(&provider, &env).await?;
            backends.borrow_mut().push(backend);
            Ok(JsValue::NULL)
        })
    }
}

async fn open(provider: &JsValue, env: &JsValue) -> Result<Rc<dyn Interop>> {
    match crate::fields::Field::options(provider)?.get("name").text()?.unwrap_or_default().as_str() {
        "webgpu" => Ok(Rc::new(webgpu::open(provider, env).await?)),
        name if name.starts_with("webnn") => Ok(Rc::new(weft_webnn::WebNn::open(provider).await?)),
        name => bail!("this build has no {name} backend"),
    }
}
