//! A run of a plan. A warm one uploads its feeds, replays prepared dispatches, and reads all that the host wants back
//! through one map.

use super::faults::{REPORT_BYTES, check_report};
use super::gpu::{Gpu, Pipeline};
use super::memory::{Mapped, Memory, Pool, Role, TENSOR};
use super::tensor::{GpuTensor, memory_of};
use super::timing::{self, Timer};
use crate::{Abilities, Home, Outcome, Plan, Weight};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use wasm_bindgen_futures::JsFuture;
use web_sys::gpu_buffer_usage::{COPY_DST, UNIFORM};
use web_sys::{GpuBindGroup, GpuBuffer, GpuCommandEncoder};
use weft_graph::{Attempt, Context, Datum, Fault, LocalFuture, Result, Value, Want, error};

/// What all of a segment's plans use.
pub struct Shared {
    pub pool: Rc<Pool>,
    pub abilities: Abilities,
    pub layouts: Vec<Option<Weight>>,
    pub weights: HashMap<Value, Rc<Memory>>,
}

pub struct Prepared {
    pub plan: Plan,
    pub has_run: Cell<bool>,
    pipelines: Vec<Rc<Pipeline>>,
    bound: RefCell<Bound>,
}

/// A plan's resources, made by its first run.
#[derive(Default)]
struct Bound {
    uniforms: Option<Rc<Memory>>,
    report: Option<Rc<Memory>>,
    readback: Option<Rc<Memory>>,
    /// For each of the plan's buffers: the pooled one that it keeps, and the one that its bind groups name.
    kept: Vec<Option<Rc<Memory>>>,
    named: Vec<Option<GpuBuffer>>,
    groups: Vec<Option<GpuBindGroup>>,
}

/// One run between its first submit and its results.
#[derive(Default)]
struct Flight {
    /// For each of the plan's buffers that is in use.
    memories: Vec<Option<Rc<Memory>>>,
    /// What is read back, in order: outputs, then the report, then the times.
    offsets: Vec<u32>,
    mapping: Option<LocalFuture<'static, Result<Mapped>>>,
    timer: Option<Timer>,
}

impl Prepared {
    /// Starts compiling what is new.
    pub fn new(plan: Plan, gpu: &Gpu) -> Prepared {
        let pipelines = plan.dispatches.iter().map(|dispatch| gpu.pipeline(&dispatch.recipe)).collect();
        Prepared { plan, has_run: Cell::default(), pipelines, bound: RefCell::default() }
    }

    pub async fn run(
        &self,
        shared: &Shared,
        inputs: &[Datum],
        wants: &[Want],
        context: Context<'_>,
    ) -> Attempt<Vec<Option<Datum>>> {
        // Every node whose shader fails moves at once, since each move reads the model again.
        let mut refusals = Vec::new();
        for (pipeline, dispatch) in self.pipelines.iter().zip(&self.plan.dispatches) {
            if let Err(error) = pipeline.ready().await {
                refusals.push((dispatch.origin, format!("its shader did not compile: {error}")));
            }
        }
        if !refusals.is_empty() {
            return Err(Fault::DeclinedEach(refusals));
        }
        let (pool, start) = (&shared.pool, context.monitor.clock());
        match self.fly(shared, (inputs, wants), start.is_some() && pool.gpu.has_timestamps, context).await {
            Ok((flight, mapped)) => Ok(self.collect(&flight, mapped, wants, start, context)?),
            Err(fault) => {
                pool.has_crashed_in_run.set(pool.gpu.has_crashed());
                pool.forget();
                self.bound.take();
                Err(fault)
            }
        }
    }

