//! The backend that one session has: its device, and its buffers there.

mod faults;
mod gpu;
mod memory;
mod resources;
mod run;
mod segment;
mod tensor;
mod timing;
mod tuner;
mod working;

use crate::Tuning;
use gpu::Gpu;
use memory::{Memory, Pool};
use segment::Segment;
use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use tensor::GpuTensor;
use wasm_bindgen::JsValue;
use weft_graph::{Attempt, Backend, Context, DType, Datum, DeviceSegment, DeviceTensor, Graph, LocalFuture, Node};
use weft_graph::{Origin, Result, ensure};

pub struct Settings {
    /// The caller's `GPUDevice`, or undefined.
    pub device: JsValue,
    /// `env.webgpu`, which holds the device that sessions share.
    pub flags: JsValue,
    pub channels_last: bool,
    pub cpu_nodes: HashSet<String>,
    pub tuning: Tuning,
}

pub struct WebGpu {
    settings: Settings,
    pool: RefCell<Rc<Pool>>,
}

impl WebGpu {
    pub async fn open(settings: Settings) -> Result<WebGpu> {
        let gpu = Gpu::acquire(&settings.device, &settings.flags).await?;
        Ok(WebGpu { settings, pool: RefCell::new(Pool::new(gpu, false)) })
    }

    fn gpu(&self) -> Rc<Gpu> {
        self.pool.borrow().gpu.clone()
    }

    /// A caller's `GPUBuffer`, which is never destroyed here.
    pub fn wrap(&self, buffer: &JsValue, dtype: DType, shape: &[usize]) -> Result<Rc<dyn DeviceTensor>> {
        let memory = Memory::borrowed(&self.gpu(), buffer, tensor::bytes(dtype, shape))?;
        Ok(Rc::new(GpuTensor::new(memory, dtype, shape)))
    }

    /// `tensor`, dense and in a buffer that nothing else uses.
    pub fn export(tensor: &Rc<dyn DeviceTensor>) -> Result<Rc<dyn DeviceTensor>> {
        tensor::export(tensor)
    }

    /// What the session's weights, plans and live outputs take on the device.
    pub fn bytes_in_use(&self) -> u64 {
        self.pool.borrow().bytes()
    }

    pub fn is_software(&self) -> bool {
        self.gpu().is_software
    }

    /// The `GPUBuffer` of a tensor that was exported or wrapped.
    pub fn resource(tensor: &dyn DeviceTensor) -> JsValue {
        tensor.downcast::<GpuTensor>().map(|tensor| tensor.memory.handed_over()).unwrap_or_default()
    }
}

impl Backend for WebGpu {
    fn name(&self) -> &'static str {
        "webgpu"
    }

    fn declines(&self, node: &Node, graph: &Graph, origin: &Origin) -> Option<String> {
        match self.settings.cpu_nodes.contains(&origin.name) {
            true => Some("it is listed in forceCpuNodeNames".into()),
            false => crate::declines(node, graph),
        }
    }

    fn compile(&self, graph: Graph, _: Context) -> Attempt<Box<dyn DeviceSegment>> {
        let gpu = self.gpu();
        let abilities = crate::Abilities { channels_last: self.settings.channels_last, ..gpu.abilities };
        let tuning = match self.settings.tuning {
            Tuning::On if !(gpu.is_hardware && gpu.has_timestamps) => Tuning::Off,
            tuning => tuning,
        };
        Ok(Box::new(Segment::new(graph, self.pool.borrow().clone(), abilities, tuning)?))
    }

    fn holds(&self, tensor: &dyn DeviceTensor) -> bool {
        tensor.downcast::<GpuTensor>().is_some_and(|tensor| Rc::ptr_eq(&tensor.memory.gpu, &self.gpu()))
    }

    fn store<'a>(
        &'a self,
        datum: &'a Datum,
        target: Option<Rc<dyn DeviceTensor>>,
    ) -> LocalFuture<'a, Result<Rc<dyn DeviceTensor>>> {
        Box::pin(tensor::store(self.pool.borrow().clone(), datum, target))
    }

    fn lost(&self) -> Option<String> {
        self.gpu().lost()
    }

    fn recover(&self) -> LocalFuture<'_, Result<()>> {
        Box::pin(async {
            let old = self.pool.borrow().clone();
            ensure!(!(old.is_cautious && old.has_crashed_in_run.get()), "shorter submits did not prevent that");
            let gpu = Gpu::acquire(&JsValue::UNDEFINED, &self.settings.flags).await?;
            // A run that reads nothing back ends before its work does, so even a loss between runs may be its doing.
            *self.pool.borrow_mut() = Pool::new(gpu, old.is_cautious || old.gpu.has_crashed());
            Ok(())
        })
    }
}
