//! A flat list of prepared steps, and running it.

use bytemuck::Pod;
use std::ops::Range;
use weft_graph::{Buffer, Context, DType, Result, Tensor};

/// Roughly a millisecond of work, in floating-point operations.
const WORK_BETWEEN_PAUSES: f64 = 3e7;
/// What writing a byte counts for in that measure.
pub const WORK_PER_BYTE: f64 = 8.0;

/// A session's working memory, which all its plans share.
#[derive(Default)]
pub struct Workspace(Buffer);

/// A step's memory. Each read is a whole buffer; the step knows its views' offsets.
pub struct Io<'a> {
    pub reads: &'a [&'a [u8]],
    pub output: &'a mut [u8],
    pub scratch: &'a mut [f32],
}

pub fn typed<T: Pod>(bytes: &[u8]) -> &[T] {
    bytemuck::cast_slice(&bytes[..bytes.len() / size_of::<T>() * size_of::<T>()])
}

pub fn typed_mut<T: Pod>(bytes: &mut [u8]) -> &mut [T] {
    let whole = bytes.len() / size_of::<T>() * size_of::<T>();
    bytemuck::cast_slice_mut(&mut bytes[..whole])
}

pub type Kernel = Box<dyn Fn(Io) -> Result<()>>;

/// Where a buffer lies during a run.
#[derive(Clone)]
pub enum Location {
    Input(usize),
    Constant(usize),
    Arena(Range<usize>),
    /// In a tensor that the run gives away.
    Fresh(usize),
}

pub struct Step {
    pub reads: Vec<Location>,
    pub output: Location,
    pub scratch: Range<usize>,
    pub kernel: Kernel,
    pub name: &'static str,
    pub origin: usize,
    pub flops: f64,
}

pub struct Plan {
    pub steps: Vec<Step>,
    pub constants: Vec<Tensor>,
    pub arena_size: usize,
    /// The type and length of each fresh tensor.
    pub fresh: Vec<(DType, usize)>,
    /// The place and shape of each output, none of them in the arena.
    pub outputs: Vec<(Location, Vec<usize>)>,
}

/// A run in progress.
struct Run<'a> {
    plan: &'a Plan,
    inputs: &'a [Tensor],
    arena: &'a mut [u8],
    fresh: Vec<Tensor>,
}

impl Plan {
    pub async fn run(&self, inputs: &[Tensor], workspace: &mut Workspace, context: Context<'_>) -> Result<Vec<Tensor>> {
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
        let mut workspace = Workspace::default();
        let mut run = self.start(&[], &mut workspace)?;
        self.steps.iter().try_for_each(|step| run.step(step).map(drop))?;
        run.finish()
    }

    fn start<'a>(&'a self, inputs: &'a [Tensor], workspace: &'a mut Workspace) -> Result<Run<'a>> {
        if workspace.0.view::<u8>().len() < self.arena_size {
            // The old block goes first, so that the new one can take its place.
            workspace.0 = Buffer::default();
            workspace.0 = Buffer::zeros(self.arena_size)?;
        }
        let fresh = self.fresh.iter().map(|&(dtype, count)| Tensor::zeros(dtype, &[count])).collect::<Result<_>>()?;
        Ok(Run { plan: self, inputs, arena: workspace.0.view_mut(), fresh })
    }
}

impl Run<'_> {
    /// Gives the number of bytes written.
    fn step(&mut self, step: &Step) -> Result<usize> {
        let (in_arena, in_fresh) = match &step.output {
            Location::Arena(range) => (range.clone(), self.fresh.len()),
            Location::Fresh(index) => (0..0, *index),
            _ => unreachable!("a step writes only its own buffer"),
        };
        // A step reads only the fresh tensors of earlier steps.
        let (earlier, own) = self.fresh.split_at_mut(in_fresh);
        let (rest, [output, scratch]) = carve(self.arena, [in_arena, step.scratch.clone()]);
        let output = own.first_mut().map_or(output, Tensor::bytes_mut);
        let read = |location: &Location| match location {
            Location::Input(index) => self.inputs[*index].bytes(),
            Location::Constant(index) => self.plan.constants[*index].bytes(),
            Location::Fresh(index) => earlier[*index].bytes(),
            Location::Arena(range) => {
                let (start, piece) = rest.iter().rfind(|(start, _)| *start <= range.start).unwrap_or(&rest[0]);
                &piece[range.start - start..range.end - start]
            }
        };
        let reads: Vec<&[u8]> = step.reads.iter().map(read).collect();
        let written = output.len();
        (step.kernel)(Io { reads: &reads, output, scratch: typed_mut(scratch) })?;
        Ok(written)
    }

    fn finish(self) -> Result<Vec<Tensor>> {
        let output = |(location, shape): &(Location, Vec<usize>)| match location {
            Location::Input(index) => self.inputs[*index].reshaped(shape),
            Location::Constant(index) => self.plan.constants[*index].reshaped(shape),
            Location::Fresh(index) => self.fresh[*index].reshaped(shape),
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
