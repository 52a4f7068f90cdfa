//! A segment's dispatches for one set of shapes, with their uniforms, and a place for each buffer. A plan holds nothing
//! of the device's.

use crate::cache::Growth;
use crate::fuse::fuse;
use crate::job::{Buffer, Home};
use crate::lower::{History, Lowered, lower};
use crate::submits::{Budget, Load};
use crate::support::Abilities;
use crate::task::Shader;
use crate::tiling::Product;
use crate::tuning::{Choices, Subject, Tuning};
use crate::weights::Weight;
use std::ops::Range;
use std::rc::Rc;
use weft_graph::{Context, DType, Graph, Operand, Plans, Result, Specialized, Tensor};

/// A binding's offset is a multiple of 256 bytes.
const UNIFORM_WORDS: usize = 64;

pub struct Dispatch {
    pub shader: Rc<Shader>,
    /// Its share of the plan's uniforms, in words.
    pub uniforms: Range<usize>,
    pub groups: u32,
    pub origin: usize,
    pub flops: f64,
}

impl Dispatch {
    /// Whether it is all of its job.
    pub fn is_whole(&self) -> bool {
        u64::from(self.groups) == self.shader.load.groups
    }
}

pub struct Tunable {
    pub subject: Subject,
    pub product: Product,
}

/// What a plan depends on beside its graph and its device.
pub struct Tactics<'a> {
    pub tuning: Tuning,
    pub choices: &'a Choices,
    /// Whether an earlier device of the session's crashed.
    pub is_cautious: bool,
    /// The caches that are to grow in place.
    pub growths: &'a [Growth],
}

pub enum Outcome {
    /// Planning computed it, or it is empty.
    Known(Tensor),
    Computed {
        buffer: usize,
        dtype: DType,
        shape: Vec<usize>,
    },
}

pub struct Plan {
    pub dispatches: Vec<Dispatch>,
    /// The dispatches of each submit. A run may wait for the GPU between bursts of them.
    pub bursts: Vec<Vec<Range<usize>>>,
    pub uniforms: Vec<u32>,
    pub buffers: Vec<Buffer>,
    /// The size class of each scratch buffer, by its number.
    pub scratch: Vec<u32>,
    /// None for an output that is not wanted.
    pub outputs: Vec<Option<Outcome>>,
    /// The origins that must move, and why. A plan with any cannot run, but its shaders may show more of them.
    pub refusals: Vec<(usize, String)>,
}

/// A segment's recent plans, each as the `Made` that its device makes of it.
pub struct Planner<Made> {
    pub graph: Graph,
    abilities: Abilities,
    weights: Vec<Option<Weight>>,
    plans: Plans<Made>,
    history: History,
    /// What the plans follow: a revision of the adapter's choices, and the caches that grow.
    basis: (usize, Vec<Growth>),
}

impl<Made> Planner<Made> {
    pub fn new(graph: Graph, weights: Vec<Option<Weight>>, abilities: Abilities) -> Planner<Made> {
        let plans = Plans::new(&graph);
        Planner { graph, abilities, weights, plans, history: History::default(), basis: Default::default() }
    }

    pub fn get(
        &mut self,
        inputs: &[impl Operand],
        wanted: &[bool],
        tactics: Tactics,
        context: Context,
        make: &dyn Fn(Plan) -> Made,
    ) -> Result<&Made> {
        let Planner { graph, abilities, weights, plans, history, basis } = self;
        let revision = if tactics.tuning == Tuning::On { tactics.choices.revision.get() } else { 0 };
        if basis.0 != revision || basis.1 != tactics.growths {
            (*plans, *history, *basis) = (Plans::new(graph), History::default(), (revision, tactics.growths.into()));
        }
        plans.get(graph, inputs, wanted, context, |specialized: Specialized| {
            let lowered = lower(graph, &specialized, weights, (wanted, tactics.growths), abilities, history, context)?;
            Ok(make(Plan::new(lowered, abilities, &tactics)))
        })
    }
}

