//! When an expression stays lazy, and when it is computed into a buffer. Computing one that hangs on a kernel's result
//! usually costs no dispatch, since `fuse` then hands it to that kernel.

use super::replay::Mark;
use super::{Lowering, extent};
use crate::job::{Home, Job, Kernel, bindings};
use crate::layout::{Axis, Layout, count_of};
use crate::lazy::Lazy;
use crate::task::Task;
use weft_graph::{Attempt, DType, error};

/// The most steps in an expression that is still extended.
const MAX_STEPS: usize = 64;
/// The most steps that are worth repeating for each reader or each broadcast copy, to save a dispatch.
const CHEAP: usize = 10;
/// The same for a single number.
const CHEAP_SCALAR: usize = 24;

impl Lowering<'_> {
    /// A new buffer, with its axes in `order` from the outermost in memory.
    pub fn allocate(&mut self, dtype: DType, shape: &[usize], order: &[usize]) -> Attempt<Lazy> {
        let buffer = self.buffer(Home::Scratch(0), dtype, count_of(shape))?;
        Ok(Lazy::load(buffer, Layout::ordered(shape, order), dtype, shape))
    }

    pub fn submit(&mut self, job: Job) {
        if job.groups > 0 {
            self.record.tasks.push(Task::new(Job { origin: self.origin, ..job }));
        }
    }

    /// Completes a job whose kernel puts results of `shape`, and gives those.
    pub fn launch(&mut self, job: Job, dtype: DType, shape: &[usize], quad: Option<usize>) -> Attempt<Lazy> {
        let result = self.allocate(dtype, shape, &Vec::from_iter(0..shape.len()))?;
        if result.count() > 0 {
            self.submit(job.calling("put", result.storing(&Lazy::argument(0, dtype)), quad));
        }
        Ok(result)
    }

    /// Computes `value` into the place that `target` reads.
    pub fn write(&mut self, target: &Lazy, value: &Lazy) -> Attempt<()> {
        let (Some(access), count @ 1..) = (target.last().access(), extent(&target.shape)?) else { return Ok(()) };
        let writer = target.storing(value);
        let writer = writer.in_order_of(&access.layout).unwrap_or(writer).reshaped(&[count]);
        self.submit(Job::across(Kernel::Map, DType::U32, count.div_ceil(4) as u64).calling("put", writer, Some(0)));
        Ok(())
    }

    pub fn copied(&mut self, x: &Lazy, order: &[usize]) -> Attempt<Lazy> {
        let copy = self.allocate(x.dtype(), &x.shape, order)?;
        self.write(&copy, x)?;
        Ok(copy)
    }

    /// `x` as one load, literal or position.
    pub fn computed(&mut self, x: Lazy) -> Attempt<Lazy> {
        if x.is_leaf() { Ok(x) } else { self.copied(&x, &x.memory_order()) }
    }

    /// `x` as a load of a whole buffer in row-major order.
    pub fn dense(&mut self, x: Lazy) -> Attempt<Lazy> {
        let count = x.count();
        match x.plain() {
            Some(at) if at.layout == Layout::dense(count) && self.buffers[at.buffer].count == count => Ok(x),
            _ => self.copied(&x, &Vec::from_iter(0..x.rank())),
        }
    }

    /// `x` in a buffer that can become an output.
    pub fn exported(&mut self, x: Lazy) -> Attempt<Lazy> {
        let mut x = self.dense(x)?;
        if x.plain().is_some_and(|at| !matches!(self.buffers[at.buffer].home, Home::Scratch(_))) {
            x = self.copied(&x, &Vec::from_iter(0..x.rank()))?;
        }
        self.mark(&x, Mark::Exported);
        Ok(x)
    }

    /// The type in which to store `parts` together. A cache of halves that is fed stays narrow, as on the CPU.
    pub fn joint_type(&self, parts: &[&Lazy]) -> DType {
        let is_fed = |part: &Lazy| {
            part.loads().any(|access| matches!(self.buffers[access.buffer].home, Home::Input(_) | Home::Cache { .. }))
        };
        let is_half = |part: &&&Lazy| matches!(part.dtype(), DType::F16 | DType::BF16);
        match parts.iter().filter(is_half).find(|part| is_fed(part)) {
            Some(cache) => cache.dtype(),
            None if parts.iter().all(|part| part.dtype() == parts[0].dtype()) => parts[0].dtype(),
            None => DType::F32,
        }
    }

    /// `x` for several readers.
    pub fn shared(&mut self, x: Lazy) -> Attempt<Lazy> {
        let x = if x.count() == 1 && x.steps.len() <= CHEAP_SCALAR { x } else { self.computed(x)? };
        self.mark(&x, Mark::Shared);
        Ok(x)
    }

    fn follows_kernel(&self, x: &Lazy) -> bool {
        let buffers = x.loads().filter(|access| access.indices.is_empty()).map(|access| &self.buffers[access.buffer]);
        buffers.into_iter().any(|buffer| !buffer.is_shared && buffer.count == x.count())
    }

    /// `x` for a kernel that reads each element once or twice.
    pub fn streamed(&mut self, x: Lazy) -> Attempt<Lazy> {
        if self.follows_kernel(&x) { self.computed(x) } else { Ok(x) }
    }

    /// `x` for a kernel that reads each element many times. Weights are converted as they are read, to stay small.
    pub fn reused(&mut self, x: Lazy) -> Attempt<Lazy> {
        let is_fixed =
            |buffer: usize| matches!(self.buffers[buffer].home, Home::Weight(_) | Home::Constant(_) | Home::Derived(_));
        let is_weight = x.loads().all(|access| is_fixed(access.buffer) && access.indices.is_empty());
        if is_weight && x.steps.len() <= CHEAP { self.unchecked(x) } else { self.computed(x) }
    }

    /// `x` for a reader that also looks outside it.
    pub fn unchecked(&mut self, x: Lazy) -> Attempt<Lazy> {
        if x.steps.iter().any(|step| step.is_check()) { self.computed(x) } else { Ok(x) }
    }

    /// Computes some of the `joined` expressions, if together they would be too long or read too many buffers.
    pub fn make_room(&mut self, all: &mut [Lazy], joined: &[usize]) -> Attempt<()> {
        loop {
            let Some(&longest) = joined.iter().max_by_key(|&&index| all[index].steps.len()) else { return Ok(()) };
            let steps = || joined.iter().flat_map(|&index| &all[index].steps);
            // One binding is for the result, and one may be for a check.
            let room = self.abilities.bindings - 1 - usize::from(!steps().any(|step| step.is_check()));
            let fits = all[longest].steps.len() <= MAX_STEPS
                && bindings(&mut steps(), &self.buffers, self.abilities.piece) <= room;
            if fits || all[longest].is_leaf() {
                return Ok(());
            }
            all[longest] = self.computed(std::mem::take(&mut all[longest]))?;
        }
    }

    pub fn view(&mut self, x: Lazy, axes: &[Axis]) -> Attempt<Lazy> {
        match x.viewed(axes) {
            Some(view) => Ok(view),
            None => Ok(self.dense(x)?.viewed(axes).ok_or_else(|| error!("a view does not fit its tensor"))?),
        }
    }

    pub fn permuted(&mut self, x: Lazy, order: &[usize]) -> Attempt<Lazy> {
        if order.is_sorted() {
            return Ok(x);
        }
        self.view(x, &order.iter().map(|&axis| Axis::Keep(axis)).collect::<Vec<_>>())
    }

    /// Undoes [`Lowering::permuted`].
    pub fn unpermuted(&mut self, x: Lazy, order: &[usize]) -> Attempt<Lazy> {
        let mut inverse = vec![0; order.len()];
        order.iter().enumerate().for_each(|(index, &axis)| inverse[axis] = index);
        self.permuted(x, &inverse)
    }

    /// Broadcasts `x`, and leaves it as lazy as it is.
    pub fn repeated(&mut self, x: Lazy, shape: &[usize]) -> Attempt<Lazy> {
        if x.count() == count_of(shape) {
            return Ok(x.reshaped(shape));
        }
        let added = shape.len() - x.rank();
        let axis = |(axis, &size): (usize, &usize)| match axis.checked_sub(added) {
            Some(own) if x.shape[own] == size => Axis::Keep(own),
            _ => Axis::Repeat(size),
        };
        let axes: Vec<Axis> = shape.iter().enumerate().map(axis).collect();
        self.view(x, &axes)
    }

    /// Broadcasts `x`, after computing it if that saves work.
    pub fn spread(&mut self, x: Lazy, shape: &[usize]) -> Attempt<Lazy> {
        let is_costly = x.steps.len() > if x.count() == 1 { CHEAP_SCALAR } else { CHEAP };
        let pays = x.count() < count_of(shape) && (is_costly || self.follows_kernel(&x));
        let x = if pays { self.computed(x)? } else { x };
        self.repeated(x, shape)
    }
}
