//! What a segment keeps on the device from run to run, whatever the shapes, and how a run finds a buffer for each of its
//! plan's. Since buffers have sizes to spare and are bound whole, a new plan seldom needs a new bind group.

use super::faults::REPORT_BYTES;
use super::gpu::Pipeline;
use super::memory::{Memory, Pool, READBACK, TENSOR};
use super::run::{Prepared, Shared};
use super::tensor::{GpuTensor, Spare, held};
use super::working::Lease;
use crate::{Home, Outcome};
use std::collections::HashMap;
use std::rc::Rc;
use web_sys::GpuBindGroup;
use web_sys::gpu_buffer_usage::{COPY_DST, UNIFORM};
use weft_graph::{Datum, DeviceTensor, Identity, Result, Tensor, Want, error};

/// For each dispatch: enough for a prompt's and a token's, each with two outputs in turn and two forms of a shader.
const MAX_GROUPS: usize = 8;
/// A buffer up to this size is kept however little of it is used.
const SMALL: u32 = 4 << 20;

/// All of it is dropped after a failure, when any new buffer may be invalid.
#[derive(Default)]
pub struct Resources {
    /// The plan that ran last, whose uniforms are on the device.
    pub latest: Option<Rc<Prepared>>,
    uniforms: Option<Rc<Memory>>,
    pub report: Option<Rc<Memory>>,
    readback: Option<Rc<Memory>>,
    constants: HashMap<Identity, Rc<Memory>>,
    /// The tensors that planning computed, in the order of their first use.
    derived: Vec<(Option<Rc<Memory>>, Option<Identity>)>,
    /// For each output.
    spares: Vec<Rc<Spare>>,
    /// For each dispatch, the latest first.
    groups: Vec<Vec<Group>>,
}

struct Group {
    pipeline: Rc<Pipeline>,
    /// The range of the uniforms, and then each buffer's number and size.
    key: Vec<u64>,
    group: GpuBindGroup,
}

/// The buffers of one run.
#[derive(Default)]
pub struct Buffers {
    /// For each of the plan's buffers that is in use.
    pub memories: Vec<Option<Rc<Memory>>>,
    /// For each output that stays on the device.
    pub results: Vec<Option<Rc<dyn DeviceTensor>>>,
    pub lease: Option<Lease>,
}

/// Leaves a buffer of at least `bytes` in `slot`.
fn fit(slot: &mut Option<Rc<Memory>>, bytes: u32, usage: u32, pool: &Pool) -> Result<Rc<Memory>> {
    let fits = |memory: &Rc<Memory>| (bytes..=bytes.saturating_mul(4).max(SMALL)).contains(&memory.size);
    let memory =
        slot.take().filter(fits).map_or_else(|| pool.memory(pool.gpu.abilities.size_class(bytes), usage), Ok)?;
    Ok(slot.insert(memory).clone())
}

impl Resources {
    pub fn readback(&mut self, bytes: u32, pool: &Pool) -> Result<Rc<Memory>> {
        fit(&mut self.readback, bytes, READBACK, pool)
    }

    fn derived(&mut self, number: usize, tensor: &Tensor, bytes: u32, pool: &Pool) -> Result<Rc<Memory>> {
        self.derived.resize(self.derived.len().max(number + 1), (None, None));
        let (slot, contents) = &mut self.derived[number];
        let (memory, identity) = (fit(slot, bytes, TENSOR, pool)?, Some(tensor.identity()));
        if *contents != identity {
            memory.upload(tensor)?;
            *contents = identity;
        }
        Ok(memory)
    }

    /// An output's tensor, in the buffer of one that was dropped if that is of about its size.
    fn output(
        &mut self,
        index: usize,
        tensor: impl Fn(Rc<Memory>) -> GpuTensor,
        bytes: u32,
        pool: &Pool,
    ) -> Result<GpuTensor> {
        self.spares.resize_with(self.spares.len().max(index + 1), Rc::default);
        let size =
            bytes.next_multiple_of((bytes.next_power_of_two() / 8).max(16)).min(pool.gpu.abilities.largest_buffer);
        let spare = self.spares[index].take().filter(|memory| memory.size == size);
        let tensor = tensor(spare.map_or_else(|| pool.memory(size, TENSOR), Ok)?);
        tensor.spare.set(Rc::downgrade(&self.spares[index]));
        Ok(tensor)
    }

    /// Makes a tensor for each output that stays on the device.
    fn results(
        &mut self,
        prepared: &Prepared,
        pool: &Pool,
        inputs: &[Datum],
        wants: &[Want],
        found: &mut Buffers,
    ) -> Result<()> {
        let fed =
            inputs.iter().filter_map(|input| if let Datum::Device(tensor) = input { held(tensor).ok() } else { None });
        let mut taken: Vec<&GpuTensor> = fed.collect();
        for (index, (outcome, want)) in prepared.plan.outputs.iter().zip(wants).enumerate() {
            let (Some(Outcome::Computed { buffer, dtype, shape }), Want::Device | Want::Into(_)) = (outcome, want)
            else {
                found.results.push(None);
                continue;
            };
            let is_free = |target: &GpuTensor| {
                (target.dtype(), target.shape()) == (*dtype, shape)
                    && target.cache.is_none()
                    && taken.iter().all(|other| other.memory.buffer != target.memory.buffer)
            };
            let planned = &prepared.plan.buffers[*buffer];
            let result: Rc<dyn DeviceTensor> = match (&planned.home, want) {
                (&Home::Cache { input, room, length }, _) => {
                    Rc::new(GpuTensor::extended(&inputs[input], room, length, pool)?)
                }
                (_, Want::Into(target)) if held(target).is_ok_and(is_free) => {
                    taken.push(held(target)?);
                    target.clone()
                }
                // The engine copies this into a target that is also a feed, once the run no longer reads that.
                _ => {
                    Rc::new(self.output(index, |memory| GpuTensor::new(memory, *dtype, shape), planned.bytes, pool)?)
                }
            };
            found.memories[*buffer] = Some(held(&result)?.memory.clone());
            found.results.push(Some(result));
        }
        Ok(())
    }

