//! Attention, a few queries at a time, so that their scores never leave the cache. Keys that none of them sees are
//! skipped. When one token is decoded, the heads that share keys go together as its queries, so each key is read once.

use super::Lowering;
use super::product::{FEW_ROWS, row_times};
use crate::planner::Task;
use crate::split::{Grain, Part};
use std::ops::Range;
use weft_graph::{Attention, DType, Node, Result};
use weft_kernels::bytes::{typed, typed_mut};
use weft_kernels::convert;
use weft_kernels::gemm::{Arithmetic, COLUMN_GROUP, Columns, Panels, ROW_GROUP, Rows, fetch, multiply};
use weft_kernels::gemv::{self, Lines};
use weft_kernels::pack::Packer;
use weft_kernels::rows;
use weft_kernels::view::{Axes, View, pick};

const MAX_QUERIES: usize = 4 * ROW_GROUP;

/// Matrices with the output's leading axes.
struct Heads {
    view: View,
    starts: Axes,
    /// For keys and values, when there are enough queries to repay packing.
    packer: Option<Packer>,
    /// The size of one key or value if each is contiguous, and otherwise zero.
    line_length: usize,
}

impl Heads {
    fn new(view: View) -> Heads {
        Heads { starts: view.axes(0..view.rank() - 2), view, packer: None, line_length: 0 }
    }

    fn row_stride(&self) -> usize {
        self.view.strides[self.view.rank() - 2]
    }

    fn floats<'a>(&self, buffer: &'a [u8], head: usize) -> &'a [f32] {
        &self.view.floats(buffer)[self.starts.offset(head)..]
    }

    /// In floats.
    fn packed_size(&self) -> usize {
        let widened = if self.view.dtype == DType::F16 { gemv::BLOCK.saturating_mul(self.line_length) } else { 0 };
        self.packer.as_ref().map_or(widened, |packer| packer.bytes / 4)
    }

    /// Packs one head, unless `packed` has it from the `previous` one, as in grouped attention.
    fn prepared<'a>(
        &'a self,
        buffer: &'a [u8],
        head: usize,
        previous: Option<usize>,
        packed: &'a mut [f32],
    ) -> Head<'a> {
        let bytes = &buffer[self.row_start(head, 0) * self.view.dtype.width()..];
        if let Some(packer) = &self.packer
            && previous.is_none_or(|previous| self.starts.offset(previous) != self.starts.offset(head))
        {
            packer.run(bytes, bytemuck::must_cast_slice_mut(packed));
        }
        Head { heads: self, bytes, packed }
    }

    fn columns(&self) -> usize {
        self.view.shape[self.view.rank() - 1]
    }

    fn column_stride(&self) -> usize {
        self.view.strides[self.view.rank() - 1]
    }

    /// Where a row starts in the view's buffer.
    fn row_start(&self, head: usize, row: usize) -> usize {
        self.view.offset + self.starts.offset(head) + row * self.row_stride()
    }

    /// Some columns of one row, by way of `spare` unless they are contiguous.
    fn row<'a>(&self, buffer: &'a [u8], start: usize, columns: Range<usize>, spare: &'a mut [f32]) -> &'a [f32] {
        let (stride, spare) = (self.column_stride(), &mut spare[..columns.len()]);
        let floats = &typed(buffer)[start + columns.start * stride..];
        if stride == 1 {
            return &floats[..spare.len()];
        }
        convert::load(DType::F32, bytemuck::must_cast_slice(floats), 0, stride, spare);
        spare
    }
}

/// The keys or the values of one head, as the right side of a product.
struct Head<'a> {
    heads: &'a Heads,
    bytes: &'a [u8],
    /// Or room to widen a block of float16 lines.
    packed: &'a mut [f32],
}

