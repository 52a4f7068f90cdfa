//! A graph that is ready to run: its segments and host nodes in order, passing tensors through numbered slots.

use crate::control::{Branches, Repetition};
use crate::partition::{Piece, partition};
use std::collections::HashMap;
use weft_cpu::{Segment, Weights, Workspace};
use weft_graph::{Context, DType, Graph, Prim, Result, Tensor, Value, reference};

enum Work {
    Segment(Box<Segment>),
    Reference(Prim),
    If(Box<Branches>),
    Loop(Box<Repetition>),
}

struct Stage {
    work: Work,
    origin: usize,
    inputs: Vec<usize>,
    outputs: Vec<usize>,
    /// For the outputs that the program was last asked for: which of this stage's are needed, and how it gets its inputs.
    wanted: Vec<bool>,
    reads: Vec<Read>,
}

#[derive(Clone, Copy, PartialEq)]
enum Read {
    Unneeded,
    Share,
    /// The last reader takes the tensor, which frees it early and lets a sequence grow in place.
    Take,
}

pub struct Program {
    stages: Vec<Stage>,
    /// What the slots hold before a run: the constants.
    slots: Vec<Option<Tensor>>,
    inputs: Vec<usize>,
    outputs: Vec<usize>,
    scheduled_for: Option<Vec<bool>>,
    /// For each input, whether the scheduled outputs depend on it.
    needed_inputs: Vec<bool>,
    /// Stands in for a tensor that nothing will look at.
    absent: Tensor,
}

impl Program {
    pub fn new(mut graph: Graph, weights: &mut Weights, context: Context) -> Result<Program> {
        let parts = partition(&mut graph);
        let mut slots = Vec::new();
        let mut numbers: HashMap<Value, usize> = HashMap::new();
        let mut slots_of = |values: &[Value]| -> Vec<usize> {
            let mut new_slot = |value: Value| {
                slots.push(graph.constant(value).cloned());
                slots.len() - 1
            };
            values.iter().map(|&value| *numbers.entry(value).or_insert_with(|| new_slot(value))).collect()
        };
        let (inputs, outputs) = (slots_of(&graph.inputs), slots_of(&graph.outputs));
        let wiring: Vec<_> = parts.iter().map(|part| (slots_of(&part.inputs), slots_of(&part.outputs))).collect();
        // From here the segments hold the only references to their weights, and free each as they pack it.
        drop(graph);

        let mut stages = Vec::new();
        for (part, (inputs, outputs)) in parts.into_iter().zip(wiring) {
            let (work, origin) = match part.piece {
                Piece::Segment(graph) => (Work::Segment(Box::new(Segment::new(graph, weights, context)?)), 0),
                Piece::Node(node) => match node.prim {
                    Prim::If { then, otherwise } => {
                        (Work::If(Box::new(Branches::new(then, otherwise, weights, context)?)), node.origin)
                    }
                    Prim::Loop { body, carried } => {
                        (Work::Loop(Box::new(Repetition::new(body, carried, weights, context)?)), node.origin)
                    }
                    prim => (Work::Reference(prim), node.origin),
                },
            };
            stages.push(Stage { work, origin, inputs, outputs, wanted: Vec::new(), reads: Vec::new() });
        }
        let absent = Tensor::zeros(DType::U8, &[0])?;
        Ok(Program { stages, slots, inputs, outputs, scheduled_for: None, needed_inputs: Vec::new(), absent })
    }

    /// Works out what the `wanted` outputs need, and says which inputs that is.
    pub fn schedule(&mut self, wanted: &[bool]) -> &[bool] {
        if self.scheduled_for.as_deref() == Some(wanted) {
            return &self.needed_inputs;
        }
        let mut needed = vec![false; self.slots.len()];
        self.outputs.iter().zip(wanted).for_each(|(&slot, &wanted)| needed[slot] |= wanted);
        for stage in self.stages.iter_mut().rev() {
            stage.wanted = stage.outputs.iter().map(|&slot| needed[slot]).collect();
            let runs = stage.wanted.contains(&true);
            let used = match &mut stage.work {
                Work::Segment(segment) if runs => segment.needed_inputs(&stage.wanted),
                Work::If(branches) if runs => branches.schedule(&stage.wanted),
                _ => vec![runs; stage.inputs.len()],
            };
            stage.reads = vec![Read::Unneeded; used.len()];
            for (index, &slot) in stage.inputs.iter().enumerate().rev().filter(|(index, _)| used[*index]) {
                stage.reads[index] = if needed[slot] { Read::Share } else { Read::Take };
                needed[slot] = true;
            }
        }
        self.scheduled_for = Some(wanted.to_vec());
        self.needed_inputs = self.inputs.iter().map(|&slot| needed[slot]).collect();
        &self.needed_inputs
    }

    /// Gives every output; those that are not `wanted` may be empty stand-ins.
    pub async fn run(
        &mut self,
        inputs: Vec<Tensor>,
        wanted: &[bool],
        workspace: &mut Workspace,
        context: Context<'_>,
    ) -> Result<Vec<Tensor>> {
        self.schedule(wanted);
        let mut slots = self.slots.clone();
        self.inputs.iter().zip(inputs).for_each(|(&slot, tensor)| slots[slot] = Some(tensor));
        let or_absent = |tensor: Option<Tensor>| tensor.unwrap_or_else(|| self.absent.clone());
        for stage in self.stages.iter_mut().filter(|stage| stage.wanted.contains(&true)) {
            let read = |(&slot, read): (&usize, &Read)| match read {
                Read::Unneeded => None,
                Read::Share => slots[slot].clone(),
                Read::Take => slots[slot].take(),
            };
            let inputs: Vec<Tensor> = stage.inputs.iter().zip(&stage.reads).map(read).map(or_absent).collect();
            let outputs = match &mut stage.work {
                Work::Segment(segment) => segment.run(&inputs, &stage.wanted, workspace, context).await?,
                Work::If(branches) => {
                    Box::pin(branches.run(inputs, &stage.wanted, stage.origin, workspace, context)).await?
                }
                Work::Loop(repetition) => Box::pin(repetition.run(inputs, stage.origin, workspace, context)).await?,
                Work::Reference(prim) => {
                    let start = context.monitor.clock();
                    let outputs =
                        reference::evaluate(prim, inputs).map_err(|error| context.blame(stage.origin, error))?;
                    context.record(start, stage.origin, "host", 0.0);
                    outputs
                }
            };
            for ((&slot, tensor), &wanted) in stage.outputs.iter().zip(outputs).zip(&stage.wanted) {
                slots[slot] = wanted.then_some(tensor);
            }
        }
        Ok(self.outputs.iter().map(|&slot| or_absent(slots[slot].clone())).collect())
    }
}
