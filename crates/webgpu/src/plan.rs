//! A segment's dispatches for one set of shapes, with their uniforms, and a place for each buffer.

use crate::fuse::fuse;
use crate::job::{Buffer, Home, Job, bindings};
use crate::lower::{Lowered, lower};
use crate::shader::Recipe;
use crate::submits::Budget;
use crate::support::Abilities;
use crate::tiling::Product;
use crate::tuning::{Choices, Subject, Tuning};
use crate::weights::Weight;
use std::collections::HashMap;
use std::ops::Range;
use weft_graph::{Attempt, Context, DType, Fault, Graph, Specialized, Tensor};

/// A binding's offset is a multiple of 256 bytes.
const UNIFORM_WORDS: usize = 64;

pub struct Dispatch {
    pub recipe: Recipe,
    /// Its share of the plan's uniforms, in words.
    pub uniforms: Range<usize>,
    /// The buffers that follow the uniforms in its bind group, each in as many pieces as it needs.
    pub buffers: Vec<usize>,
    pub groups: u32,
    pub origin: usize,
    pub flops: f64,
    /// Set if tuning is on, and this is the whole of a product.
    pub tunable: Option<Tunable>,
}

#[derive(Clone)]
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
}

impl Tactics<'_> {
    /// Gives a product its tile, and its job the workgroups that go with that.
    fn tile(&self, job: &mut Job, recipe: Recipe, abilities: &Abilities) -> (Recipe, Option<Tunable>) {
        let Some(product) = job.product else { return (recipe, None) };
        let subject = (recipe, product.class());
        let tile = match self.tuning {
            Tuning::Off => None,
            Tuning::On => self.choices.get(&subject),
            Tuning::Forced(number) => product.tiles(abilities).into_iter().cycle().nth(number),
        };
        let tile = tile.unwrap_or_else(|| product.default_tile(abilities));
        job.groups = product.groups(tile);
        (subject.0.tiled(product.constants(tile)), (self.tuning == Tuning::On).then_some(Tunable { subject, product }))
    }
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
    /// None for an output that is not wanted.
    pub outputs: Vec<Option<Outcome>>,
}

impl Plan {
    pub fn new(
        graph: &Graph,
        specialized: &Specialized,
        weights: &[Option<Weight>],
        wanted: &[bool],
        abilities: &Abilities,
        tactics: Tactics,
        context: Context,
    ) -> Attempt<Plan> {
        let Lowered { jobs, mut buffers, outputs } = lower(graph, specialized, weights, wanted, abilities, context)?;
        let mut jobs = fuse(jobs, &buffers, abilities);
        let is_beyond = |job: &&Job| bindings(&mut job.steps(), &buffers, abilities.piece) > abilities.bindings;
        let origins: Vec<usize> = jobs.iter().filter(is_beyond).map(|job| job.origin).collect();
        if !origins.is_empty() {
            let reason = format!("its tensors need more than the device's {} bindings", abilities.bindings);
            return Err(Fault::Declined { origins, reason });
        }
        let mut shaders = Vec::with_capacity(jobs.len());
        for job in &mut jobs {
            let (recipe, words, bound) = Recipe::of(job, &buffers, abilities);
            shaders.push((tactics.tile(job, recipe, abilities), words, bound));
        }
        let budget = Budget::new(&jobs, tactics.is_cautious);
        let origins: Vec<usize> =
            jobs.iter().filter(|job| budget.refuses(job, jobs.len())).map(|job| job.origin).collect();
        if !origins.is_empty() {
            let reason = "a run lost the device, and this work cannot be sent in shorter parts".into();
            return Err(Fault::Declined { origins, reason });
        }
        let (mut dispatches, mut uniforms, mut work) = (Vec::with_capacity(jobs.len()), Vec::new(), Vec::new());
        for (job, mut shader) in jobs.iter().zip(shaders.into_iter().map(Some)) {
            for (groups, amount) in budget.cut(job) {
                let is_last = u64::from(groups.end) == job.groups;
                let Some(((recipe, tunable), words, bound)) = (if is_last { shader.take() } else { shader.clone() })
                else {
                    continue;
                };
                let start = uniforms.len();
                uniforms.extend([groups.start, groups.end].iter().chain(&words[2..]));
                uniforms.resize(uniforms.len().next_multiple_of(UNIFORM_WORDS), 0);
                work.push(amount);
                dispatches.push(Dispatch {
                    recipe,
                    uniforms: start..uniforms.len(),
                    buffers: bound,
                    groups: groups.len() as u32,
                    origin: job.origin,
                    flops: job.flops * groups.len() as f64 / job.groups as f64,
                    tunable: tunable.filter(|_| is_last && groups.start == 0),
                });
            }
        }
        share_scratch(&dispatches, &mut buffers, abilities);
        Ok(Plan { dispatches, bursts: budget.bursts(work.into_iter()), uniforms, buffers, outputs })
    }
}

impl Abilities {
    /// The size of the pooled buffer that holds `bytes`. Few classes let plans for other shapes share buffers.
    pub fn size_class(&self, bytes: u32) -> u32 {
        let power = u64::from(bytes).max(256).next_power_of_two();
        let step = if power > 1 << 22 { power / 8 } else { power };
        u64::from(bytes).max(1).next_multiple_of(step).min(self.largest_buffer.into()) as u32
    }
}

/// Gives equal numbers to scratch buffers of one class that are never in use at once.
fn share_scratch(dispatches: &[Dispatch], buffers: &mut [Buffer], abilities: &Abilities) {
    let mut last_use = vec![0; buffers.len()];
    for (index, dispatch) in dispatches.iter().enumerate() {
        dispatch.buffers.iter().for_each(|&buffer| last_use[buffer] = index);
    }
    // For each class, the last dispatch that uses each of its buffers so far.
    let mut classes: HashMap<u32, Vec<usize>> = HashMap::new();
    let mut is_placed = vec![false; buffers.len()];
    for (index, dispatch) in dispatches.iter().enumerate() {
        for &buffer in &dispatch.buffers {
            let Buffer { home: Home::Scratch(number), bytes, .. } = &mut buffers[buffer] else { continue };
            if std::mem::replace(&mut is_placed[buffer], true) {
                continue;
            }
            let busy = classes.entry(abilities.size_class(*bytes)).or_default();
            *number = busy.iter().position(|&until| until < index).unwrap_or(busy.len());
            busy.resize(busy.len().max(*number + 1), 0);
            busy[*number] = last_use[buffer];
        }
    }
}