impl Head<'_> {
    /// A block of the contiguous keys or values, which start `stride` apart: from `first`, and before `end`.
    fn lines(&mut self, first: usize, end: usize, stride: usize) -> Lines<'_> {
        let (length, count) = (self.heads.line_length, gemv::BLOCK.min(end - first));
        if self.heads.view.dtype == DType::F32 {
            let floats = &typed(self.bytes)[first * stride..];
            if stride == length {
                fetch(bytemuck::must_cast_slice(&floats[..count * length]));
            }
            return Lines { floats, stride, length, count };
        }
        let run = if stride == length { count * length } else { length };
        for (index, floats) in self.packed[..count * length].chunks_exact_mut(run).enumerate() {
            convert::load(DType::F16, self.bytes, (first + index) * stride, 1, floats);
        }
        Lines { floats: self.packed, stride: length, length, count }
    }

    fn packed(&self, first: usize) -> &[u8] {
        bytemuck::must_cast_slice(&self.packed[first..])
    }

    /// Writes the scores of `queries` against at least the transposed `keys`, to rows that have room for all keys.
    fn score(&mut self, queries: Rows, keys: &Range<usize>, scores: &mut [f32]) {
        let (length, view) = (self.heads.columns(), &self.heads.view);
        if self.heads.line_length > 0 {
            for first in keys.clone().step_by(gemv::BLOCK) {
                gemv::dots(
                    queries,
                    self.lines(first, keys.end, self.heads.column_stride()),
                    &mut scores[first..],
                    length,
                );
            }
            return;
        }
        if self.heads.packer.is_none() {
            let matrix = &typed(self.bytes)[keys.start * self.heads.column_stride()..];
            for (&start, scores) in queries.starts.iter().zip(scores.chunks_exact_mut(length)) {
                row_times(&queries.words[start..][..queries.depth], matrix, view, &mut scores[keys.clone()]);
            }
            return;
        }
        // Packed columns are cut only between groups, and the last group takes the remainder.
        let last_group = (length / COLUMN_GROUP).saturating_sub(1) * COLUMN_GROUP;
        let first = (keys.start / COLUMN_GROUP * COLUMN_GROUP).min(last_group);
        let end = if keys.end > last_group { length } else { keys.end.next_multiple_of(COLUMN_GROUP) };
        let columns = Columns::floats(self.packed(first * queries.depth), end - first);
        multiply(queries, columns, &mut scores[first..], length);
    }

    /// Writes `weights` times the values from row `first` on.
    fn mix(&mut self, weights: Rows, first: usize, output: &mut [f32], stride: usize) {
        let (width, view) = (self.heads.columns(), &self.heads.view);
        if self.heads.line_length > 0 {
            (0..weights.starts.len()).for_each(|row| convert::fill(&mut output[row * stride..][..width], 0.0));
            for done in (0..weights.depth).step_by(gemv::BLOCK) {
                let lines = self.lines(first + done, first + weights.depth, self.heads.row_stride());
                gemv::add_weighted(Rows { words: &weights.words[done..], ..weights }, lines, output, stride);
            }
            return;
        }
        if self.heads.packer.is_none() {
            let matrix = &typed(self.bytes)[first * self.heads.row_stride()..];
            for (row, &start) in weights.starts.iter().enumerate() {
                row_times(&weights.words[start..][..weights.depth], matrix, view, &mut output[row * stride..][..width]);
            }
            return;
        }
        // Each panel holds all the rows, so some of them are one run only within a panel.
        let length = view.shape[view.rank() - 2];
        for (start, breadth, count) in Panels::new(width).kinds(Arithmetic::Float) {
            for column in (start..).step_by(breadth).take(count) {
                let panel = self.packed(column * length + first * breadth);
                multiply(weights, Columns::floats(panel, breadth.min(width - column)), &mut output[column..], stride);
            }
        }
    }
}

struct Kernel {
    options: Attention,
    /// The node's inputs, in order, with the keys transposed.
    inputs: Vec<Heads>,
    y: Heads,
    queries: usize,
    /// Queries that go at once.
    block: usize,
}

