//! A segment on the device: its weights, and its plans for recent shapes.

use super::faults::Checked;
use super::memory::Pool;
use super::resources::Resources;
use super::run::{Prepared, Run, Shared};
use super::tensor::{bytes, held};
use super::tuner::tune;
use super::working::Demand;
use crate::layout::count_of;
use crate::{Abilities, Growth, Planner, Tactics, Tuning, find_growths, take_weights};
use std::collections::HashMap;
use std::rc::Rc;
use web_sys::gpu_buffer_usage::COPY_SRC;
use weft_graph::{Attempt, Context, Datum, DeviceSegment, Fault, Graph, LocalFuture, Operand, Result, Tensor};
use weft_graph::{Value, Want, decides_shapes};

pub struct Segment {
    planner: Planner<Rc<Prepared>>,
    shared: Shared,
    resources: Resources,
    tuning: Tuning,
    growths: Vec<Growth>,
    /// How large the caches were when a scatter last aimed at their past, as with a padded batch. They are copied from
    /// then on, until smaller ones show that another sequence has begun.
    overwritten_at: Option<u64>,
    /// Tuning goes on only while this lives.
    token: Rc<()>,
    /// The device's verdict on uploading the weights.
    uploading: Option<LocalFuture<'static, Checked<()>>>,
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
    pub fn new(mut graph: Graph, pool: Rc<Pool>, abilities: Abilities, tuning: Tuning) -> Attempt<Segment> {
        let (mut weights, mut layouts, mut too_large) = (HashMap::new(), vec![None; graph.facts.len()], Vec::new());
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
        Ok(Segment {
            growths: find_growths(&graph),
            planner: Planner::new(graph, layouts, abilities),
            shared: Shared { demand: Demand::new(&pool), pool, weights },
            resources: Resources::default(),
            tuning,
            overwritten_at: None,
            token: Rc::default(),
            uploading: Some(uploading),
        })
    }

    /// Plans for these inputs, and starts compiling what is new.
    fn planned(
        &mut self,
        inputs: &[impl Operand],
        wanted: &[bool],
        growths: &[Growth],
        context: Context,
    ) -> Result<Rc<Prepared>> {
        let (Pool { gpu, is_cautious, .. }, latest) = (&*self.shared.pool, self.resources.latest.as_deref());
        let tactics = Tactics { tuning: self.tuning, choices: &gpu.choices, is_cautious: *is_cautious, growths };
        self.planner.get(inputs, wanted, tactics, context, &|plan| Rc::new(Prepared::new(plan, gpu, latest))).cloned()
    }

    /// The caches that can grow in place in this run.
    fn growing(&self, inputs: &[Datum], wants: &[Want]) -> Vec<Growth> {
        let can_grow = |growth: &&Growth| {
            let can_move = match &inputs[growth.input] {
                Datum::Device(past) => held(past).is_ok_and(|past| past.memory.usage & COPY_SRC != 0),
                Datum::Host(_) => true,
            };
            can_move && matches!(wants[growth.output], Want::Device) && growth.pad.and(self.overwritten_at).is_none()
        };
        self.growths.iter().filter(can_grow).copied().collect()
    }
}

impl DeviceSegment for Segment {
    fn prepare<'a>(&'a mut self, context: Context<'a>) -> LocalFuture<'a, Attempt<()>> {
        Box::pin(async move {
            let graph = &self.planner.graph;
            let decides = decides_shapes(graph);
            let declared = |&input: &Value| graph.fact(input).sizes().filter(|_| !decides[input.0]).map(Declared);
            if let Some(inputs) = graph.inputs.iter().map(declared).collect::<Option<Vec<_>>>() {
                // A failure is left for a run to meet: the segment may be in a branch that is never taken.
                let wanted = vec![true; graph.outputs.len()];
                if let Ok(prepared) = self.planned(&inputs, &wanted, &[], context)
                    && !prepared.plan.refusals.is_empty()
                {
                    prepared.ready().await?;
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
            let size = self.growths.iter().map(|growth| count_of(inputs[growth.input].shape())).sum();
            self.overwritten_at.take_if(|overwritten_at| size < *overwritten_at);
            loop {
                let prepared = self.planned(inputs, &wanted, &self.growing(inputs, wants), context)?;
                prepared.ready().await?;
                let run = Run::new(&prepared, &self.shared, &mut self.resources, wants);
                if let Some(outputs) = run.finish(inputs, context).await? {
                    tune(&self.shared.pool.gpu, &prepared.plan, Rc::downgrade(&self.token));
                    return Ok(outputs);
                }
                self.overwritten_at = Some(size);
            }
        })
    }
}
