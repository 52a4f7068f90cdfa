//! A segment on the device. A warm run uploads its feeds, replays prepared dispatches in one submit, and reads all that
//! the host wants back through one map.

use super::faults::{Checked, REPORT_BYTES, check_report};
use super::gpu::{Gpu, Pipeline};
use super::memory::{Mapped, Memory, Pool, Role, TENSOR};
use super::tensor::{GpuTensor, bytes, memory_of};
use super::timing::{self, Timer};
use crate::{Abilities, Dispatch, Home, Outcome, Plan, Weight, take_weights};
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use web_sys::gpu_buffer_usage::{COPY_DST, UNIFORM};
use web_sys::{
    GpuBindGroup, GpuBindGroupDescriptor, GpuBindGroupEntry, GpuBuffer, GpuBufferBinding, GpuCommandEncoder,
};
use weft_graph::{Attempt, Context, Datum, DeviceSegment, Fault, Graph, LocalFuture, Operand, Plans, Result, Tensor};
use weft_graph::{Value, Want, decides_shapes, error};

pub struct Segment {
    graph: Graph,
    plans: Plans<Attempt<Prepared>>,
    shared: Shared,
    /// The device's verdict on uploading the weights.
    uploading: Option<LocalFuture<'static, Checked<()>>>,
}

/// What all of a segment's plans use.
struct Shared {
    pool: Rc<Pool>,
    abilities: Abilities,
    layouts: Vec<Option<Weight>>,
    weights: HashMap<Value, Rc<Memory>>,
}

struct Prepared {
    plan: Plan,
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

/// An input of which only the shape is known.
struct Declared(Vec<usize>);

impl Operand for Declared {
    fn shape(&self) -> &[usize] {
        &self.0
    }

    fn host(&self) -> Option<&Tensor> {
        None
    }
}

impl Segment {
    pub fn new(mut graph: Graph, pool: Rc<Pool>, abilities: Abilities) -> Attempt<Segment> {
        let (mut weights, mut layouts, mut too_large) = (HashMap::new(), Vec::new(), Vec::new());
        let uploading = pool.gpu.checked(|| {
            layouts = take_weights(&mut graph, &abilities, |value, origin, tensor, weight| -> Result<()> {
                match bytes(tensor.dtype(), tensor.shape()) <= abilities.largest_buffer {
                    true => drop(weights.insert(value, pool.constant(&tensor, Some(weight))?)),
                    false => too_large.push(origin),
                }
                Ok(())
            })?;
            Ok(())
        });
        if !too_large.is_empty() {
            let reason =
                format!("a weight is larger than the device's largest buffer, of {} bytes", abilities.largest_buffer);
            return Err(Fault::Declined { origins: too_large, reason });
        }
        let (plans, uploading) = (Plans::new(&graph), Some(uploading));
        Ok(Segment { graph, plans, shared: Shared { pool, abilities, layouts, weights }, uploading })
    }

    /// Plans for these inputs, and starts compiling what is new.
    fn planned(&mut self, inputs: &[impl Operand], wanted: &[bool], context: Context) -> Attempt<(&Prepared, &Shared)> {
        let Segment { graph, plans, shared, .. } = self;
        let prepared = plans.get(graph, inputs, wanted, context, |specialized| {
            let plan = Plan::new(graph, &specialized, &shared.layouts, wanted, &shared.abilities, context);
            Ok(plan.map(|plan| {
                let pipelines = plan.dispatches.iter().map(|dispatch| shared.pool.gpu.pipeline(&dispatch.recipe));
                Prepared { pipelines: pipelines.collect(), plan, bound: RefCell::default() }
            }))
        })?;
        Ok((prepared.as_ref().map_err(Fault::clone)?, shared))
    }
}

impl DeviceSegment for Segment {
    fn prepare<'a>(&'a mut self, context: Context<'a>) -> LocalFuture<'a, Attempt<()>> {
        Box::pin(async move {
            let decides = decides_shapes(&self.graph);
            let declared = |&input: &Value| self.graph.fact(input).sizes().filter(|_| !decides[input.0]).map(Declared);
            if let Some(inputs) = self.graph.inputs.iter().map(declared).collect::<Option<Vec<_>>>() {
                // A failure is left for a run to meet: the segment may be in a branch that is never taken.
                let wanted = vec![true; self.graph.outputs.len()];
                if let Err(refusal @ (Fault::Declined { .. } | Fault::DeclinedEach(_))) =
                    self.planned(&inputs, &wanted, context)
                {
                    return Err(refusal);
                }
            }
            let Some(uploading) = self.uploading.take() else { return Ok(()) };
            Ok(uploading.await?)
        })
    }

    fn run<'a>(
        &'a mut self,
        inputs: &'a [Datum],
        wants: &'a [Want],
        context: Context<'a>,
    ) -> LocalFuture<'a, Attempt<Vec<Option<Datum>>>> {
        Box::pin(async move {
            context.pause().await?;
            let wanted: Vec<bool> = wants.iter().map(Want::is_wanted).collect();
            let (prepared, shared) = self.planned(inputs, &wanted, context)?;
            for (pipeline, dispatch) in prepared.pipelines.iter().zip(&prepared.plan.dispatches) {
                let declined = |error| format!("its shader did not compile: {error}");
                pipeline
                    .ready()
                    .await
                    .map_err(|error| Fault::Declined { origins: vec![dispatch.origin], reason: declined(error) })?;
            }
            let (outputs, has_failed) = prepared.run(shared, inputs, wants, context).await;
            if has_failed {
                shared.pool.forget();
                prepared.bound.take();
            }
            outputs
        })
    }
}

