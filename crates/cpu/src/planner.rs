//! Collects a plan's steps, then gives their buffers places.

use crate::arena::Arena;
use crate::plan::{Access, Append, Io, Kernel, Location, Plan, Step, WORK_PER_BYTE};
use crate::split::{Grain, PartKernel, Split};
use std::rc::Rc;
use weft_graph::{DType, Datum, Operand, Result, Tensor, checked_count};
use weft_kernels::copy::Copy;
use weft_kernels::view::{Place, View};

/// What a step needs beside its kernel.
pub struct Task<'a> {
    pub name: &'static str,
    pub reads: &'a [Place],
    pub dtype: DType,
    /// The result, which is dense.
    pub shape: &'a [usize],
    /// In 32-bit words.
    pub scratch: usize,
    pub flops: f64,
}

impl<'a> Task<'a> {
    pub fn new(name: &'static str, reads: &'a [Place], dtype: DType, shape: &'a [usize]) -> Task<'a> {
        Task { name, reads, dtype, shape, scratch: 0, flops: 0.0 }
    }
}

struct Draft {
    reads: Vec<Place>,
    dtype: DType,
    count: usize,
    scratch_bytes: usize,
    kernel: Kernel,
    name: &'static str,
    origin: usize,
    flops: f64,
    /// With the view that the cache is.
    append: Option<(View, Rc<Append>)>,
}

#[derive(Default)]
pub struct Planner {
    drafts: Vec<Rc<Draft>>,
    constants: Vec<Rc<Tensor>>,
    /// The origin of the steps that are added next.
    pub origin: usize,
}

/// How many steps and constants a planner has.
#[derive(Clone, Copy, PartialEq)]
pub struct Mark(usize, usize);

impl Planner {
    pub fn mark(&self) -> Mark {
        Mark(self.drafts.len(), self.constants.len())
    }

    /// Adds what `earlier` has from this planner's own mark up to `end`.
    pub fn repeat(&mut self, earlier: &Planner, end: Mark) {
        self.drafts.extend_from_slice(&earlier.drafts[self.drafts.len()..end.0]);
        self.constants.extend_from_slice(&earlier.constants[self.constants.len()..end.1]);
    }

    pub fn constant(&mut self, tensor: &Tensor) -> View {
        self.constants.push(Rc::new(tensor.clone()));
        View::dense(Place::Constant(self.constants.len() - 1), tensor.dtype(), tensor.shape())
    }

    /// Adds a step, and gives a view of its result.
    pub fn step(&mut self, task: Task, kernel: impl Fn(Io) -> Result<()> + 'static) -> Result<View> {
        self.boxed_step(task, Rc::new(kernel))
    }

    /// Adds a step that threads may share. Each gets `task.scratch` of its own.
    pub fn shared_step(&mut self, task: Task, grain: Grain, kernel: Box<PartKernel>) -> Result<View> {
        let count = checked_count(task.shape, task.dtype.width())?;
        let split = Split::new(count, grain, task.flops + (count * task.dtype.width()) as f64 * WORK_PER_BYTE);
        // Whole cache lines, so that no two threads write to one.
        let scratch = checked_count(&[split.threads, task.scratch.div_ceil(16), 16], 4)?;
        self.step(Task { scratch, ..task }, move |io| {
            split.run(io, &kernel);
            Ok(())
        })
    }

    fn boxed_step(&mut self, task: Task, kernel: Kernel) -> Result<View> {
        let Task { name, reads, dtype, shape, scratch, flops } = task;
        let count = checked_count(shape, dtype.width())?;
        let scratch_bytes = checked_count(&[scratch], 4)? * 4;
        let origin = self.origin;
        self.drafts.push(Rc::new(Draft {
            reads: reads.to_vec(),
            dtype,
            count,
            scratch_bytes,
            kernel,
            name,
            origin,
            flops,
            append: None,
        }));
        Ok(View::dense(Place::Step(self.drafts.len() - 1), dtype, shape))
    }

    /// Makes the latest step, whose result is `view`, an append.
    pub fn appends(&mut self, view: &View, append: Append) {
        let draft = self.drafts.last_mut().and_then(Rc::get_mut).expect("a step was just added");
        draft.append = Some((view.clone(), Rc::new(append)));
    }

