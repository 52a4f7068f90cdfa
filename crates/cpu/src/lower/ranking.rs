//! `ArgReduce` and `TopK`, for int32 and the types that a float holds.

use super::Lowering;
use crate::planner::Task;
use crate::split::{Grain, Part};
use bytemuck::{cast_slice_mut, must_cast_slice_mut};
use weft_graph::{DType, Node, Result, geometry};
use weft_kernels::bytes::typed_mut;
use weft_kernels::convert::is_exact;
use weft_kernels::ranking::{self, Order, STRETCH, best_of_columns};
use weft_kernels::view::{View, pick, with_last};

pub fn is_ranked(dtype: DType) -> bool {
    is_exact(dtype) || dtype == DType::I32
}

impl Lowering<'_> {
    /// The node's first input, in 32-bit elements.
    fn rankable(&mut self, node: &Node) -> Result<View> {
        let x = self.view(node.inputs[0]);
        if x.dtype == DType::I32 { Ok(x) } else { self.cast(&x, DType::F32) }
    }

    pub(super) fn arg_reduce(&mut self, node: &Node, axis: i64, largest: bool, last: bool) -> Result<View> {
        let x = self.rankable(node)?;
        let (axis, mut order) = (geometry::axis(axis, x.rank())?, x.memory_order());
        let mut at = order.iter().position(|&other| other == axis).unwrap_or(0);
        let (length, mut inner) = (x.shape[axis], pick(&x.shape, &order[at + 1..]).iter().product::<usize>());
        // So few columns would not fill the vectors.
        if inner < 16 {
            order[at..].rotate_left(1);
            (at, inner) = (order.len() - 1, 1);
        }
        let x = self.planner.dense(&x.permuted(&order))?;
        let (reads, mut stored) = ([x.place], x.shape.clone());
        stored[at] = 1;
        let ranking = Order { is_float: x.dtype == DType::F32, largest, nan_wins: true };
        let (scratch, flops) = (if inner == 1 { length.max(STRETCH) } else { 3 * STRETCH }, 2.0 * x.count() as f64);
        let task = Task { scratch, flops, ..Task::new("arg reduce", &reads, DType::I64, &stored) };
        let kernel = move |part: Part| {
            let elements = &x.floats(part.reads[0])[part.range.start * length..][..part.range.len() * length];
            let (positions, keys) = (typed_mut::<i64>(part.output), must_cast_slice_mut(part.scratch));
            if inner > 1 {
                for (plane, positions) in elements.chunks(length * inner).zip(positions.chunks_mut(inner)) {
                    best_of_columns(ranking, plane, last, keys, positions);
                }
                return;
            }
            let lines = scratch / length;
            for (elements, positions) in elements.chunks(lines * length).zip(positions.chunks_mut(lines)) {
                ranking.keys(elements, keys);
                ranking::best_of_lines(&keys[..elements.len()], length, last, positions);
            }
        };
        let result = self.planner.shared_step(task, Grain { unit: inner, efficient_units: 1 }, Box::new(kernel))?;
        Ok(result.unpermuted(&order).regrouped(&self.shape(node.outputs[0])))
    }

    pub(super) fn top(&mut self, node: &Node, axis: i64, largest: bool, shape: &[usize]) -> Result<Vec<View>> {
        let (x, axis) = (self.rankable(node)?, geometry::axis(axis, shape.len())?);
        let (order, length, count) = (with_last(axis, x.rank()), x.shape[axis], shape[axis]);
        let x = self.planner.dense_from(&x.permuted(&order), x.rank() - 1)?;
        let (starts, dtype, room) = (x.axes(0..x.rank() - 1), x.dtype, ranking::room_for(count, length));
        let (reads, total) = ([x.place], starts.count() * count);
        let ranking = Order { is_float: dtype == DType::F32, largest, nan_wins: false };
        // The indices take two words each, and the values follow them.
        let (words, scratch) = ([3, total], room.saturating_mul(2).saturating_add(length));
        let task = Task { scratch, flops: 2.0 * x.count() as f64, ..Task::new("top", &reads, DType::U32, &words) };
        let whole = self.planner.step(task, move |io| {
            let ((indices, values), (candidates, keys)) =
                (io.output.split_at_mut(8 * total), io.scratch.split_at_mut(2 * room));
            let (candidates, keys) = (cast_slice_mut(candidates), must_cast_slice_mut(&mut keys[..length]));
            let lines = typed_mut::<i64>(indices).chunks_mut(count).zip(typed_mut::<f32>(values).chunks_mut(count));
            for (line, (indices, values)) in lines.enumerate() {
                let elements = &x.floats(io.reads[0])[starts.offset(line)..][..length];
                ranking.keys(elements, keys);
                ranking::top(keys, count, candidates);
                for ((index, value), &candidate) in indices.iter_mut().zip(values).zip(&*candidates) {
                    (*index, *value) = ((candidate as u32).into(), elements[candidate as u32 as usize]);
                }
            }
            Ok(())
        })?;
        let view = |dtype, offset| View { offset, ..View::dense(whole.place, dtype, &pick(shape, &order)) };
        let values = self.cast(&view(dtype, 2 * total).unpermuted(&order), self.fact(node.outputs[0]).dtype)?;
        Ok(vec![values, view(DType::I64, 0).unpermuted(&order)])
    }
}
