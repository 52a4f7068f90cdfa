//! A run of a plan. A warm one uploads its feeds, replays prepared dispatches, and reads all that the host wants back
//! through one map.

use super::faults::{REPORT_BYTES, Report};
use super::gpu::{Gpu, Pipeline};
use super::memory::{Mapped, Memory, Pool};
use super::resources::{Buffers, Resources};
use super::timing::{self, Timer};
use super::working::Demand;
use crate::{Dispatch, Outcome, Plan};
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use wasm_bindgen_futures::JsFuture;
use web_sys::GpuCommandEncoder;
use weft_graph::{Attempt, Context, Datum, Fault, LocalFuture, Result, Value, Want, error};

/// What all of a segment's plans use.
pub struct Shared {
    pub pool: Rc<Pool>,
    pub weights: HashMap<Value, Rc<Memory>>,
    pub demand: Rc<Demand>,
}

pub struct Prepared {
    pub plan: Plan,
    pub pipelines: Vec<Rc<Pipeline>>,
    /// The buffers that its dispatches bind.
    pub used: Vec<usize>,
    pub has_check: bool,
}

impl Prepared {
    /// Starts compiling what is new. It is quicker to find a pipeline in the `previous` plan than by its recipe.
    pub fn new(plan: Plan, gpu: &Gpu, previous: Option<&Prepared>) -> Prepared {
        let pipeline = |(index, Dispatch { shader, .. }): (usize, &Dispatch)| {
            let is_same = |old: &Dispatch| Rc::ptr_eq(&old.shader, shader) || old.shader.recipe == shader.recipe;
            match previous.filter(|previous| previous.plan.dispatches.get(index).is_some_and(is_same)) {
                Some(previous) => previous.pipelines[index].clone(),
                None => gpu.pipeline(&shader.recipe),
            }
        };
        let pipelines = plan.dispatches.iter().enumerate().map(pipeline).collect();
        let mut is_used = vec![false; plan.buffers.len()];
        plan.dispatches.iter().flat_map(|dispatch| &dispatch.shader.buffers).for_each(|&buffer| is_used[buffer] = true);
        let used = (0..is_used.len()).filter(|&buffer| is_used[buffer]).collect();
        let has_check = plan.dispatches.iter().any(|dispatch| dispatch.shader.recipe.has_check());
        Prepared { plan, pipelines, used, has_check }
    }

    /// Waits for the shaders. Every node that cannot run moves at once, since each move reads the model again.
    pub async fn ready(&self) -> Attempt<()> {
        let mut refusals = self.plan.refusals.clone();
        for (pipeline, dispatch) in self.pipelines.iter().zip(&self.plan.dispatches) {
            if let Err(error) = pipeline.ready().await {
                refusals.push((dispatch.origin, format!("its shader did not compile: {error}")));
            }
        }
        if refusals.is_empty() { Ok(()) } else { Err(Fault::DeclinedEach(refusals)) }
    }
}

/// One run, from its first submit to its results.
pub struct Run<'a> {
    prepared: &'a Rc<Prepared>,
    shared: &'a Shared,
    resources: &'a mut Resources,
    wants: &'a [Want],
    buffers: Buffers,
    /// What is read back, in order: the report, then outputs, then the times.
    offsets: Vec<u32>,
    mapping: Option<LocalFuture<'static, Result<Mapped>>>,
    timer: Option<Timer>,
}

impl<'a> Run<'a> {
    pub fn new(
        prepared: &'a Rc<Prepared>,
        shared: &'a Shared,
        resources: &'a mut Resources,
        wants: &'a [Want],
    ) -> Self {
        let buffers = Buffers::default();
        Run { prepared, shared, resources, wants, buffers, offsets: Vec::new(), mapping: None, timer: None }
    }

    /// Gives nothing if a scatter would have written into the past of a cache that grows in place.
    pub async fn finish(mut self, inputs: &[Datum], context: Context<'_>) -> Attempt<Option<Vec<Option<Datum>>>> {
        let (pool, start) = (&self.shared.pool, context.monitor.clock());
        match self.send(inputs, start.is_some() && pool.gpu.has_timestamps, context).await {
            Ok(mapped) => Ok(self.collect(mapped, start, context)?),
            Err(fault) => {
                pool.has_crashed_in_run.set(pool.gpu.has_crashed());
                pool.forget();
                *self.resources = Resources::default();
                Err(fault)
            }
        }
    }

