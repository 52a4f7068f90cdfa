//! A graph that is ready to run: its segments and host nodes in order, passing values through numbered slots.

use crate::control::{Branches, Repetition};
use crate::device::{Offload, Refusal};
use crate::partition::{Piece, partition};
use crate::placement::Placer;
use weft_cpu::{Segment, Weights, Workspace};
use weft_graph::hash::HashMap;
use weft_graph::{Context, DType, Datum, Graph, Prim, Result, Tensor, Value, Want, reference};

/// What the programs of one model share while they load.
pub struct Loader<'a> {
    pub placer: &'a mut Placer,
    pub weights: Weights,
    pub refusals: &'a mut Vec<Refusal>,
}

/// What they share while they run.
#[derive(Default)]
pub struct Shared {
    pub workspace: Workspace,
    /// A run that a backend declines ends in an error, and leaves the particulars here.
    pub refusals: Vec<Refusal>,
}

/// What the readers of a value ask for. The greatest prevails.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Nothing,
    Anywhere,
    Host,
}

impl Need {
    fn of(want: &Want) -> Need {
        match want {
            Want::Nothing => Need::Nothing,
            Want::Host => Need::Host,
            Want::Device | Want::Into(_) => Need::Anywhere,
        }
    }

    fn want(&self) -> Want {
        match self {
            Need::Nothing => Want::Nothing,
            Need::Anywhere => Want::Device,
            Need::Host => Want::Host,
        }
    }
}

enum Work {
    Segment(Box<Segment>),
    Offload(Box<Offload>),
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
    wants: Vec<Want>,
    reads: Vec<Read>,
}

#[derive(Clone, Copy)]
struct Read {
    need: Need,
    /// The last reader takes the tensor, which frees it early and lets a sequence grow in place.
    is_last: bool,
}

pub struct Program {
    stages: Vec<Stage>,
    /// What the slots hold before a run: the constants.
    slots: Vec<Option<Datum>>,
    inputs: Vec<usize>,
    outputs: Vec<usize>,
    scheduled_for: Option<Vec<Need>>,
    /// What the scheduled outputs need of each input.
    needs: Vec<Need>,
    /// Stands in for a tensor that nothing will look at.
    absent: Datum,
}

impl Program {
    pub fn new(mut graph: Graph, loader: &mut Loader, context: Context) -> Result<Program> {
        let parts = partition(&mut graph, loader.placer, context.origins);
        let mut slots = Vec::new();
        let mut numbers: HashMap<Value, usize> = HashMap::default();
        let mut slots_of = |values: &[Value]| -> Vec<usize> {
            let mut new_slot = |value: Value| {
                slots.push(graph.constant(value).cloned().map(Datum::Host));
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
            let origin = if let Piece::Node(node) = &part.piece { node.origin } else { 0 };
            let work = Work::new(part.piece, loader, context)?;
            stages.push(Stage { work, origin, inputs, outputs, wanted: vec![], wants: vec![], reads: vec![] });
        }
        let absent = Datum::Host(Tensor::zeros(DType::U8, &[0])?);
        Ok(Program { stages, slots, inputs, outputs, scheduled_for: None, needs: Vec::new(), absent })
    }

    /// Adds the device segments of this program and of its bodies to `found`.
    pub fn offloads<'a>(&'a mut self, found: &mut Vec<&'a mut Offload>) {
        for stage in &mut self.stages {
            match &mut stage.work {
                Work::Offload(offload) => found.push(offload),
                Work::If(branches) => branches.programs.iter_mut().for_each(|program| program.offloads(found)),
                Work::Loop(repetition) => repetition.body.offloads(found),
                Work::Segment(_) | Work::Reference(_) => {}
            }
        }
    }

    /// Works out what the wanted outputs need, and says what that asks of each input.
    pub fn schedule(&mut self, wants: &[Want]) -> &[Need] {
        let asked = || wants.iter().map(Need::of);
        if self.scheduled_for.as_ref().is_some_and(|needs| needs.iter().copied().eq(asked())) {
            return &self.needs;
        }
        let mut needs = vec![Need::Nothing; self.slots.len()];
        self.outputs.iter().zip(asked()).for_each(|(&slot, need)| needs[slot] = needs[slot].max(need));
        for stage in self.stages.iter_mut().rev() {
            stage.wants = stage.outputs.iter().map(|&slot| needs[slot].want()).collect();
            stage.wanted = stage.wants.iter().map(Want::is_wanted).collect();
            stage.reads = stage.input_needs().into_iter().map(|need| Read { need, is_last: false }).collect();
            for (read, &slot) in stage.reads.iter_mut().zip(&stage.inputs).rev() {
                read.is_last = needs[slot] == Need::Nothing;
                needs[slot] = needs[slot].max(read.need);
            }
        }
        self.scheduled_for = Some(asked().collect());
        self.needs = self.inputs.iter().map(|&slot| needs[slot]).collect();
        &self.needs
    }