impl Plan {
    fn new(lowered: Lowered, abilities: &Abilities, tactics: &Tactics) -> Plan {
        let Lowered { tasks, mut buffers, outputs, mut refusals } = lowered;
        let tasks = fuse(tasks, &buffers, abilities, refusals.is_empty());
        let shaders: Vec<&Rc<Shader>> = tasks.iter().map(|task| task.shader(&buffers, abilities, tactics)).collect();
        let budget = Budget::new(&shaders.iter().map(|shader| shader.load).collect::<Vec<Load>>(), tactics.is_cautious);
        let (mut dispatches, mut uniforms, mut work) = (Vec::with_capacity(tasks.len()), Vec::new(), Vec::new());
        for (task, shader) in tasks.iter().zip(shaders) {
            let (origin, load) = (task.job.origin, shader.load);
            if shader.recipe.bindings() > abilities.bindings {
                refusals
                    .push((origin, format!("its tensors need more than the device's {} bindings", abilities.bindings)));
            } else if budget.refuses(load, tasks.len()) {
                refusals.push((origin, "a run lost the device, and this work cannot be sent in shorter parts".into()));
            }
            if refusals.iter().any(|(refused, _)| *refused == origin) {
                continue;
            }
            for (groups, amount) in budget.cut(load) {
                let start = uniforms.len();
                uniforms.extend([groups.start, groups.end]);
                uniforms.extend_from_slice(&shader.words[2..]);
                uniforms.resize(uniforms.len().next_multiple_of(UNIFORM_WORDS), 0);
                work.push(amount);
                let (shader, groups) = (shader.clone(), groups.len() as u32);
                let flops = load.flops * f64::from(groups) / load.groups as f64;
                dispatches.push(Dispatch { shader, uniforms: start..uniforms.len(), groups, origin, flops });
            }
        }
        let scratch = share_scratch(&dispatches, &mut buffers, abilities);
        Plan { dispatches, bursts: budget.bursts(work.into_iter()), uniforms, buffers, scratch, outputs, refusals }
    }
}

impl Abilities {
    /// The size of the working buffer that holds `bytes`. With few classes, a growing tensor seldom needs another.
    pub fn size_class(&self, bytes: u32) -> u32 {
        let power = u64::from(bytes).max(4096).next_power_of_two();
        let step = if power > 1 << 22 { power / 8 } else { power };
        (u64::from(bytes).max(1).next_multiple_of(step).min(self.largest_buffer.into()) as u32).max(bytes)
    }
}

/// Gives equal numbers to scratch buffers that are never in use at once, and says how large each number's must be.
fn share_scratch(dispatches: &[Dispatch], buffers: &mut [Buffer], abilities: &Abilities) -> Vec<u32> {
    let mut last_use = vec![None; buffers.len()];
    for (index, dispatch) in dispatches.iter().enumerate() {
        dispatch.shader.buffers.iter().for_each(|&buffer| last_use[buffer] = Some(index));
    }
    // For each number, its size and the last dispatch that uses it so far.
    let mut slots: Vec<(u32, usize)> = Vec::new();
    for (index, dispatch) in dispatches.iter().enumerate() {
        for &buffer in &dispatch.shader.buffers {
            let Buffer { home: Home::Scratch(number), bytes, .. } = &mut buffers[buffer] else { continue };
            let Some(until) = last_use[buffer].take() else { continue };
            let class = abilities.size_class(*bytes);
            // The nearest in size, but not one that a small tensor would keep from a far larger one.
            let is_free = |&slot: &usize| slots[slot].1 < index && slots[slot].0 / 8 <= class;
            let misfit = |&slot: &usize| (slots[slot].0 < class, slots[slot].0.abs_diff(class));
            *number = (0..slots.len()).filter(is_free).min_by_key(misfit).unwrap_or(slots.len());
            slots.resize(slots.len().max(*number + 1), (0, 0));
            slots[*number] = (slots[*number].0.max(class), until);
        }
    }
    slots.into_iter().map(|(size, _)| size).collect()
}