/// One run between its submit and its results.
struct Flight {
    /// For each of the plan's buffers that is in use.
    memories: Vec<Option<Rc<Memory>>>,
    /// What is read back, in order: outputs, then the report, then the times.
    offsets: Vec<u32>,
    mapping: Option<LocalFuture<'static, Result<Mapped>>>,
    timer: Option<Timer>,
}

impl Prepared {
    /// Also says whether the device failed, and not just the data.
    async fn run(
        &self,
        shared: &Shared,
        inputs: &[Datum],
        wants: &[Want],
        context: Context<'_>,
    ) -> (Attempt<Vec<Option<Datum>>>, bool) {
        let (gpu, start) = (&shared.pool.gpu, context.monitor.clock());
        let is_timed = start.is_some() && gpu.has_timestamps;
        let landed = async {
            if self.plan.dispatches.is_empty() {
                return Attempt::Ok((Flight { memories: vec![], offsets: vec![], mapping: None, timer: None }, None));
            }
            let mut flight = gpu.checked(|| self.submit(shared, inputs, wants, is_timed)).await?;
            let mapped = match flight.mapping.take() {
                Some(mapping) => Some(mapping.await?),
                None => None,
            };
            Ok((flight, mapped))
        };
        match landed.await {
            Ok((flight, mapped)) => (self.collect(&flight, mapped, wants, start, context).map_err(Fault::from), false),
            Err(fault) => (Err(fault), true),
        }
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

    fn submit(&self, shared: &Shared, inputs: &[Datum], wants: &[Want], is_timed: bool) -> Result<Flight> {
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
                bound.groups[index] = self.bind_group(gpu, dispatch, &self.pipelines[index], bound);
            }
        }

        let encoder = gpu.device.create_command_encoder();
        bound.report.iter().for_each(|report| encoder.clear_buffer(&report.buffer));
        let timer = is_timed.then(|| Timer::new(gpu, plan.dispatches.len())).transpose()?;
        self.encode(gpu, &encoder, bound, timer.as_ref())?;

        let mut reads = Vec::new();
        for (outcome, want) in plan.outputs.iter().zip(wants) {
            if let (Some(Outcome::Computed { buffer, .. }), Want::Host) = (outcome, want) {
                reads.extend(memories[*buffer].clone().map(|memory| (memory, plan.buffers[*buffer].bytes)));
            }
        }
        reads.extend(bound.report.clone().map(|report| (report, REPORT_BYTES)));
        reads.extend(timer.iter().map(|timer| timer.resolve(&encoder)));
        let total = reads.iter().fold(0u32, |total, (_, bytes)| total.saturating_add(*bytes));
        bound.readback = (total > 0).then(|| pool.take(Role::Readback, total)).transpose()?;
        let (mut offsets, mut offset) = (Vec::new(), 0);
        for ((memory, bytes), readback) in reads.iter().zip(bound.readback.iter().cycle()) {
            memory.copy_to(readback, offset, *bytes, &encoder)?;
            offsets.push(offset);
            offset += bytes;
        }
        gpu.queue.submit(&[encoder.finish()]);
        let mapping = bound.readback.clone().map(|readback| Box::pin(readback.map(total)) as _);
        Ok(Flight { memories, offsets, mapping, timer })
    }

    fn bind_group(&self, gpu: &Gpu, dispatch: &Dispatch, pipeline: &Pipeline, bound: &Bound) -> Option<GpuBindGroup> {
        let mut entries = Vec::new();
        let mut bind = |buffer: &GpuBuffer, offset: u32, size: u32| {
            let binding = GpuBufferBinding::new(buffer);
            binding.set_offset(offset);
            binding.set_size(size);
            entries.push(GpuBindGroupEntry::new_with_gpu_buffer_binding(entries.len() as u32, &binding));
        };
        bind(&bound.uniforms.as_ref()?.buffer, 4 * dispatch.uniforms.start as u32, 4 * dispatch.uniforms.len() as u32);
        for &index in &dispatch.buffers {
            let (bytes, piece) = (self.plan.buffers[index].bytes, gpu.abilities.piece);
            for offset in (0..bytes).step_by(piece as usize) {
                bind(bound.named[index].as_ref()?, offset, piece.min(bytes - offset));
            }
        }
        if dispatch.recipe.has_check() {
            bind(&bound.report.as_ref()?.buffer, 0, REPORT_BYTES);
        }
        Some(gpu.device.create_bind_group(&GpuBindGroupDescriptor::new(&entries, &pipeline.compiled.get()?.1)))
    }

    fn encode(&self, gpu: &Gpu, encoder: &GpuCommandEncoder, bound: &Bound, timer: Option<&Timer>) -> Result<()> {
        let begin = |index| timer.map_or_else(|| encoder.begin_compute_pass(), |timer| timer.pass(encoder, index));
        let mut pass = begin(0);
        for (index, dispatch) in self.plan.dispatches.iter().enumerate() {
            if index > 0 && timer.is_some() {
                pass.end();
                pass = begin(index);
            }
            let (pipeline, _) =
                self.pipelines[index].compiled.get().ok_or_else(|| error!("a shader is not compiled"))?;
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, bound.groups[index].as_ref());
            let down = dispatch.groups.div_ceil(gpu.most_groups);
            pass.dispatch_workgroups_with_workgroup_count_y(dispatch.groups.div_ceil(down), down);
        }
        pass.end();
        Ok(())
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
