//! Opening devices, and the tensors that pass between them and JavaScript.

pub(crate) mod output;
mod webgpu;
mod webnn;

use crate::fields::Field;
use crate::{Exported, Task};
use std::cell::RefCell;
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use weft_graph::{Backend, DType, DeviceTensor, LocalFuture, Result};

/// Gives a tensor's elements in one whose resource the caller may have, and that resource. It outlives its backend.
pub type Exporter = fn(&Rc<dyn DeviceTensor>) -> Result<(Rc<dyn DeviceTensor>, JsValue)>;

/// A backend whose tensors JavaScript can hold too.
pub trait Interop: Backend {
    /// What `Tensor.location` calls this device's memory.
    fn location(&self) -> &'static str;

    /// A caller's feed or preallocated output, which is never destroyed here.
    fn wrap(&self, resource: &JsValue, dtype: DType, shape: &[usize]) -> Result<Rc<dyn DeviceTensor>>;

    fn exporter(&self) -> Exporter;

    fn bytes_in_use(&self) -> u64;

    /// Whether it is known to only emulate a GPU.
    fn is_software(&self) -> bool {
        false
    }
}

/// Takes an entry of `executionProviders`, and `env.webgpu`.
type Opener = fn(JsValue, JsValue) -> LocalFuture<'static, Result<Rc<dyn Interop>>>;

// The build moves whatever is reached only through such a static into the part of the wasm that it names.
static PART_WEBGPU: Opener =
    |provider, flags| Box::pin(async move { Ok(Rc::new(webgpu::open(&provider, flags).await?) as _) });
static PART_WEBNN: Opener =
    |provider, _| Box::pin(async move { Ok(Rc::new(weft_webnn::WebNn::open(&provider).await?) as _) });

/// The backends of a session that is about to be made, in order of preference.
#[wasm_bindgen]
#[derive(Default)]
pub struct Devices(Rc<RefCell<Vec<Rc<dyn Interop>>>>);

#[wasm_bindgen]
impl Devices {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Devices {
        Devices::default()
    }

    /// Opens the execution provider that `provider` names and configures; `flags` is `env.webgpu`. Gives whether it is
    /// a software adapter, or a task that does.
    pub fn add(&self, provider: JsValue, flags: JsValue) -> Exported<JsValue> {
        let backends = self.0.clone();
        Task::start(Box::pin(async move {
            let is_gpu = Field::options(&provider)?.get("name").value == "webgpu";
            let backend =
                std::hint::black_box(if is_gpu { &PART_WEBGPU } else { &PART_WEBNN })(provider, flags).await?;
            let is_software = backend.is_software();
            backends.borrow_mut().push(backend);
            Ok(is_software.into())
        }))
    }
}

impl Devices {
    pub(crate) fn backends(&self) -> Vec<Rc<dyn Interop>> {
        self.0.borrow().clone()
    }
}
