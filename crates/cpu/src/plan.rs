//! A flat list of prepared steps, and running it.

use crate::workspace::Lease;
use crate::{Cache, Workspace};
use std::ops::Range;
use std::rc::Rc;
use weft_graph::{Context, DType, Datum, Operand, Result, Tensor};
use weft_kernels::bytes::typed_mut;

/// Roughly a millisecond of work, in floating-point operations.
const WORK_BETWEEN_PAUSES: f64 = 3e7;
/// What writing a byte counts for in that measure.
pub const WORK_PER_BYTE: f64 = 8.0;

/// A step's memory. Each read is a whole buffer; the step knows its views' offsets.
pub struct Io<'a> {
    pub reads: &'a [&'a [u8]],
    pub output: &'a mut [u8],
    pub scratch: &'a mut [f32],
}

pub type Kernel = Rc<dyn Fn(Io) -> Result<()>>;

/// Where a buffer lies during a run.
#[derive(Clone)]
pub enum Location {
    Input(usize),
    Constant(usize),
    Arena(Range<usize>),
    /// In a tensor that the run gives away.
    Fresh(usize),
    /// In the result of the run's append with this number.
    Cache(usize),
}

/// Says, from a step's reads, whether it will write over any of its past.
pub type Overwrites = Box<dyn Fn(&[&[u8]]) -> bool>;

/// Makes a step's output a [`Cache`] that starts with an input, which nothing else reads.
pub struct Append {
    pub input: usize,
    pub axis: usize,
    pub length: usize,
    pub overwrites: Overwrites,
}

/// What a plan does with an input's elements.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    None,
    Read,
    Append,
}

pub struct Step {
    pub reads: Vec<Location>,
    pub output: Location,
    pub append: Option<Rc<Append>>,
    pub scratch: Range<usize>,
    pub kernel: Kernel,
    pub name: &'static str,
    pub origin: usize,
    pub flops: f64,
}

pub struct Plan {
    pub steps: Vec<Step>,
    pub inputs: Vec<Access>,
    pub constants: Vec<Rc<Tensor>>,
    pub arena_size: usize,
    /// The type and length of each fresh tensor.
    pub fresh: Vec<(DType, usize)>,
    /// The place and shape of each output, none of them in the arena.
    pub outputs: Vec<(Location, Vec<usize>)>,
}

/// A run in progress.
struct Run<'a> {
    plan: &'a Plan,
    inputs: Vec<Datum>,
    arena: Lease<'a>,
    fresh: Vec<Tensor>,
    caches: Vec<Cache>,
}

impl Plan {
    pub async fn run(&self, mut inputs: Vec<Datum>, workspace: &Workspace, context: Context<'_>) -> Result<Vec<Datum>> {
        for (input, &access) in inputs.iter_mut().zip(&self.inputs) {
            if let Datum::Device(tensor) = &*input
                && (access == Access::Read || access == Access::Append && Cache::of(input).is_none())
            {
                let dense = tensor.download().await?;
                *input = Datum::Host(dense);
            }
        }
        let mut run = self.start(inputs, workspace)?;
        let mut work = 0.0;
        for step in &self.steps {
            let start = context.monitor.clock();
            let written = run.step(step).map_err(|error| context.blame(step.origin, error))?;
            context.record(start, step.origin, step.name, step.flops);
            work += step.flops + written as f64 * WORK_PER_BYTE;
            if work > WORK_BETWEEN_PAUSES {
                work = 0.0;
                context.pause().await?;
            }
        }
        run.finish()
    }

    /// Runs a plan that has no inputs, without pausing.
    pub fn evaluate(&self) -> Result<Vec<Tensor>> {
        let workspace = Workspace::private();
        let mut run = self.start(Vec::new(), &workspace)?;
        self.steps.iter().try_for_each(|step| run.step(step).map(drop))?;
        Ok(run.finish()?.iter().map(|output| host(output).clone()).collect())
    }

    fn start<'a>(&'a self, inputs: Vec<Datum>, workspace: &'a Workspace) -> Result<Run<'a>> {
        let arena = workspace.lease(self.arena_size)?;
        let fresh = self.fresh.iter().map(|&(dtype, count)| Tensor::zeros(dtype, &[count])).collect::<Result<_>>()?;
        Ok(Run { plan: self, inputs, arena, fresh, caches: Vec::new() })
    }
}