    /// A dense copy of `view`.
    pub fn copy(&mut self, view: &View) -> Result<View> {
        let copy = Copy::between(view, &View::dense(view.place, view.dtype, &view.shape));
        self.step(Task::new("copy", &[view.place], view.dtype, &view.shape), move |io| {
            copy.run(io.reads[0], io.output);
            Ok(())
        })
    }

    /// `view`, copied unless its axes from `first` on are already dense.
    pub fn dense_from(&mut self, view: &View, first: usize) -> Result<View> {
        if view.is_dense_from(first) { Ok(view.clone()) } else { self.copy(view) }
    }

    pub fn dense(&mut self, view: &View) -> Result<View> {
        self.dense_from(view, 0)
    }

    pub fn reshape(&mut self, view: &View, shape: &[usize]) -> Result<View> {
        match view.reshaped(shape) {
            Some(reshaped) => Ok(reshaped),
            None => Ok(View::dense(self.copy(view)?.place, view.dtype, shape)),
        }
    }

    /// Whether `view` is exactly the contents of its buffer, so that the buffer can be given away.
    fn is_whole(&self, view: &View, inputs: &[Datum]) -> bool {
        let (dtype, count) = match view.place {
            Place::Input(index) => (inputs[index].dtype(), inputs[index].shape().iter().product()),
            Place::Constant(index) => (self.constants[index].dtype(), self.constants[index].count()),
            Place::Step(index) => match &*self.drafts[index] {
                Draft { append: Some((cache, _)), .. } => return view == cache,
                draft => (draft.dtype, draft.count),
            },
        };
        view.is_dense() && view.offset == 0 && view.dtype == dtype && view.count() == count
    }

    pub fn finish(&mut self, mut outputs: Vec<View>, inputs: &[Datum]) -> Result<Plan> {
        for output in &mut outputs {
            if !self.is_whole(output, inputs) {
                if let Place::Step(index) = output.place {
                    self.origin = self.drafts[index].origin;
                }
                *output = self.copy(output)?;
            }
        }
        let mut last_reader: Vec<usize> = (0..self.drafts.len()).collect();
        let mut accesses = vec![Access::None; inputs.len()];
        let reads = self
            .drafts
            .iter()
            .enumerate()
            .flat_map(|(index, draft)| draft.reads.iter().map(move |place| (index, place)));
        for (reader, place) in reads.chain(outputs.iter().map(|output| (usize::MAX, &output.place))) {
            match place {
                Place::Step(index) => last_reader[*index] = reader,
                Place::Input(index) => accesses[*index] = Access::Read,
                Place::Constant(_) => {}
            }
        }

        let (mut arena, mut fresh, mut caches) = (Arena::default(), Vec::new(), 0);
        let mut steps: Vec<Step> = Vec::with_capacity(self.drafts.len());
        let locate = |steps: &[Step], place: Place| match place {
            Place::Input(index) => Location::Input(index),
            Place::Constant(index) => Location::Constant(index),
            Place::Step(index) => steps[index].output.clone(),
        };
        for (index, draft) in self.drafts.iter().enumerate() {
            let append = draft.append.as_ref().map(|(_, append)| append.clone());
            let output = if let Some(append) = &append {
                accesses[append.input] = Access::Append;
                caches += 1;
                Location::Cache(caches - 1)
            } else if last_reader[index] == usize::MAX {
                fresh.push((draft.dtype, draft.count));
                Location::Fresh(fresh.len() - 1)
            } else {
                Location::Arena(arena.take(draft.count * draft.dtype.width())?)
            };
            let scratch = arena.take(draft.scratch_bytes)?;
            arena.give_back(&scratch);
            let reads = draft.reads.iter().map(|&place| locate(&steps, place)).collect();
            let (kernel, Draft { name, origin, flops, .. }) = (draft.kernel.clone(), &**draft);
            steps.push(Step { reads, output, append, scratch, kernel, name, origin: *origin, flops: *flops });
            for place in draft.reads.iter().copied().chain([Place::Step(index)]) {
                if let Place::Step(read) = place
                    && last_reader[read] == index
                    && let Location::Arena(range) = &steps[read].output
                {
                    arena.give_back(range);
                    last_reader[read] = usize::MAX;
                }
            }
        }
        let outputs = outputs.into_iter().map(|output| (locate(&steps, output.place), output.shape)).collect();
        Ok(Plan { steps, inputs: accesses, constants: self.constants.clone(), arena_size: arena.size, fresh, outputs })
    }
}
