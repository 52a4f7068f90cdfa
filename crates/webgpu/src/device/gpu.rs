//! A `GPUDevice`: getting one, what it offers, its pipelines, and whether it is lost. Sessions on one device share this.

use super::faults::describe;
use super::working::Working;
use crate::{Abilities, Choices, Recipe};
use js_sys::{Function, JsString, Object, Promise, Reflect, global};
use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use web_sys::{GpuAdapter, GpuAutoLayoutMode, GpuBindGroupLayout, GpuComputePipeline, GpuComputePipelineDescriptor};
use web_sys::{GpuBindGroup, GpuBindGroupDescriptor, GpuBindGroupEntry, GpuBuffer, GpuBufferBinding};
use web_sys::{GpuComputePassEncoder, GpuShaderModuleDescriptor};
use web_sys::{GpuDevice, GpuDeviceDescriptor, GpuProgrammableStage, GpuQueue, GpuRequestAdapterOptions};
use weft_graph::{Result, ensure, error};

const FEATURES: [&str; 3] = ["shader-f16", "subgroups", "timestamp-query"];
/// The limits that are raised to the adapter's own.
const LIMITS: [&str; 4] = [
    "maxBufferSize",
    "maxStorageBufferBindingSize",
    "maxStorageBuffersPerShaderStage",
    "maxComputeWorkgroupStorageSize",
];
/// What software adapters are called, for a browser that does not say which are.
const SOFTWARE: [&str; 3] = ["swiftshader", "llvmpipe", "warp"];
/// A page that loads model after model must not keep every pipeline. Plans hold on to those that they use.
const MAX_PIPELINES: usize = 1024;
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
// By adapter, so that they outlast a device.
thread_local!(static CHOICES: RefCell<Vec<(String, Rc<Choices>)>> = RefCell::default());

pub struct Gpu {
    pub device: GpuDevice,
    pub queue: GpuQueue,
    pub abilities: Abilities,
    most_groups: u32,
    pub has_timestamps: bool,
    /// Whether its times say anything about a GPU.
    pub is_hardware: bool,
    /// A device that does not describe its adapter is neither.
    pub is_software: bool,
    pub choices: Rc<Choices>,
    pub working: Working,
    /// Why it is lost, and whether that is because it was destroyed.
    loss: Rc<OnceCell<(String, bool)>>,
    pipelines: RefCell<HashMap<Recipe, Rc<Pipeline>>>,
}

pub struct Pipeline {
    compiling: Promise<GpuComputePipeline>,
    compiled: OnceCell<(GpuComputePipeline, GpuBindGroupLayout)>,
}

impl Pipeline {
    pub async fn ready(&self) -> Result<()> {
        if self.compiled.get().is_none() {
            let pipeline = JsFuture::from(self.compiling.clone()).await.map_err(describe)?;
            self.compiled.get_or_init(|| (pipeline.clone(), pipeline.get_bind_group_layout(0)));
        }
        Ok(())
    }

    fn get(&self) -> Result<&(GpuComputePipeline, GpuBindGroupLayout)> {
        self.compiled.get().ok_or_else(|| error!("a shader is not compiled"))
    }
}

fn member(owner: &JsValue, name: &str) -> JsValue {
    Reflect::get(owner, &name.into()).unwrap_or_default()
}

fn assign(owner: &JsValue, name: &str, value: &JsValue) {
    // A frozen `env.webgpu` only means that the device is not shared.
    drop(Reflect::set(owner, &name.into(), value));
}

