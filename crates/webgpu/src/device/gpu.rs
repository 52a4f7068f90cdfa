//! A `GPUDevice`: getting one, what it offers, its pipelines, and whether it is lost. Sessions on one device share this.

use super::faults::describe;
use crate::{Abilities, Recipe};
use js_sys::{Function, JsString, Object, Promise, Reflect, global};
use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use web_sys::GpuShaderModuleDescriptor;
use web_sys::{GpuAdapter, GpuAutoLayoutMode, GpuBindGroupLayout, GpuComputePipeline, GpuComputePipelineDescriptor};
use web_sys::{GpuDevice, GpuDeviceDescriptor, GpuProgrammableStage, GpuQueue, GpuRequestAdapterOptions};
use weft_graph::{Result, ensure, error};

const FEATURES: [&str; 3] = ["shader-f16", "subgroups", "timestamp-query"];
/// The limits that are raised to the adapter's own.
const LIMITS: [&str; 3] = ["maxBufferSize", "maxStorageBufferBindingSize", "maxStorageBuffersPerShaderStage"];
/// A page that loads model after model must not keep every pipeline. Plans hold on to those that they use.
const MOST_PIPELINES: usize = 1024;
/// How long after a failure the news that the device is lost may take to arrive, in milliseconds.
const LOSS_DELAY: u32 = 200;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_name = setTimeout)]
    fn set_timeout(callback: &Function, milliseconds: u32);

    type Thenable;
    #[wasm_bindgen(method)]
    fn then(this: &Thenable, callback: &JsValue);
}

thread_local!(static KNOWN: RefCell<Vec<Rc<Gpu>>> = RefCell::default());

pub struct Gpu {
    pub device: GpuDevice,
    pub queue: GpuQueue,
    pub abilities: Abilities,
    pub most_groups: u32,
    pub has_timestamps: bool,
    loss: Rc<OnceCell<String>>,
    pipelines: RefCell<HashMap<Recipe, Rc<Pipeline>>>,
}

pub struct Pipeline {
    compiling: Promise<GpuComputePipeline>,
    pub compiled: OnceCell<(GpuComputePipeline, GpuBindGroupLayout)>,
}

impl Pipeline {
    pub async fn ready(&self) -> Result<()> {
        if self.compiled.get().is_none() {
            let pipeline = JsFuture::from(self.compiling.clone()).await.map_err(describe)?;
            self.compiled.get_or_init(|| (pipeline.clone(), pipeline.get_bind_group_layout(0)));
        }
        Ok(())
    }
}

fn member(owner: &JsValue, name: &str) -> JsValue {
    Reflect::get(owner, &name.into()).unwrap_or_default()
}

fn assign(owner: &JsValue, name: &str, value: &JsValue) {
    // A frozen `env.webgpu` only means that the device is not shared.
    drop(Reflect::set(owner, &name.into(), value));
}

fn navigator_gpu() -> JsValue {
    member(&member(&global(), "navigator"), "gpu")
}

async fn device_of(adapter: &GpuAdapter) -> Result<JsValue> {
    let descriptor = GpuDeviceDescriptor::new();
    let offered = FEATURES.iter().filter(|name| adapter.features().has(name));
    descriptor.set_required_features(&offered.map(|&name| JsString::from(name)).collect::<Vec<_>>());
    let limits = Object::new();
    LIMITS.iter().for_each(|name| assign(&limits, name, &member(&adapter.limits(), name)));
    descriptor.set_required_limits(limits.unchecked_ref());
    Ok(JsFuture::from(adapter.request_device_with_descriptor(&descriptor)).await.map_err(describe)?.into())
}

async fn request_device(flags: &JsValue) -> Result<JsValue> {
    // An adapter gives only one device, so the one in `flags` may be spent.
    let given = member(flags, "adapter");
    if given.is_object()
        && let Ok(device) = device_of(given.unchecked_ref()).await
    {
        return Ok(device);
    }
    let gpu: web_sys::Gpu = navigator_gpu().unchecked_into();
    ensure!(gpu.is_object(), "WebGPU is not available here: there is no navigator.gpu");
    let options = GpuRequestAdapterOptions::new();
    ["powerPreference", "forceFallbackAdapter"].iter().for_each(|name| assign(&options, name, &member(flags, name)));
    let adapter = JsValue::from(JsFuture::from(gpu.request_adapter_with_options(&options)).await.map_err(describe)?);
    ensure!(adapter.is_object(), "WebGPU has no adapter here");
    assign(flags, "adapter", &adapter);
    device_of(adapter.unchecked_ref()).await
}

/// While it is asked for, the shared device is a promise, so that sessions that start together get the same one.
/// After a failure that gives undefined, and each of them asks for itself.
async fn share_device(flags: &JsValue) -> Result<JsValue> {
    let mut settle = None;
    assign(flags, "device", &Promise::<JsValue>::new(&mut |resolve, _| settle = Some(resolve)));
    let device = request_device(flags).await;
    let shared = &device.clone().unwrap_or_default();
    assign(flags, "device", shared);
    // Resolving a promise cannot throw.
    drop(settle.map(|settle| settle.unchecked_ref::<Function>().call1(&JsValue::UNDEFINED, shared)));
    device
}