    /// Finds the memory for each of the plan's buffers, and uploads the feeds and the uniforms.
    pub fn gather(
        &mut self,
        prepared: &Rc<Prepared>,
        shared: &Shared,
        inputs: &[Datum],
        wants: &[Want],
    ) -> Result<Buffers> {
        let (plan, pool) = (&prepared.plan, &*shared.pool);
        if !self.latest.as_ref().is_some_and(|latest| Rc::ptr_eq(latest, prepared)) {
            let words = bytemuck::cast_slice(&plan.uniforms);
            fit(&mut self.uniforms, words.len() as u32, UNIFORM | COPY_DST, pool)?.write(0, words)?;
            self.latest = Some(prepared.clone());
        }
        if prepared.has_check && self.report.is_none() {
            self.report = Some(pool.memory(REPORT_BYTES, TENSOR)?);
        }
        let mut found = Buffers { memories: vec![None; plan.buffers.len()], ..Buffers::default() };
        self.results(prepared, pool, inputs, wants, &mut found)?;

        // Feeds from the host and results for it go through working memory too. `slots` says who takes which.
        let (mut sizes, mut slots, mut derived) = (plan.scratch.clone(), Vec::new(), 0);
        for &index in &prepared.used {
            let buffer = &plan.buffers[index];
            let memory = match &buffer.home {
                _ if found.memories[index].is_some() => continue,
                Home::Weight(value) => shared.weights.get(value).ok_or_else(|| error!("a weight is missing"))?.clone(),
                Home::Constant(tensor) => match self.constants.get(&tensor.identity()) {
                    Some(memory) => memory.clone(),
                    None => self.constants.entry(tensor.identity()).or_insert(pool.constant(tensor, None)?).clone(),
                },
                Home::Derived(tensor) => {
                    derived += 1;
                    self.derived(derived - 1, tensor, buffer.bytes, pool)?
                }
                Home::Scratch(number) => {
                    slots.push((index, *number));
                    continue;
                }
                home => {
                    if let Home::Input(input) = *home
                        && let Datum::Device(tensor) = &inputs[input]
                        && let GpuTensor { memory, cache: None, .. } = held(tensor)?
                    {
                        memory.clone()
                    } else {
                        slots.push((index, sizes.len()));
                        sizes.push(pool.gpu.abilities.size_class(buffer.bytes));
                        continue;
                    }
                }
            };
            found.memories[index] = Some(memory);
        }
        self.derived.truncate(derived);
        let (lease, working) = shared.demand.lease(&sizes)?;
        for (index, slot) in slots {
            if let Home::Input(input) = plan.buffers[index].home {
                match &inputs[input] {
                    Datum::Host(tensor) => working[slot].upload(tensor)?,
                    Datum::Device(cache) => held(cache)?.copy_to(&working[slot], None)?,
                }
            }
            found.memories[index] = Some(working[slot].clone());
        }
        Ok(Buffers { lease: Some(lease), ..found })
    }

    /// The bind group of one of the plan's dispatches.
    pub fn group(
        &mut self,
        prepared: &Prepared,
        index: usize,
        memories: &[Option<Rc<Memory>>],
    ) -> Result<&GpuBindGroup> {
        let (dispatch, pipeline) = (&prepared.plan.dispatches[index], &prepared.pipelines[index]);
        let uniforms = self.uniforms.as_ref().ok_or_else(|| error!("a plan has no uniforms"))?;
        let bound = |&buffer: &usize| {
            let memory = memories[buffer].as_ref()?;
            Some((memory, memory.binding_size(prepared.plan.buffers[buffer].bytes)))
        };
        let report = self.report.iter().filter(|_| dispatch.shader.recipe.has_check());
        let buffers =
            dispatch.shader.buffers.iter().filter_map(bound).chain(report.map(|report| (report, REPORT_BYTES)));
        let mut key = Vec::with_capacity(5 + 2 * dispatch.shader.buffers.len());
        key.extend([uniforms.number, dispatch.uniforms.start as u64, dispatch.uniforms.end as u64]);
        buffers.clone().for_each(|(memory, size)| key.extend([memory.number, size.into()]));

        self.groups.resize_with(self.groups.len().max(index + 1), Vec::new);
        let groups = &mut self.groups[index];
        match groups.iter().position(|group| Rc::ptr_eq(&group.pipeline, pipeline) && group.key == key) {
            Some(known) => (0..known).rev().for_each(|at| groups.swap(at, at + 1)),
            None => {
                let mut buffers = buffers.map(|(memory, size)| (&memory.buffer, size));
                let group =
                    uniforms.gpu.bind_group(pipeline, (&uniforms.buffer, dispatch.uniforms.clone()), &mut buffers)?;
                groups.truncate(MAX_GROUPS - 1);
                groups.insert(0, Group { pipeline: pipeline.clone(), key, group });
            }
        }
        Ok(&groups[0].group)
    }
}