pub async fn sleep(milliseconds: u32) {
    let timer = Promise::<JsValue>::new(&mut |resolve, _| set_timeout(resolve.unchecked_ref(), milliseconds));
    drop(JsFuture::from(timer).await);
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
        let info = member(&device, "adapterInfo");
        let names = ["vendor", "architecture", "device", "description"]
            .map(|key| member(&info, key).as_string().unwrap_or_default());
        let is_software =
            member(&info, "isFallbackAdapter").is_truthy() || SOFTWARE.iter().any(|name| names.concat().contains(name));
        let has_packed_dot = language.is_object() && language.has("packed_4x8_integer_dot_product");
        let abilities = Abilities {
            has_f16: features.has("shader-f16"),
            has_packed_dot,
            // Metal has no such instruction.
            has_fast_dot: has_packed_dot && names[0] != "apple",
            threads: limits.max_compute_invocations_per_workgroup().min(limits.max_compute_workgroup_size_x()) as usize,
            workgroup_bytes: limits.max_compute_workgroup_storage_size() as usize,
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
            noted.get_or_init(|| {
                (message.unwrap_or_else(|| "it was destroyed".into()), member(&info, "reason") == "destroyed")
            });
        });
        device.lost().unchecked_ref::<Thenable>().then(&note);
        let (most_groups, has_timestamps) = (limits.max_compute_workgroups_per_dimension(), features.has(FEATURES[2]));
        // A tile that suits one device's limits may be beyond another's.
        let adapter = format!("{} {} {}", names.concat(), abilities.threads, abilities.workgroup_bytes);
        let choices = CHOICES.with_borrow_mut(|all| {
            all.iter().find(|(own, _)| *own == adapter).map(|(_, choices)| choices.clone()).unwrap_or_else(|| {
                all.push((adapter, Rc::default()));
                all[all.len() - 1].1.clone()
            })
        });
        Gpu {
            is_hardware: info.is_object() && !is_software,
            is_software,
            choices,
            working: Working::default(),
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
        self.loss.get().map(|(why, _)| why.clone())
    }

    /// Whether it was lost for a reason that its work may have given.
    pub fn has_crashed(&self) -> bool {
        self.loss.get().is_some_and(|(_, is_destroyed)| !is_destroyed)
    }

    /// Waits until it is known whether a failure came from losing the device.
    pub async fn await_news(&self) {
        if self.lost().is_none() {
            sleep(LOSS_DELAY).await;
        }
    }

    /// Starts compiling the recipe's pipeline, unless that is done or under way.
    pub fn pipeline(&self, recipe: &Recipe) -> Rc<Pipeline> {
        let mut pipelines = self.pipelines.borrow_mut();
        if let Some(pipeline) = pipelines.get(recipe) {
            return pipeline.clone();
        } else if pipelines.len() >= MAX_PIPELINES {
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

    /// Binds some words of `uniforms`, and then so many bytes of each of `buffers`.
    pub fn bind_group(
        &self,
        pipeline: &Pipeline,
        (uniforms, words): (&GpuBuffer, Range<usize>),
        buffers: &mut dyn Iterator<Item = (&GpuBuffer, u32)>,
    ) -> Result<GpuBindGroup> {
        let (mut entries, piece) = (Vec::new(), self.abilities.piece);
        let mut bind = |buffer: &GpuBuffer, offset: u32, size: u32| {
            let binding = GpuBufferBinding::new(buffer);
            binding.set_offset(offset);
            binding.set_size(size);
            entries.push(GpuBindGroupEntry::new_with_gpu_buffer_binding(entries.len() as u32, &binding));
        };
        bind(uniforms, 4 * words.start as u32, 4 * words.len() as u32);
        for (buffer, bytes) in buffers {
            (0..bytes).step_by(piece as usize).for_each(|offset| bind(buffer, offset, piece.min(bytes - offset)));
        }
        Ok(self.device.create_bind_group(&GpuBindGroupDescriptor::new(&entries, &pipeline.get()?.1)))
    }

    pub fn dispatch(
        &self,
        pass: &GpuComputePassEncoder,
        pipeline: &Pipeline,
        bound: &GpuBindGroup,
        groups: u32,
    ) -> Result<()> {
        pass.set_pipeline(&pipeline.get()?.0);
        pass.set_bind_group(0, Some(bound));
        let down = groups.div_ceil(self.most_groups);
        pass.dispatch_workgroups_with_workgroup_count_y(groups.div_ceil(down), down);
        Ok(())
    }
}