impl Gpu {
    /// The `given` device, or the one in `flags`, or a new one: the first that is not lost.
    pub async fn acquire(given: &JsValue, flags: &JsValue) -> Result<Rc<Gpu>> {
        let mut candidate = if given.is_object() { given.clone() } else { member(flags, "device") };
        for _ in 0..3 {
            let mut device = candidate.clone();
            if device.is_object() {
                device = JsFuture::from(Promise::resolve(&device)).await.map_err(describe)?;
            }
            if !device.is_object() {
                device = share_device(flags).await?;
            }
            let gpu = Gpu::of(device.clone().unchecked_into());
            // The news of an earlier loss comes before this answer.
            drop(gpu.checked(|| Ok(())).await);
            if gpu.lost().is_none() {
                return Ok(gpu);
            }
            let shared = member(flags, "device");
            candidate = if shared == device || shared == candidate { JsValue::UNDEFINED } else { shared };
        }
        Err(error!("each new WebGPU device is lost at once"))
    }

    fn of(device: GpuDevice) -> Rc<Gpu> {
        KNOWN.with_borrow_mut(|known| {
            // Only the latest device that no session uses keeps its pipelines.
            known.retain(|gpu| gpu.device == device || Rc::strong_count(gpu) > 1);
            known.iter().find(|gpu| gpu.device == device).cloned().unwrap_or_else(|| {
                known.push(Rc::new(Gpu::new(device)));
                known[known.len() - 1].clone()
            })
        })
    }

    fn new(device: GpuDevice) -> Gpu {
        let (features, limits) = (device.features(), device.limits());
        let language: web_sys::WgslLanguageFeatures = member(&navigator_gpu(), "wgslLanguageFeatures").unchecked_into();
        let abilities = Abilities {
            has_f16: features.has("shader-f16"),
            has_subgroups: features.has("subgroups"),
            has_packed_dot: language.is_object() && language.has("packed_4x8_integer_dot_product"),
            bindings: limits.max_storage_buffers_per_shader_stage().min(16) as usize,
            piece: 1 << (limits.max_storage_buffer_binding_size() as u32).max(256).ilog2(),
            largest_buffer: (limits.max_buffer_size() as u32).min(1 << 31) / 16 * 16,
            channels_last: true,
        };
        let loss = Rc::new(OnceCell::new());
        let noted = loss.clone();
        // Not a spawned future: with shared memory that would hear of the loss only in a later task.
        let note = Closure::once_into_js(move |info: JsValue| {
            let message = member(&info, "message").as_string().filter(|message| !message.is_empty());
            noted.get_or_init(|| message.unwrap_or_else(|| "it was destroyed".into()));
        });
        device.lost().unchecked_ref::<Thenable>().then(&note);
        let (most_groups, has_timestamps) = (limits.max_compute_workgroups_per_dimension(), features.has(FEATURES[2]));
        Gpu {
            queue: device.queue(),
            device,
            abilities,
            most_groups,
            has_timestamps,
            loss,
            pipelines: RefCell::default(),
        }
    }

    pub fn lost(&self) -> Option<String> {
        self.loss.get().cloned()
    }

    /// Waits until it is known whether a failure came from losing the device.
    pub async fn await_news(&self) {
        if self.lost().is_none() {
            let timer = Promise::<JsValue>::new(&mut |resolve, _| set_timeout(resolve.unchecked_ref(), LOSS_DELAY));
            drop(JsFuture::from(timer).await);
        }
    }

    /// Starts compiling the recipe's pipeline, unless that is done or under way.
    pub fn pipeline(&self, recipe: &Recipe) -> Rc<Pipeline> {
        let mut pipelines = self.pipelines.borrow_mut();
        if let Some(pipeline) = pipelines.get(recipe) {
            return pipeline.clone();
        } else if pipelines.len() >= MOST_PIPELINES {
            pipelines.clear();
        }
        let module = self.device.create_shader_module(&GpuShaderModuleDescriptor::new(&recipe.text()));
        let stage = GpuProgrammableStage::new(&module);
        let descriptor = GpuComputePipelineDescriptor::new_with_gpu_auto_layout_mode(GpuAutoLayoutMode::Auto, &stage);
        let compiling = self.device.create_compute_pipeline_async(&descriptor);
        // A failure is reported by whoever needs the pipeline, and is not an unhandled rejection meanwhile.
        drop(JsFuture::from(compiling.clone()));
        let pipeline = Rc::new(Pipeline { compiling, compiled: OnceCell::new() });
        pipelines.insert(recipe.clone(), pipeline.clone());
        pipeline
    }
}