    /// Gives every output, where it happens to lie; those that are not wanted may be empty stand-ins.
    pub async fn run(
        &mut self,
        inputs: Vec<Datum>,
        wants: &[Want],
        shared: &mut Shared,
        context: Context<'_>,
    ) -> Result<Vec<Datum>> {
        self.schedule(wants);
        let mut slots = self.slots.clone();
        self.inputs.iter().zip(inputs).for_each(|(&slot, datum)| slots[slot] = Some(datum));
        let or_absent = |datum: Option<Datum>| datum.unwrap_or_else(|| self.absent.clone());
        let last = self.stages.iter().rposition(Stage::runs);
        for (index, stage) in self.stages.iter_mut().enumerate().filter(|(_, stage)| stage.runs()) {
            let mut inputs = Vec::with_capacity(stage.inputs.len());
            for (&slot, read) in stage.inputs.iter().zip(&stage.reads) {
                if let Some(Datum::Device(tensor)) = &slots[slot] {
                    let is_foreign = matches!(&stage.work, Work::Offload(offload) if !offload.backend.holds(&**tensor));
                    if read.need == Need::Host || read.need == Need::Anywhere && is_foreign {
                        let downloaded = tensor.download().await?;
                        slots[slot] = Some(Datum::Host(downloaded));
                    }
                }
                inputs.push(or_absent(match read {
                    Read { need: Need::Nothing, .. } => None,
                    Read { is_last: true, .. } => slots[slot].take(),
                    _ => slots[slot].clone(),
                }));
            }
            // Only the last stage writes into the caller's tensors, which may also be feeds.
            let targets = if Some(index) == last { wants } else { &[] };
            let outputs = stage.run(inputs, &self.outputs, targets, shared, context).await?;
            for ((&slot, datum), &wanted) in stage.outputs.iter().zip(outputs).zip(&stage.wanted) {
                slots[slot] = datum.filter(|_| wanted);
            }
        }
        Ok(self.outputs.iter().map(|&slot| or_absent(slots[slot].clone())).collect())
    }
}

impl Work {
    fn new(piece: Piece, loader: &mut Loader, context: Context) -> Result<Work> {
        Ok(match piece {
            Piece::Segment { graph, lane } => match loader.placer.devices.get(lane) {
                Some(device) => {
                    let backend = device.backend.clone();
                    Work::Offload(Box::new(Offload::new(graph, lane, backend, loader.refusals, context)?))
                }
                None => Work::Segment(Box::new(Segment::new(graph, &mut loader.weights, context)?)),
            },
            Piece::Node(node) => match node.prim {
                Prim::If { then, otherwise } => Work::If(Box::new(Branches::new(then, otherwise, loader, context)?)),
                Prim::Loop { body, carried } => Work::Loop(Box::new(Repetition::new(body, carried, loader, context)?)),
                prim => Work::Reference(prim),
            },
        })
    }
}

impl Stage {
    fn runs(&self) -> bool {
        self.wanted.contains(&true)
    }

    fn input_needs(&mut self) -> Vec<Need> {
        let count = self.inputs.len();
        if !self.runs() {
            return vec![Need::Nothing; count];
        }
        match &mut self.work {
            Work::Segment(segment) => segment.schedule(&self.wants).iter().map(Need::of).collect(),
            Work::Offload(offload) => offload.needs(&self.wanted),
            Work::Reference(_) => vec![Need::Host; count],
            Work::If(branches) => branches.schedule(&self.wants),
            Work::Loop(repetition) => repetition.schedule(),
        }
    }

    /// The stage's wants, with those of the program's `targets` that it can write.
    fn aimed(&self, outputs: &[usize], targets: &[Want]) -> Vec<Want> {
        let mut wants = self.wants.clone();
        for (slot, target) in outputs.iter().zip(targets) {
            let Want::Into(tensor) = target else { continue };
            let can_write = !matches!(&self.work, Work::Offload(offload) if !offload.backend.holds(&**tensor));
            if let Some(position) = self.outputs.iter().position(|output| output == slot && can_write) {
                wants[position] = target.clone();
            }
        }
        wants
    }

    async fn run(
        &mut self,
        inputs: Vec<Datum>,
        outputs: &[usize],
        targets: &[Want],
        shared: &mut Shared,
        context: Context<'_>,
    ) -> Result<Vec<Option<Datum>>> {
        let is_aimed = targets.iter().any(|target| matches!(target, Want::Into(_)));
        let aimed = is_aimed.then(|| self.aimed(outputs, targets));
        let wants = aimed.as_ref().unwrap_or(&self.wants);
        let all = |outputs: Vec<Datum>| outputs.into_iter().map(Some).collect();
        let tensors = match &mut self.work {
            Work::Offload(offload) => {
                return Box::pin(offload.run(&inputs, wants, &mut shared.refusals, context)).await;
            }
            Work::If(branches) => {
                return Box::pin(branches.run(inputs, wants, self.origin, shared, context)).await.map(all);
            }
            Work::Loop(repetition) => {
                return Box::pin(repetition.run(inputs, self.origin, shared, context)).await.map(all);
            }
            Work::Segment(segment) => {
                return segment.run(inputs, &self.wanted, &shared.workspace, context).await.map(all);
            }
            Work::Reference(prim) => {
                let (inputs, start) = (on_host(inputs).await?, context.monitor.clock());
                let outputs = reference::evaluate(prim, inputs).map_err(|error| context.blame(self.origin, error))?;
                context.record(start, self.origin, "host", 0.0);
                outputs
            }
        };
        Ok(tensors.into_iter().map(|tensor| Some(Datum::Host(tensor))).collect())
    }
}

pub async fn on_host(data: Vec<Datum>) -> Result<Vec<Tensor>> {
    let mut tensors = Vec::with_capacity(data.len());
    for datum in data {
        tensors.push(datum.into_host().await?);
    }
    Ok(tensors)
}
