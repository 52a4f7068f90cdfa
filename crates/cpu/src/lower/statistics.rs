//! Primitives that summarise along axes: norms, softmax and dynamic quantisation.

use super::Lowering;
use super::elementwise::{Finish, natural};
use crate::planner::Task;
use crate::split::{Grain, Part};
use weft_graph::{DType, Node, Result, geometry};
use weft_kernels::bytes::typed_mut;
use weft_kernels::view::{View, pick, with_last};
use weft_kernels::{integer, rows};

/// Floats that an epilogue takes at a time: enough to hide the cost of a call, and still in cache.
const STRETCH: usize = 4096;

impl Lowering<'_> {
    pub(super) fn norm(&mut self, node: &Node, axis: i64, epsilon: f32, center: bool, shape: &[usize]) -> Result<View> {
        let (x, axis) = (self.view(node.inputs[0]), geometry::axis(axis, shape.len())?);
        self.by_rows("norm", &x, &natural(shape.len()), axis, move |row, target| {
            rows::normalize(row, epsilon, center, target)
        })
    }

    pub(super) fn softmax(&mut self, node: &Node, axis: i64, log: bool) -> Result<View> {
        let x = self.view(node.inputs[0]);
        let order = with_last(geometry::axis(axis, x.rank())?, x.rank());
        self.by_rows("softmax", &x, &order, x.rank() - 1, move |row, target| rows::softmax(row, log, target))
    }

    /// Applies `kernel` to each row, which is the axes `order[first..]`.
    fn by_rows(
        &mut self,
        name: &'static str,
        x: &View,
        order: &[usize],
        first: usize,
        kernel: impl Fn(&[f32], &mut [f32]) + Sync + 'static,
    ) -> Result<View> {
        let source = self.planner.dense_from(&x.permuted(order), first)?;
        let (starts, length) = (source.axes(0..first), source.shape[first..].iter().product::<usize>());
        let (reads, stretch) = ([source.place], STRETCH.div_ceil(length));
        let task = Task { flops: 5.0 * x.count() as f64, ..Task::new(name, &reads, DType::F32, &x.shape) };
        let each_row = move |part: Part, finish: Finish| {
            let firsts = part.items(length).step_by(stretch);
            for (first, output) in firsts.zip(typed_mut::<f32>(part.output).chunks_mut(stretch * length)) {
                for (row, target) in (first..).zip(output.chunks_exact_mut(length)) {
                    kernel(&source.floats(part.reads[0])[starts.offset(row)..][..length], target);
                }
                finish(output, first * length);
            }
        };
        self.produce(task, order, Grain { unit: length, efficient_units: 8 * stretch }, Box::new(each_row))
    }

    pub(super) fn dynamic_quantize(&mut self, node: &Node) -> Result<Vec<View>> {
        let x = self.view(node.inputs[0]);
        let order = x.memory_order();
        let (stored, x) = (pick(&x.shape, &order), self.planner.dense(&x.permuted(&order))?);
        let (starts, dtype, length) = self.stacked_outputs(node)?;
        let (scale_at, zero_at, count) = (starts[1], starts[2], x.count());
        let whole = self.planner.step(Task::new("quantise", &[x.place], dtype, &[length]), move |io| {
            let (scale, zero) = integer::quantize(&x.floats(io.reads[0])[..count], &mut io.output[..count]);
            (typed_mut(&mut io.output[scale_at..])[0], io.output[zero_at]) = (scale, zero);
            Ok(())
        })?;
        let mut views = self.stacked_views(node, &whole, &starts);
        views[0] = View::dense(whole.place, DType::U8, &stored).unpermuted(&order);
        Ok(views)
    }
}
