//! A complete job, with what planning has made of it. Plans for different shapes share the tasks that they agree on, so
//! that each is fused and turned into a shader once.

use crate::job::{Buffer, Job};
use crate::plan::{Tactics, Tunable};
use crate::shader::Recipe;
use crate::submits::Load;
use crate::support::Abilities;
use crate::tuning::Tuning;
use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

pub struct Task {
    pub job: Job,
    /// The buffers that it reads, each once.
    pub sources: Vec<usize>,
    /// For each source, the task that wrote it when fusion last looked, and what came of that.
    pub fusions: RefCell<Vec<Option<Fusion>>>,
    shader: OnceCell<Rc<Shader>>,
}

pub struct Fusion {
    pub leader: Rc<Task>,
    pub joined: Option<Rc<Task>>,
}

pub struct Shader {
    pub recipe: Recipe,
    /// The buffers that follow the uniforms in its bind group, each in as many pieces as it needs.
    pub buffers: Vec<usize>,
    /// Set if tuning is on and this is a product, until the tuner takes it.
    pub tunable: Cell<Option<Box<Tunable>>>,
    pub(crate) words: Vec<u32>,
    pub(crate) load: Load,
}

impl Task {
    pub fn new(job: Job) -> Rc<Task> {
        let mut sources = Vec::new();
        job.sources().for_each(|source| sources.extend(Some(source).filter(|source| !sources.contains(source))));
        let fusions = RefCell::new(sources.iter().map(|_| None).collect());
        Rc::new(Task { job, sources, fusions, shader: OnceCell::new() })
    }

    /// A product gets its tile here, and the workgroups that go with that.
    pub fn shader(&self, buffers: &[Buffer], abilities: &Abilities, tactics: &Tactics) -> &Rc<Shader> {
        self.shader.get_or_init(|| {
            let (mut recipe, words, buffers) = Recipe::of(&self.job, buffers, abilities);
            let (mut load, mut tunable) = (Load { groups: self.job.groups, flops: self.job.flops }, None);
            if let Some(product) = self.job.product {
                let tile = match tactics.tuning {
                    Tuning::Off => None,
                    Tuning::On => {
                        let subject = (recipe.clone(), product.class());
                        tactics.choices.get(&tunable.insert(Box::new(Tunable { subject, product })).subject)
                    }
                    Tuning::Forced(number) => product.tiles(abilities).into_iter().cycle().nth(number),
                };
                let tile = tile.unwrap_or_else(|| product.default_tile(abilities));
                (recipe, load.groups) = (recipe.tiled(product.constants(tile)), product.groups(tile));
            }
            Rc::new(Shader { recipe, buffers, tunable: Cell::new(tunable), words, load })
        })
    }
}
