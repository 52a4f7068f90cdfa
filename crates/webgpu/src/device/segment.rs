//! A segment on the device: its weights, and its plans for recent shapes.

use super::faults::Checked;
use super::memory::Pool;
use super::run::{Prepared, Shared};
use super::tensor::bytes;
use super::tuner::tune;
use crate::{Abilities, Plan, Tactics, Tuning, take_weights};
use std::collections::HashMap;
use std::rc::Rc;
use weft_graph::{Attempt, Context, Datum, DeviceSegment, Fault, Graph, LocalFuture, Operand, Plans, Result, Tensor};
use weft_graph::{Value, Want, decides_shapes};

pub struct Segment {
    graph: Graph,
    plans: Plans<Attempt<Prepared>>,
    shared: Shared,
    tuning: Tuning,
    /// The revision of the adapter's choices that the plans follow.
    revision: usize,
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
        let shared = Shared { pool, abilities, layouts, weights };
        Ok(Segment { graph, plans, shared, tuning, revision: 0, token: Rc::default(), uploading })
    }

    /// Plans for these inputs, and starts compiling what is new.
    fn planned(&mut self, inputs: &[impl Operand], wanted: &[bool], context: Context) -> Attempt<(&Prepared, &Shared)> {
        let Segment { graph, plans, shared, tuning, revision, .. } = self;
        let choices = &shared.pool.gpu.choices;
        if *tuning == Tuning::On && std::mem::replace(revision, choices.revision.get()) != *revision {
            *plans = Plans::new(graph);
        }
        let tactics = Tactics { tuning: *tuning, choices, is_cautious: shared.pool.is_cautious };
        let prepared = plans.get(graph, inputs, wanted, context, |specialized| {
            let plan = Plan::new(graph, &specialized, &shared.layouts, wanted, &shared.abilities, tactics, context);
            Ok(plan.map(|plan| Prepared::new(plan, &shared.pool.gpu)))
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
            let token = Rc::downgrade(&self.token);
            let (prepared, shared) = self.planned(inputs, &wanted, context)?;
            let outputs = prepared.run(shared, inputs, wants, context).await?;
            if !prepared.has_run.replace(true) {
                tune(&shared.pool.gpu, &prepared.plan, token);
            }
            Ok(outputs)
        })
    }
}
