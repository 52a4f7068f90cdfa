//! Attention, a few queries at a time, so that their scores never leave the cache.

use super::Lowering;
use super::product::{FEW_ROWS, row_times};
use crate::kernel::convert;
use crate::kernel::pack::Packer;
use crate::kernel::product::{Arithmetic, Columns, ROW_GROUP, Rows, multiply};
use crate::kernel::rows;
use crate::kernel::simd::Vector;
use crate::plan::typed_mut;
use crate::planner::Task;
use crate::split::{Grain, Part};
use crate::view::{Axes, View, pick};
use weft_graph::{DType, Node, Result};

const MOST_QUERIES: usize = 4 * ROW_GROUP;

/// Matrices with the output's leading axes.
struct Heads {
    view: View,
    starts: Axes,
    /// For keys and values, when there are enough queries to repay packing.
    packer: Option<Packer>,
}

impl Heads {
    fn new(view: View) -> Heads {
        Heads { starts: view.axes(0..view.rank() - 2), view, packer: None }
    }

    fn row_stride(&self) -> usize {
        self.view.strides[self.view.rank() - 2]
    }

    fn floats<'a>(&self, buffer: &'a [u8], head: usize) -> &'a [f32] {
        &self.view.floats(buffer)[self.starts.offset(head)..]
    }

    /// In floats.
    fn packed_size(&self) -> usize {
        self.packer.as_ref().map_or(0, |packer| packer.bytes / 4)
    }

    /// Packs one head, unless `packed` has it from the `previous` one, as in grouped attention.
    fn prepare(&self, buffer: &[u8], head: usize, previous: Option<usize>, packed: &mut [f32]) {
        if let Some(packer) = &self.packer
            && previous.is_none_or(|previous| self.starts.offset(previous) != self.starts.offset(head))
        {
            packer.run(bytemuck::must_cast_slice(self.floats(buffer, head)), bytemuck::must_cast_slice_mut(packed));
        }
    }

    fn columns(&self) -> usize {
        self.view.shape[self.view.rank() - 1]
    }

    /// `left` times one head.
    fn multiply(&self, left: Rows, buffer: &[u8], head: usize, packed: &[f32], output: &mut [f32], stride: usize) {
        if self.packer.is_some() {
            return multiply(left, Columns::floats(bytemuck::must_cast_slice(packed), self.columns()), output, stride);
        }
        for (row, &start) in left.starts.iter().enumerate() {
            let output = &mut output[row * stride..][..self.columns()];
            row_times(&left.words[start..][..left.depth], self.floats(buffer, head), &self.view, output);
        }
    }

    /// One row, by way of `spare` unless it is contiguous.
    fn row<'a>(&self, buffer: &'a [u8], head: usize, row: usize, spare: &'a mut [f32]) -> &'a [f32] {
        let floats = &self.floats(buffer, head)[row * self.row_stride()..];
        match self.view.strides[self.view.rank() - 1] {
            1 => &floats[..spare.len()],
            stride => {
                convert::load(DType::F32, bytemuck::must_cast_slice(floats), 0, stride, spare);
                spare
            }
        }
    }
}

struct Attention {
    q: Heads,
    /// Transposed.
    k: Heads,
    v: Heads,
    mask: Option<Heads>,
    y: Heads,
    scale: f32,
    zero_masked_rows: bool,
    queries: usize,
    /// Queries that go at once.
    block: usize,
}

impl Attention {
    fn run(&self, part: Part) {
        let Attention { q, k, v, y, .. } = self;
        let (reads, length, step) = (part.reads, k.columns(), y.row_stride());
        let (packed_keys, rest) = part.scratch.split_at_mut(k.packed_size());
        let (packed_values, rest) = rest.split_at_mut(v.packed_size());
        let (spare, scores) = rest.split_at_mut(length);
        let [query_starts, score_starts]: [[usize; MOST_QUERIES]; 2] =
            [q.row_stride(), length].map(|stride| std::array::from_fn(|row| row.wrapping_mul(stride)));
        let mut previous = None;
        for head in 0..y.starts.count() {
            // This head's queries whose results lie in the part.
            let start = y.starts.offset(head);
            let [first, end] =
                [part.range.start, part.range.end].map(|at| at.saturating_sub(start).div_ceil(step).min(self.queries));
            if first == end {
                continue;
            }
            k.prepare(reads[1], head, previous, packed_keys);
            v.prepare(reads[2], head, previous, packed_values);
            previous = Some(head);
            for first in (first..end).step_by(self.block) {
                let count = self.block.min(end - first);
                let words = &q.floats(reads[0], head)[first * q.row_stride()..];
                k.multiply(
                    Rows::plain(words, &query_starts[..count], q.columns()),
                    reads[1],
                    head,
                    packed_keys,
                    scores,
                    length,
                );

                let mut totals = [0.0; MOST_QUERIES];
                for (row, scores) in scores.chunks_exact_mut(length).take(count).enumerate() {
                    let mask = self.mask.as_ref().map(|mask| mask.row(reads[3], head, first + row, spare));
                    totals[row] = weigh(scores, mask, self.scale, self.zero_masked_rows);
                }

                let output = &mut typed_mut::<f32>(part.output)[start + first * step - part.range.start..];
                v.multiply(
                    Rows::plain(scores, &score_starts[..count], length),
                    reads[2],
                    head,
                    packed_values,
                    output,
                    step,
                );
                for (row, total) in totals[..count].iter().enumerate() {
                    rows::scale(&mut output[row * step..][..y.columns()], 1.0 / total);
                }
            }
        }
    }
}