    /// Sends all the work. A long run stays one burst ahead of the GPU, so that it can be cancelled.
    async fn fly(
        &self,
        shared: &Shared,
        (inputs, wants): (&[Datum], &[Want]),
        is_timed: bool,
        context: Context<'_>,
    ) -> Attempt<(Flight, Option<Mapped>)> {
        let (gpu, mut flight, mut earlier) = (&shared.pool.gpu, Flight::default(), None);
        for (index, burst) in self.plan.bursts.iter().enumerate() {
            let sent = gpu.checked(|| {
                if index == 0 {
                    flight.memories = self.gather(shared, inputs, wants)?;
                    flight.timer = is_timed.then(|| Timer::new(gpu, self.plan.dispatches.len())).transpose()?;
                }
                burst.iter().try_for_each(|submit| self.submit(submit.clone(), &shared.pool, wants, &mut flight))
            });
            let is_last = index + 1 == self.plan.bursts.len();
            let done = (!is_last).then(|| JsFuture::from(gpu.queue.on_submitted_work_done()));
            sent.await?;
            if let Some(earlier) = std::mem::replace(&mut earlier, done).filter(|_| !is_last) {
                // If this fails the device is lost, which the next submit finds.
                drop(earlier.await);
                context.pause().await?;
            }
        }
        let mapped = match flight.mapping.take() {
            Some(mapping) => Some(mapping.await?),
            None => None,
        };
        Ok((flight, mapped))
    }

    fn has_check(&self) -> bool {
        self.plan.dispatches.iter().any(|dispatch| dispatch.recipe.has_check())
    }

