//! The gathers and scatters that have an index, or a tuple of them, for each element or slice.

use super::Lowering;
use crate::planner::Task;
use weft_graph::{Binary, DType, Node, Prim, Result, geometry};
use weft_kernels::copy::Copy;
use weft_kernels::indexed::{self, Indices};
use weft_kernels::view::{Axes, View};

/// Places that are worked out before their elements move.
const BLOCK: usize = 512;

/// Where in the data each picked run lies. The runs are numbered by line and column, and offsets in the data are bytes.
struct Picks {
    indices: View,
    /// Where each line starts, in the data and among the indices.
    lines: [Axes; 2],
    columns: usize,
    /// From a column to the next, likewise.
    steps: [usize; 2],
    /// The size and stride of each axis that a tuple indexes, and how far apart a tuple's members are.
    levels: Vec<(usize, usize)>,
    level_step: usize,
    offset: usize,
    run: usize,
}

impl Picks {
    /// What an index does not pick of `data` must be dense, for tuples.
    fn new(prim: &Prim, data: &View, indices: View) -> Result<Picks> {
        let (width, mut shape, mut strides) = (data.dtype.width(), indices.shape.clone(), data.strides.clone());
        let (mut run, mut level_step) = (1, 0);
        let indexed = match *prim {
            Prim::GatherElements { axis } | Prim::ScatterElements { axis, .. } => {
                let axis = geometry::axis(axis, data.rank())?;
                // An index that is broadcast along the last axes picks a whole run.
                while let last @ 1.. = shape.len() - 1
                    && last > axis
                    && (shape[last] == 1 || indices.strides[last] == 0 && strides[last] == run)
                {
                    run *= shape.remove(last);
                }
                strides[axis] = 0;
                axis..axis + 1
            }
            _ => {
                let first = if let Prim::GatherNd { batch_dims } = *prim { batch_dims } else { 0 };
                let end = first + shape.remove(indices.rank() - 1);
                (run, level_step) = (data.shape[end..].iter().product(), indices.strides[shape.len()]);
                strides.truncate(first);
                strides.resize(shape.len(), 0);
                first..end
            }
        };
        let mut groups: Vec<(usize, [usize; 2])> = Vec::new();
        for (axis, &size) in shape.iter().enumerate().filter(|(_, size)| **size > 1) {
            let steps = [strides[axis] * width, indices.strides[axis]];
            match groups.last_mut() {
                Some(outer) if outer.1 == steps.map(|step| step.wrapping_mul(size)) => *outer = (outer.0 * size, steps),
                _ => groups.push((size, steps)),
            }
        }
        let (columns, steps) = groups.pop().unwrap_or((1, [0; 2]));
        let lines = [0, 1].map(|side| Axes::new(groups.iter().map(|(size, steps)| (*size, steps[side]))));
        let levels = indexed.map(|axis| (data.shape[axis], data.strides[axis] * width)).collect();
        Ok(Picks { indices, lines, columns, steps, levels, level_step, offset: data.offset * width, run: run * width })
    }

    fn indices<'a>(&self, buffer: &'a [u8], line: usize, column: usize, level: usize) -> Indices<'a> {
        let (step, (size, stride)) = (self.steps[1], self.levels[level]);
        let first = self.indices.offset + self.lines[1].offset(line) + column * step + level * self.level_step;
        Indices { dtype: self.indices.dtype, buffer, first, step, size, stride }
    }

    /// Calls `visit` with blocks of places, each with the offset of its first run among the picked ones.
    fn each(&self, buffer: &[u8], visit: &mut dyn FnMut(&[u32], usize)) -> Result<()> {
        let mut block = [0; BLOCK];
        for line in 0..self.lines[0].count() {
            let start = self.offset + self.lines[0].offset(line);
            for column in (0..self.columns).step_by(BLOCK) {
                let places = &mut block[..BLOCK.min(self.columns - column)];
                places.iter_mut().zip(column..).for_each(|(place, at)| *place = (start + at * self.steps[0]) as u32);
                for level in 0..self.levels.len() {
                    self.indices(buffer, line, column, level).add_to(places)?;
                }
                visit(places, (line * self.columns + column) * self.run);
            }
        }
        Ok(())
    }

    fn gather(&self, data: &[u8], buffer: &[u8], output: &mut [u8]) -> Result<()> {
        if self.run != 4 || self.levels.len() > 1 {
            return self.each(buffer, &mut |places, first| indexed::take(data, places, self.run, &mut output[first..]));
        }
        for (line, target) in output.chunks_exact_mut(4 * self.columns).enumerate() {
            let source = &data[self.offset + self.lines[0].offset(line)..];
            self.indices(buffer, line, 0, 0).take_words(source, self.steps[0], target)?;
        }
        Ok(())
    }
}

impl Lowering<'_> {
    /// `GatherElements` or `GatherNd`, with int32 or int64 indices and no empty input.
    pub(super) fn gather_picks(&mut self, node: &Node, shape: &[usize]) -> Result<View> {
        let (mut x, indices) = (self.view(node.inputs[0]), self.view(node.inputs[1]));
        if let Prim::GatherNd { batch_dims } = node.prim {
            x = self.planner.dense_from(&x, batch_dims + indices.shape[indices.rank() - 1])?;
        }
        let (reads, picks) = ([x.place, indices.place], Picks::new(&node.prim, &x, indices)?);
        let task = Task::new("indexed gather", &reads, x.dtype, shape);
        self.planner.step(task, move |io| picks.gather(io.reads[0], io.reads[1], io.output))
    }

    /// `ScatterElements` or `ScatterNd`, likewise.
    pub(super) fn scatter_picks(&mut self, node: &Node, combine: Option<Binary>) -> Result<Option<View>> {
        let [x, indices, updates] = [0, 1, 2].map(|input| self.view(node.inputs[input]));
        let dtype = match combine {
            None => x.dtype,
            Some(Binary::Add | Binary::Mul | Binary::Min | Binary::Max) if x.dtype == DType::F32 => x.dtype,
            Some(Binary::Add | Binary::Mul | Binary::Min | Binary::Max) if super::fits_int64(x.dtype) => DType::I64,
            _ => return Ok(None),
        };
        let (data, updates) = (self.cast(&x, dtype)?, self.cast(&updates, dtype)?);
        let (updates, target) = (self.planner.dense(&updates)?, View::dense(data.place, dtype, &x.shape));
        let (reads, copy) = ([data.place, indices.place, updates.place], Copy::between(&data, &target));
        let picks = Picks::new(&node.prim, &target, indices)?;
        let put = combine.map_or(indexed::put as indexed::Put, |op| indexed::combining(op, dtype));
        let result = self.planner.step(Task::new("indexed scatter", &reads, dtype, &x.shape), move |io| {
            copy.run(io.reads[0], io.output);
            let updates = &io.reads[2][updates.offset * dtype.width()..];
            picks.each(io.reads[1], &mut |places, first| put(&updates[first..], places, picks.run, io.output))
        })?;
        self.cast(&result, x.dtype).map(Some)
    }
}
