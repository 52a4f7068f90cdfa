//! `Reduce` and `Accumulate`, on float32, and on integers and booleans by way of int64.

use super::Lowering;
use crate::kernel::convert::{self, fill, is_exact};
use crate::kernel::rows;
use crate::kernel::running::Running;
use crate::kernel::simd::Vector;
use crate::plan::{typed, typed_mut};
use crate::planner::Task;
use crate::split::{Grain, Part};
use crate::view::View;
use std::ops::Mul;
use weft_graph::{Binary, DType, Node, Reduction, Result, geometry};

/// Floats that are reduced abreast: enough to hide the cost of a call.
const BREADTH: usize = 512;
/// Rows up to this long are reduced many at a time, since the end of a row costs more than its elements.
const SHORT_ROW: usize = 24;

/// Planes of `length` rows by `inner` columns, each reduced to one row.
#[derive(Clone, Copy)]
struct Planes {
    op: Reduction,
    length: usize,
    inner: usize,
}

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
                let count = Vector::splat(length as f32);
                totals.chunks_mut(4).for_each(|four| (Vector::load_partial(four, 0.0) / count).store_partial(four));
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

impl Planes {
    /// Narrow planes are first reduced several rows abreast.
    fn breadth(self) -> usize {
        self.inner * (BREADTH / self.inner).clamp(1, self.length)
    }

    fn merge(self, row: &[f32], totals: &mut [f32]) {
        match self.op {
            Reduction::Max => rows::zip(row, totals, Vector::max),
            Reduction::Min => rows::zip(row, totals, Vector::min),
            Reduction::Product => rows::zip(row, totals, Vector::mul),
            Reduction::Sum | Reduction::Mean => rows::add_to(row, totals),
        }
    }

    fn of_floats(self, values: &[f32], scratch: &mut [f32], totals: &mut [f32]) {
        let neutral = match self.op {
            Reduction::Max => f32::NEG_INFINITY,
            Reduction::Min => f32::INFINITY,
            Reduction::Product => 1.0,
            Reduction::Sum | Reduction::Mean => 0.0,
        };
        match (self.op, &mut *totals) {
            (Reduction::Max, [total]) => *total = rows::fold(values, neutral, Vector::max, Vector::max),
            (Reduction::Min, [total]) => *total = rows::fold(values, neutral, Vector::min, Vector::min),
            (Reduction::Product, [total]) => *total = rows::fold(values, neutral, Vector::mul, Vector::mul),
            (_, [total]) => *total = rows::sum(values),
            _ => {
                let scratch = &mut scratch[..self.breadth()];
                fill(scratch, neutral);
                values.chunks(scratch.len()).for_each(|row| self.merge(row, scratch));
                fill(totals, neutral);
                scratch.chunks(self.inner).for_each(|row| self.merge(row, totals));
            }
        }
    }

    /// `values` is a dense row for each of `totals`.
    fn of_short_rows(self, values: &[f32], scratch: &mut [f32], totals: &mut [f32]) {
        let breadth = BREADTH / 2;
        for (values, totals) in values.chunks(breadth * self.length).zip(totals.chunks_mut(breadth)) {
            let (values, column) = (bytemuck::must_cast_slice(values), &mut scratch[..totals.len()]);
            convert::load(DType::F32, values, 0, self.length, totals);
            for start in 1..self.length {
                convert::load(DType::F32, values, start, self.length, column);
                self.merge(column, totals);
            }
        }
    }

    fn of_longs(self, values: &[i64], totals: &mut [i64]) {
        #[inline(never)]
        fn fold(values: &[i64], totals: &mut [i64], combine: impl Fn(i64, i64) -> i64) {
            let (first, rest) = values.split_at(totals.len());
            if let [total] = totals {
                return *total = rest.iter().copied().fold(first[0], combine);
            }
            totals.copy_from_slice(first);
            for row in rest.chunks_exact(first.len()) {
                totals.iter_mut().zip(row).for_each(|(total, &value)| *total = combine(*total, value));
            }
        }
        match self.op {
            Reduction::Max => fold(values, totals, i64::max),
            Reduction::Min => fold(values, totals, i64::min),
            Reduction::Product => fold(values, totals, i64::wrapping_mul),
            Reduction::Sum | Reduction::Mean => fold(values, totals, i64::wrapping_add),
        }
        if self.op == Reduction::Mean {
            totals.iter_mut().for_each(|total| *total /= self.length as i64);
        }
    }
}