    /// The caller's tensor for an output, if that fits it.
    fn target<'a>(&self, index: usize, wants: &'a [Want]) -> Option<&'a Rc<Memory>> {
        let (Want::Into(target), Some(Outcome::Computed { dtype, shape, .. })) =
            (&wants[index], &self.plan.outputs[index])
        else {
            return None;
        };
        memory_of(target).filter(|_| target.dtype() == *dtype && target.shape() == shape)
    }

    /// Finds the memory for one of the plan's buffers. `taken` are the callers' buffers that the run binds already.
    fn memory(
        &self,
        index: usize,
        kept: &mut Option<Rc<Memory>>,
        shared: &Shared,
        (inputs, wants): (&[Datum], &[Want]),
        taken: &mut Vec<GpuBuffer>,
    ) -> Result<Rc<Memory>> {
        let (pool, buffer) = (&shared.pool, &self.plan.buffers[index]);
        let mut keep = |find: &dyn Fn() -> Result<Rc<Memory>>| match kept {
            Some(memory) => Ok(memory.clone()),
            None => Ok(kept.insert(find()?).clone()),
        };
        let missing = || error!("a tensor is not on the device");
        match buffer.home {
            Home::Weight(value) => shared.weights.get(&value).cloned().ok_or_else(missing),
            Home::Constant(ref tensor) => keep(&|| pool.constant(tensor, None)),
            Home::Scratch(number) => keep(&|| pool.take(Role::Scratch(number), buffer.bytes)),
            Home::Input(input) => match &inputs[input] {
                Datum::Device(tensor) => memory_of(tensor).cloned().ok_or_else(missing),
                Datum::Host(tensor) => {
                    let memory = keep(&|| pool.take(Role::Input(input), buffer.bytes))?;
                    memory.upload(tensor).map(|()| memory)
                }
            },
            Home::Output(output) => match (&wants[output], self.target(output, wants)) {
                (Want::Host, _) => keep(&|| pool.take(Role::Output(output), buffer.bytes)),
                (_, Some(target)) if !taken.contains(&target.buffer) => {
                    taken.push(target.buffer.clone());
                    Ok(target.clone())
                }
                // The engine copies this into a target that is also a feed, once the run no longer reads that.
                _ => Memory::new(&pool.gpu, buffer.bytes, TENSOR),
            },
        }
    }

    /// Finds the memory for each buffer, uploads the feeds, and drops the bind groups that name another.
    fn gather(&self, shared: &Shared, inputs: &[Datum], wants: &[Want]) -> Result<Vec<Option<Rc<Memory>>>> {
        let (plan, pool, bound) = (&self.plan, &shared.pool, &mut *self.bound.borrow_mut());
        let gpu = &pool.gpu;
        if bound.uniforms.is_none() {
            let uniforms = Memory::new(gpu, 4 * plan.uniforms.len() as u32, UNIFORM | COPY_DST)?;
            uniforms.write(bytemuck::cast_slice(&plan.uniforms))?;
            let report = self.has_check().then(|| pool.take(Role::Report, REPORT_BYTES)).transpose()?;
            let (kept, named) = (vec![None; plan.buffers.len()], vec![None; plan.buffers.len()]);
            let groups = vec![None; plan.dispatches.len()];
            *bound = Bound { uniforms: Some(uniforms), report, readback: None, kept, named, groups };
        }
        let fed =
            inputs.iter().filter_map(|input| if let Datum::Device(tensor) = input { memory_of(tensor) } else { None });
        let mut taken: Vec<GpuBuffer> = fed.map(|memory| memory.buffer.clone()).collect();
        let (mut memories, mut is_new) = (vec![None; plan.buffers.len()], vec![false; plan.buffers.len()]);
        for &index in plan.dispatches.iter().flat_map(|dispatch| &dispatch.buffers) {
            if memories[index].is_none() {
                let memory = self.memory(index, &mut bound.kept[index], shared, (inputs, wants), &mut taken)?;
                let can_change = matches!(plan.buffers[index].home, Home::Input(_) | Home::Output(_));
                if bound.named[index].as_ref().is_none_or(|named| can_change && *named != memory.buffer) {
                    (bound.named[index], is_new[index]) = (Some(memory.buffer.clone()), true);
                }
                memories[index] = Some(memory);
            }
        }
        for (index, dispatch) in plan.dispatches.iter().enumerate() {
            if dispatch.buffers.iter().any(|&buffer| is_new[buffer]) {
                bound.groups[index] = None;
            }
        }
        Ok(memories)
    }

    fn submit(&self, dispatches: Range<usize>, pool: &Pool, wants: &[Want], flight: &mut Flight) -> Result<()> {
        let (gpu, bound) = (&pool.gpu, &mut *self.bound.borrow_mut());
        let encoder = gpu.device.create_command_encoder();
        bound.report.iter().filter(|_| dispatches.start == 0).for_each(|report| encoder.clear_buffer(&report.buffer));
        let timer = flight.timer.as_ref();
        let begin = |index| timer.map_or_else(|| encoder.begin_compute_pass(), |timer| timer.pass(&encoder, index));
        let mut pass = begin(dispatches.start);
        for index in dispatches.clone() {
            if index > dispatches.start && timer.is_some() {
                pass.end();
                pass = begin(index);
            }
            if bound.groups[index].is_none() {
                bound.groups[index] = Some(self.bind_group(gpu, index, bound)?);
            }
            gpu.dispatch(
                &pass,
                &self.pipelines[index],
                bound.groups[index].as_ref(),
                self.plan.dispatches[index].groups,
            )?;
        }
        pass.end();
        let is_last = dispatches.end == self.plan.dispatches.len();
        let bytes = if is_last { self.read_back(&encoder, pool, wants, bound, flight)? } else { 0 };
        gpu.queue.submit(&[encoder.finish()]);
        flight.mapping =
            bound.readback.clone().filter(|_| bytes > 0).map(|readback| Box::pin(readback.map(bytes)) as _);
        Ok(())
    }

    /// Copies all that the host wants into one buffer, and gives its bytes.
    fn read_back(
        &self,
        encoder: &GpuCommandEncoder,
        pool: &Pool,
        wants: &[Want],
        bound: &mut Bound,
        flight: &mut Flight,
    ) -> Result<u32> {
        let (plan, Flight { memories, offsets, timer, .. }) = (&self.plan, flight);
        let mut reads = Vec::new();
        for (outcome, want) in plan.outputs.iter().zip(wants) {
            if let (Some(Outcome::Computed { buffer, .. }), Want::Host) = (outcome, want) {
                reads.extend(memories[*buffer].clone().map(|memory| (memory, plan.buffers[*buffer].bytes)));
            }
        }
        reads.extend(bound.report.clone().map(|report| (report, REPORT_BYTES)));
        reads.extend(timer.iter().map(|timer| timer.resolve(encoder)));
        let total = reads.iter().fold(0u32, |total, (_, bytes)| total.saturating_add(*bytes));
        bound.readback = (total > 0).then(|| pool.take(Role::Readback, total)).transpose()?;
        let mut offset = 0;
        for ((memory, bytes), readback) in reads.iter().zip(bound.readback.iter().cycle()) {
            memory.copy_to(readback, offset, *bytes, encoder)?;
            offsets.push(offset);
            offset += bytes;
        }
        Ok(total)
    }

    fn bind_group(&self, gpu: &Gpu, index: usize, bound: &Bound) -> Result<GpuBindGroup> {
        let dispatch = &self.plan.dispatches[index];
        let uniforms = bound.uniforms.as_ref().ok_or_else(|| error!("a plan has no uniforms"))?;
        let named = |&buffer: &usize| Some((bound.named[buffer].as_ref()?, self.plan.buffers[buffer].bytes));
        let report = bound.report.iter().filter(|_| dispatch.recipe.has_check());
        let mut buffers =
            dispatch.buffers.iter().filter_map(named).chain(report.map(|report| (&report.buffer, REPORT_BYTES)));
        gpu.bind_group(&self.pipelines[index], (&uniforms.buffer, dispatch.uniforms.clone()), &mut buffers)
    }

    fn collect(
        &self,
        flight: &Flight,
        mapped: Option<Mapped>,
        wants: &[Want],
        start: Option<f64>,
        context: Context,
    ) -> Result<Vec<Option<Datum>>> {
        let mut offsets = flight.offsets.iter().copied();
        let mut next = || mapped.as_ref().zip(offsets.next()).ok_or_else(|| error!("a result was not read back"));
        let mut outputs = Vec::new();
        for (index, (outcome, want)) in self.plan.outputs.iter().zip(wants).enumerate() {
            outputs.push(match (outcome, want) {
                (None, _) => None,
                (Some(Outcome::Known(tensor)), _) => Some(Datum::Host(tensor.clone())),
                (Some(Outcome::Computed { dtype, shape, .. }), Want::Host) => {
                    Some(Datum::Host(next().and_then(|(mapped, offset)| mapped.tensor(offset, *dtype, shape))?))
                }
                (Some(Outcome::Computed { buffer, dtype, shape }), _) => {
                    flight.memories[*buffer].clone().map(|memory| match (want, self.target(index, wants)) {
                        (Want::Into(tensor), Some(target)) if Rc::ptr_eq(target, &memory) => {
                            Datum::Device(tensor.clone())
                        }
                        _ => Datum::Device(GpuTensor::new(memory, *dtype, shape)),
                    })
                }
            });
        }
        if self.has_check() {
            let mut report = [0u32; 4];
            next().and_then(|(mapped, offset)| mapped.read(offset, bytemuck::cast_slice_mut(&mut report)))?;
            check_report(&report, context)?;
        }
        match (start, &flight.timer, self.plan.dispatches.first()) {
            (Some(start), Some(_), _) => {
                next().and_then(|(mapped, offset)| {
                    timing::record(&self.plan.dispatches, mapped, offset, start, context)
                })?;
            }
            (_, _, Some(first)) => {
                let flops = self.plan.dispatches.iter().map(|dispatch| dispatch.flops).sum();
                context.record(start, first.origin, "whole GPU segment", flops);
            }
            _ => {}
        }
        Ok(outputs)
    }
}