    /// Sends all the work. A long run stays one burst ahead of the GPU, so that it can be cancelled.
    async fn send(&mut self, inputs: &[Datum], is_timed: bool, context: Context<'_>) -> Attempt<Option<Mapped>> {
        let (gpu, plan, mut earlier) = (&self.shared.pool.gpu, &self.prepared.plan, None);
        // With nothing to dispatch, a cache may still have to grow.
        for index in 0..plan.bursts.len().max(1) {
            let sent = gpu.checked(|| {
                if index == 0 {
                    self.buffers = self.resources.gather(self.prepared, self.shared, inputs, self.wants)?;
                    let is_timed = is_timed && !plan.dispatches.is_empty();
                    self.timer = is_timed.then(|| Timer::new(gpu, plan.dispatches.len())).transpose()?;
                }
                plan.bursts.get(index).into_iter().flatten().try_for_each(|submit| self.submit(submit.clone()))
            });
            let is_last = index + 1 >= plan.bursts.len();
            let done = (!is_last).then(|| JsFuture::from(gpu.queue.on_submitted_work_done()));
            // No other run may have a new buffer before it is known to be valid.
            self.buffers.lease.take_if(|lease| is_last && !lease.has_new).into_iter().for_each(|lease| lease.end(gpu));
            sent.await?;
            if let Some(earlier) = std::mem::replace(&mut earlier, done).filter(|_| !is_last) {
                // If this fails the device is lost, which the next submit finds.
                drop(earlier.await);
                context.pause().await?;
            }
        }
        if let Some(lease) = self.buffers.lease.take() {
            lease.end(gpu);
            gpu.working.trim();
        }
        Ok(match self.mapping.take() {
            Some(mapping) => Some(mapping.await?),
            None => None,
        })
    }

    fn report(&self) -> Option<&Rc<Memory>> {
        self.resources.report.as_ref().filter(|_| self.prepared.has_check)
    }

    fn submit(&mut self, dispatches: Range<usize>) -> Result<()> {
        let (gpu, prepared) = (&self.shared.pool.gpu, self.prepared);
        let encoder = gpu.device.create_command_encoder();
        self.report().filter(|_| dispatches.start == 0).inspect(|report| encoder.clear_buffer(&report.buffer));
        let timer = self.timer.as_ref();
        let begin = |index| timer.map_or_else(|| encoder.begin_compute_pass(), |timer| timer.pass(&encoder, index));
        let mut pass = begin(dispatches.start);
        for index in dispatches.clone() {
            if index > dispatches.start && timer.is_some() {
                pass.end();
                pass = begin(index);
            }
            let group = self.resources.group(prepared, index, &self.buffers.memories)?;
            gpu.dispatch(&pass, &prepared.pipelines[index], group, prepared.plan.dispatches[index].groups)?;
        }
        pass.end();
        let read = if dispatches.end == prepared.plan.dispatches.len() { self.read_back(&encoder)? } else { None };
        gpu.queue.submit(&[encoder.finish()]);
        self.mapping = read.map(|(readback, bytes)| Box::pin(readback.map(bytes)) as _);
        Ok(())
    }

    /// Copies all that the host wants into one buffer, and gives that and its bytes.
    fn read_back(&mut self, encoder: &GpuCommandEncoder) -> Result<Option<(Rc<Memory>, u32)>> {
        let plan = &self.prepared.plan;
        let mut reads = Vec::from_iter(self.report().map(|report| (report.clone(), REPORT_BYTES)));
        for (outcome, want) in plan.outputs.iter().zip(self.wants) {
            if let (&Some(Outcome::Computed { buffer, .. }), Want::Host) = (outcome, want) {
                reads.extend(self.buffers.memories[buffer].clone().map(|memory| (memory, plan.buffers[buffer].bytes)));
            }
        }
        reads.extend(self.timer.iter().map(|timer| timer.resolve(encoder)));
        let total @ 1.. = reads.iter().fold(0u32, |total, (_, bytes)| total.saturating_add(*bytes)) else {
            return Ok(None);
        };
        let (readback, mut offset) = (self.resources.readback(total, &self.shared.pool)?, 0);
        for (memory, bytes) in reads {
            memory.copy_to(0, &readback, offset, bytes, encoder)?;
            self.offsets.push(offset);
            offset += bytes;
        }
        Ok(Some((readback, total)))
    }

    fn collect(
        self,
        mapped: Option<Mapped>,
        start: Option<f64>,
        context: Context,
    ) -> Result<Option<Vec<Option<Datum>>>> {
        let (plan, mut offsets) = (&self.prepared.plan, self.offsets.into_iter());
        let mut next = || mapped.as_ref().zip(offsets.next()).ok_or_else(|| error!("a result was not read back"));
        if self.prepared.has_check {
            let mut report = Report::default();
            next().and_then(|(mapped, offset)| mapped.read(offset, report.bytes_mut()))?;
            if report.has_overwritten() {
                return Ok(None);
            }
            report.check(context)?;
        }
        let mut outputs = Vec::new();
        for (outcome, result) in plan.outputs.iter().zip(self.buffers.results) {
            outputs.push(match (outcome, result) {
                (None, _) => None,
                (_, Some(result)) => Some(Datum::Device(result)),
                (Some(Outcome::Known(tensor)), _) => Some(Datum::Host(tensor.clone())),
                (Some(Outcome::Computed { dtype, shape, .. }), _) => {
                    Some(Datum::Host(next().and_then(|(mapped, offset)| mapped.tensor(offset, *dtype, shape))?))
                }
            });
        }
        match (start, &self.timer, plan.dispatches.first()) {
            (Some(start), Some(_), _) => {
                next().and_then(|(mapped, offset)| timing::record(&plan.dispatches, mapped, offset, start, context))?;
            }
            (_, _, Some(first)) => {
                let flops = plan.dispatches.iter().map(|dispatch| dispatch.flops).sum();
                context.record(start, first.origin, "whole GPU segment", flops);
            }
            _ => {}
        }
        Ok(Some(outputs))
    }
}
