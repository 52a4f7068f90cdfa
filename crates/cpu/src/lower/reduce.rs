//! `Reduce` and `Accumulate`, on float32, and on integers and booleans by way of int64.

use super::Lowering;
use crate::planner::Task;
use crate::split::{Grain, Part};
use weft_graph::{Binary, DType, Node, Reduction, Result, geometry};
use weft_kernels::bytes::{typed, typed_mut};
use weft_kernels::convert::is_exact;
use weft_kernels::reduce::{BREADTH, Planes};
use weft_kernels::running::Running;
use weft_kernels::view::View;

/// Rows up to this long are reduced many at a time, since the end of a row costs more than its elements.
const SHORT_ROW: usize = 24;

impl Lowering<'_> {
    pub(super) fn reduce(&mut self, node: &Node, op: Reduction, shape: &[usize]) -> Result<View> {
        let given = self.view(node.inputs[0]);
        let is_float =
            given.dtype == DType::F32 || is_exact(given.dtype) && matches!(op, Reduction::Min | Reduction::Max);
        let x = self.cast(&given, if is_float { DType::F32 } else { DType::I64 })?;
        let axes = node.inputs.get(1).map(|&axes| self.ints(axes));
        let reduced = geometry::axis_mask(axes.as_deref(), x.rank())?;
        // In memory the reduced axes must be neighbours; if they are not, they go last.
        let mut order = x.memory_order();
        let is_long = |axis: &usize| reduced[*axis] && x.shape[*axis] > 1;
        let mut span =
            order.iter().position(is_long).unwrap_or(0)..order.iter().rposition(is_long).map_or(0, |last| last + 1);
        if order[span.clone()].iter().any(|&axis| !reduced[axis] && x.shape[axis] > 1) {
            let (gone, kept): (Vec<usize>, Vec<usize>) = order.iter().partition(|&&axis| reduced[axis]);
            (span, order) = (kept.len()..order.len(), [kept, gone].concat());
        }
        let x = x.permuted(&order);
        let [length, inner] = [span.clone(), span.end..x.rank()].map(|axes| x.shape[axes].iter().product::<usize>());
        let is_short = is_float && inner == 1 && length <= SHORT_ROW;
        let x = self.planner.dense_from(&x, if is_short { 0 } else { span.start })?;
        let (outer, planes, mut stored) = (x.axes(0..span.start), Planes { op, length, inner }, x.shape.clone());
        stored[span].fill(1);
        let (reads, scratch) = ([x.place], if is_short { BREADTH } else { planes.breadth() });
        let task = Task { scratch, flops: x.count() as f64, ..Task::new("reduce", &reads, x.dtype, &stored) };
        let kernel = move |part: Part| {
            let starts = part.items(inner).map(|plane| outer.offset(plane));
            if !is_float {
                for (start, totals) in starts.zip(typed_mut::<i64>(part.output).chunks_exact_mut(inner)) {
                    planes.of_longs(&typed(part.reads[0])[x.offset + start..][..length * inner], totals);
                }
                return;
            }
            let (values, totals) = (x.floats(part.reads[0]), typed_mut::<f32>(part.output));
            if is_short {
                planes.of_short_rows(&values[part.range.start * length..], part.scratch, totals);
            } else {
                for (start, totals) in starts.zip(totals.chunks_exact_mut(inner)) {
                    planes.of_floats(&values[start..][..length * inner], part.scratch, totals);
                }
            }
            if op == Reduction::Mean {
                planes.average(totals);
            }
        };
        let result = self.planner.shared_step(task, Grain { unit: inner, efficient_units: 1 }, Box::new(kernel))?;
        self.cast(&result.unpermuted(&order).regrouped(shape), given.dtype)
    }

    pub(super) fn accumulate(
        &mut self,
        node: &Node,
        op: Binary,
        exclusive: bool,
        reverse: bool,
    ) -> Result<Option<View>> {
        if !matches!(op, Binary::Add | Binary::Mul) {
            return Ok(None);
        }
        let given = self.view(node.inputs[0]);
        let x = self.cast(&given, if given.dtype == DType::F32 { DType::F32 } else { DType::I64 })?;
        let (axis, order) = (geometry::axis(self.ints(node.inputs[1])[0], x.rank())?, x.memory_order());
        let at = order.iter().position(|&other| other == axis).unwrap_or(0);
        let x = self.planner.dense(&x.permuted(&order))?;
        let (length, inner) = (x.shape[at], x.shape[at + 1..].iter().product::<usize>());
        let running = Running { multiplies: op == Binary::Mul, exclusive, reverse, length, inner };
        let (reads, dtype, offset) = ([x.place], x.dtype, x.offset);
        let task =
            Task { scratch: 2 * inner, flops: x.count() as f64, ..Task::new("accumulate", &reads, dtype, &x.shape) };
        let kernel = move |part: Part| {
            let source = &part.reads[0][(offset + part.range.start) * dtype.width()..];
            running.run(dtype, source, bytemuck::must_cast_slice_mut(part.scratch), part.output);
        };
        let grain = Grain { unit: length * inner, efficient_units: 1 };
        let result = self.planner.shared_step(task, grain, Box::new(kernel))?;
        self.cast(&result.unpermuted(&order), given.dtype).map(Some)
    }
}