fn host(datum: &Datum) -> &Tensor {
    datum.host().expect("what is read has been downloaded")
}

impl Run<'_> {
    /// Gives the number of bytes written.
    fn step(&mut self, step: &Step) -> Result<usize> {
        let (in_arena, in_fresh) = match &step.output {
            Location::Arena(range) => (range.clone(), self.fresh.len()),
            Location::Fresh(index) => (0..0, *index),
            Location::Cache(_) => (0..0, self.fresh.len()),
            _ => unreachable!("a step writes only its own buffer"),
        };
        // A step reads only the fresh tensors of earlier steps.
        let (earlier, own) = self.fresh.split_at_mut(in_fresh);
        let (rest, [output, scratch]) = carve(self.arena.block.view_mut(), [in_arena, step.scratch.clone()]);
        let output = own.first_mut().map_or(output, Tensor::bytes_mut);
        let borrow =
            |read: &Location| if let Location::Cache(at) = read { Some(self.caches[*at].bytes()) } else { None };
        let borrowed: Vec<_> = step.reads.iter().filter_map(borrow).collect();
        let mut caches = borrowed.iter();
        let read = |location: &Location| match location {
            Location::Cache(_) => caches.next().map_or(&[][..], |bytes| bytes),
            Location::Input(index) => host(&self.inputs[*index]).bytes(),
            Location::Constant(index) => self.plan.constants[*index].bytes(),
            Location::Fresh(index) => earlier[*index].bytes(),
            Location::Arena(range) => {
                let (start, piece) = rest.iter().rfind(|(start, _)| *start <= range.start).unwrap_or(&rest[0]);
                &piece[range.start - start..range.end - start]
            }
        };
        let reads: Vec<&[u8]> = step.reads.iter().map(read).collect();
        let (written, scratch) = (output.len(), typed_mut(scratch));
        let Some(append) = &step.append else {
            return (step.kernel)(Io { reads: &reads, output, scratch }).map(|()| written);
        };
        let cache =
            Cache::extended(&self.inputs[append.input], append.axis, append.length, (append.overwrites)(&reads))?;
        (step.kernel)(Io { reads: &reads, output: &mut cache.bytes_mut(), scratch })?;
        drop(borrowed);
        // A past that was copied is freed now, so that the next layer's cache can take its place.
        self.inputs[append.input] = Datum::Host(Tensor::zeros(DType::U8, &[0])?);
        self.caches.push(cache);
        Ok(written)
    }

    fn finish(self) -> Result<Vec<Datum>> {
        let output = |(location, shape): &(Location, Vec<usize>)| match location {
            Location::Input(index) => host(&self.inputs[*index]).reshaped(shape).map(Datum::Host),
            Location::Constant(index) => self.plan.constants[*index].reshaped(shape).map(Datum::Host),
            Location::Fresh(index) => self.fresh[*index].reshaped(shape).map(Datum::Host),
            Location::Cache(index) => Ok(Datum::Device(Rc::new(self.caches[*index].clone()))),
            Location::Arena(_) => unreachable!("outputs are moved out of the arena"),
        };
        self.plan.outputs.iter().map(output).collect()
    }
}

/// The start and the bytes of a readable part of the arena.
type Piece<'a> = (usize, &'a [u8]);

/// Splits two disjoint ranges out of `memory` for writing, and gives the three pieces around them for reading.
fn carve(memory: &mut [u8], ranges: [Range<usize>; 2]) -> ([Piece<'_>; 3], [&mut [u8]; 2]) {
    let [a, b] = ranges.map(|range| if range.is_empty() { 0..0 } else { range });
    let swapped = b.end < a.end;
    let (low, high) = if swapped { (b, a) } else { (a, b) };
    let (memory, after) = memory.split_at_mut(high.end);
    let (memory, second) = memory.split_at_mut(high.start);
    let (memory, between) = memory.split_at_mut(low.end);
    let (before, first) = memory.split_at_mut(low.start);
    ([(0, before), (low.end, between), (high.end, after)], if swapped { [second, first] } else { [first, second] })
}