impl Kernel {
    fn run(&self, part: Part) {
        let (Kernel { options, y, .. }, [q, k, v]) = (self, [0, 1, 2].map(|index| &self.inputs[index]));
        let (reads, length, step) = (part.reads, k.columns(), y.row_stride());
        let (optional, buffers) = (options.optional(&self.inputs), options.optional(reads));
        let [mask, sinks, bounds] = [0, 1, 2].map(|index| optional[index].zip(buffers[index].copied()));
        let (packed_keys, rest) = part.scratch.split_at_mut(k.packed_size());
        let (packed_values, rest) = rest.split_at_mut(v.packed_size());
        let (spare, scores) = rest.split_at_mut(length);
        let [query_starts, score_starts]: [[usize; MAX_QUERIES]; 2] =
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
            let mut keys = k.prepared(reads[1], head, previous, packed_keys);
            let mut values = v.prepared(reads[2], head, previous, packed_values);
            previous = Some(head);
            let visible = |query: usize| {
                let Some((bounds, buffer)) = bounds else { return 0..length };
                let pair = &typed::<i32>(buffer)[bounds.row_start(head, query)..];
                Attention::visible([pair[0], pair[bounds.column_stride()]], length)
            };
            for first in (first..end).step_by(self.block) {
                let count = self.block.min(end - first);
                let seen = (first..first + count).map(visible).filter(|own| !own.is_empty());
                let span = seen.reduce(|all, own| all.start.min(own.start)..all.end.max(own.end)).unwrap_or(0..0);
                if !span.is_empty() {
                    let words = &q.floats(reads[0], head)[first * q.row_stride()..];
                    keys.score(Rows::plain(words, &query_starts[..count], q.columns()), &span, scores);
                }

                let mut totals = [0.0; MAX_QUERIES];
                for ((query, total), scores) in (first..).zip(&mut totals[..count]).zip(scores.chunks_exact_mut(length))
                {
                    let own = Some(visible(query)).filter(|own| !own.is_empty()).unwrap_or(span.start..span.start);
                    let mask =
                        mask.map(|(mask, buffer)| mask.row(buffer, mask.row_start(head, query), own.clone(), spare));
                    let sink = sinks.map(|(sinks, buffer)| typed::<f32>(buffer)[sinks.row_start(head, query)]);
                    *total = rows::weigh(&mut scores[own.clone()], mask, sink, options);
                    convert::fill(&mut scores[span.start..own.start], 0.0);
                    convert::fill(&mut scores[own.end..span.end], 0.0);
                }

                let output = &mut typed_mut::<f32>(part.output)[start + first * step - part.range.start..];
                // Over no keys, this writes zeros.
                values.mix(
                    Rows::plain(&scores[span.start..], &score_starts[..count], span.len()),
                    span.start,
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
    /// Whether `node` can read float16 keys or values from `halves`, with no float32 copy of them.
    pub(super) fn attends_in_place(&self, node: &Node, halves: &View) -> bool {
        let (q, last) = (self.fact(node.inputs[0]), halves.rank() - 1);
        let is_filled = node.inputs.iter().all(|&input| self.fact(input).count().size() != Some(0));
        let are_few = q.dim(-2).size().is_some_and(|queries| queries <= FEW_ROWS);
        is_filled && are_few && halves.strides[last] == 1 && halves.shape[last] > 1
    }

    /// One key or value lies along the axis that is `line` from the last.
    fn right_side(&mut self, matrices: &View, batch: &[usize], is_packed: bool, line: usize) -> Result<Heads> {
        let (rank, line) = (matrices.rank(), matrices.rank() - 1 - line);
        let is_in_place = !is_packed && matrices.strides[line] == 1;
        let matrices = if is_packed || is_in_place { matrices.clone() } else { self.thin_matrix(matrices)? };
        let mut heads = Heads::new(matrices.broadcast(&[batch, &matrices.shape[rank - 2..]].concat()));
        if is_in_place {
            heads.line_length = matrices.shape[line];
        } else if is_packed {
            let [shape, strides] = [&matrices.shape, &matrices.strides].map(|list| [&[1], &list[rank - 2..]].concat());
            heads.packer = Some(Packer::new(&View { shape, strides, ..matrices }, Arithmetic::Float)?);
        }
        Ok(heads)
    }

    pub(super) fn attention(&mut self, node: &Node, options: Attention, shape: &[usize]) -> Result<View> {
        let rank = shape.len();
        let [q, k, v] = [0, 1, 2].map(|index| self.view(node.inputs[index]));
        let (depth, length, is_packed) = (q.shape[q.rank() - 1], k.shape[k.rank() - 2], shape[rank - 2] > FEW_ROWS);
        // Grouped heads with one query each change places with the axis of queries.
        let is_shared = |view: &View| view.rank() < 3 || view.shape[view.rank() - 3] == 1;
        let mut swap = Vec::from_iter(0..rank);
        if rank > 2 && shape[rank - 2] == 1 && is_shared(&k) && is_shared(&v) {
            swap.swap(rank - 3, rank - 2);
        }
        let per_query = |view: View, columns: usize| {
            Heads::new(view.broadcast(&[&shape[..rank - 1], &[columns]].concat()).permuted(&swap))
        };
        let shape = &pick(shape, &swap);
        let (batch, queries, width) = (&shape[..rank - 2], shape[rank - 2], shape[rank - 1]);
        let q = per_query(self.planner.dense_from(&q, q.rank() - 1)?, depth);
        let k =
            self.right_side(&k.permuted(&weft_kernels::view::with_last(k.rank() - 2, k.rank())), batch, is_packed, 1)?;
        let v = self.right_side(&v, batch, is_packed, 0)?;

        // Stored like the queries, so that merging the heads again is free.
        let mut order = q.view.memory_order();
        order.retain(|&axis| axis != rank - 1);
        order.push(rank - 1);
        let stored = pick(shape, &order);
        let y = Heads::new(View::dense(q.view.place, DType::F32, &stored).unpermuted(&order));
        let block = if length > 512 { MAX_QUERIES / 2 } else { MAX_QUERIES }.min(queries);
        let scratch = k.packed_size().saturating_add(v.packed_size()).saturating_add(length.saturating_mul(block + 1));
        let flops = 2.0 * (y.starts.count() * queries) as f64 * length as f64 * (depth + width) as f64;
        let mut inputs = vec![q, k, v];
        for (input, columns) in options.optional(&node.inputs).into_iter().zip([length, 1, 2]) {
            inputs.extend(input.map(|&input| per_query(self.view(input), columns)));
        }
        let reads: Vec<_> = inputs.iter().map(|heads| heads.view.place).collect();
        let task = Task { scratch, flops, ..Task::new("attention", &reads, DType::F32, &stored) };
        // Every part packs the keys and values of the heads that it touches.
        let grain = Grain { unit: width, efficient_units: y.starts.count().saturating_mul(8 * MAX_QUERIES) };
        let kernel = Kernel { options, inputs, y, queries, block };
        Ok(self
            .planner
            .shared_step(task, grain, Box::new(move |part| kernel.run(part)))?
            .unpermuted(&order)
            .permuted(&swap))
    }
}