impl Lowering<'_> {
    fn right_side(&mut self, matrices: &View, batch: &[usize], queries: usize) -> Result<Heads> {
        let rank = matrices.rank();
        let matrices = if queries <= FEW_ROWS { self.thin_matrix(matrices)? } else { matrices.clone() };
        let mut heads = Heads::new(matrices.broadcast(&[batch, &matrices.shape[rank - 2..]].concat()));
        if queries > FEW_ROWS {
            let [shape, strides] = [&matrices.shape, &matrices.strides].map(|list| [&[1], &list[rank - 2..]].concat());
            heads.packer = Some(Packer::new(&View { shape, strides, ..matrices }, Arithmetic::Float)?);
        }
        Ok(heads)
    }

    pub(super) fn attention(
        &mut self,
        node: &Node,
        scale: f32,
        zero_masked_rows: bool,
        shape: &[usize],
    ) -> Result<View> {
        let rank = shape.len();
        let [q, k, v] = [0, 1, 2].map(|index| self.view(node.inputs[index]));
        let (batch, queries, width) = (&shape[..rank - 2], shape[rank - 2], shape[rank - 1]);
        let (depth, length) = (q.shape[q.rank() - 1], k.shape[k.rank() - 2]);
        let q = Heads::new(self.planner.dense_from(&q, q.rank() - 1)?.broadcast(&[batch, &[queries, depth]].concat()));
        let k = self.right_side(&k.permuted(&crate::view::with_last(k.rank() - 2, k.rank())), batch, queries)?;
        let v = self.right_side(&v, batch, queries)?;
        let mask = node
            .inputs
            .get(3)
            .map(|&mask| Heads::new(self.view(mask).broadcast(&[batch, &[queries, length]].concat())));

        // Stored like the queries, so that merging the heads again is free.
        let mut order = q.view.memory_order();
        order.retain(|&axis| axis != rank - 1);
        order.push(rank - 1);
        let stored = pick(shape, &order);
        let y = Heads::new(View::dense(q.view.place, DType::F32, &stored).unpermuted(&order));
        let block = if length > 512 { MOST_QUERIES / 2 } else { MOST_QUERIES }.min(queries);
        let reads: Vec<_> = [&q, &k, &v].into_iter().chain(&mask).map(|heads| heads.view.place).collect();
        let scratch = (k.packed_size() + v.packed_size()).saturating_add(length.saturating_mul(block + 1));
        let flops = 2.0 * (y.starts.count() * queries) as f64 * length as f64 * (depth + width) as f64;
        let task = Task { scratch, flops, ..Task::new("attention", &reads, DType::F32, &stored) };
        // Every part packs the keys and values of the heads that it touches.
        let grain = Grain { unit: width, efficient_units: y.starts.count().saturating_mul(8 * MOST_QUERIES) };
        let kernel = Attention { q, k, v, mask, y, scale, zero_masked_rows, queries, block };
        Ok(self.planner.shared_step(task, grain, Box::new(move |part| kernel.run(part)))?.unpermuted(&order))
    }
}

/// Turns one query's scores into weights, and gives the total that they have yet to be divided by.
fn weigh(scores: &mut [f32], mask: Option<&[f32]>, scale: f32, zero_masked_rows: bool) -> f32 {
    let mut factor = 1.0;
    match mask {
        Some(mask) => {
            let scale = Vector::splat(scale);
            rows::zip(mask, scores, move |mask, score| score.mul_add(scale, mask));
        }
        None if scale > 0.0 => factor = scale,
        None => rows::scale(scores, scale),
    }
    let largest = rows::largest(scores);
    if zero_masked_rows && largest == f32::NEG_INFINITY && !scores.iter().any(|score| score.is_nan()) {
        convert::fill(scores, 0.0);
        return 1.0;
    }
    rows::exponentiate(scores, largest, factor)
}
