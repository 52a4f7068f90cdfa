//! Products with weights that are quantised in blocks.

use super::Lowering;
use super::elementwise::{Finish, natural};
use crate::planner::Task;
use crate::split::{Grain, Part};
use std::ops::Range;
use weft_graph::{DType, Node, Result, try_collect};
use weft_kernels::blockwise::{Blocks, Layout, STRETCH};
use weft_kernels::bytes::{typed, typed_mut};
use weft_kernels::gemm::{Columns, MAX_BLOCK, ROW_GROUP, Rows, multiply};
use weft_kernels::q4::{BlockQ8, PANEL, PanelBlock, Q8_BLOCK, Sums, round_row};
use weft_kernels::view::View;

/// From this many rows, expanding the weights to floats repays its cost.
const MANY_ROWS: usize = 16;
/// The same for unpacking them to bytes.
const MANY_ROUNDED_ROWS: usize = 3;
/// Columns that are expanded at a time: two panels, which stay in cache.
const EXPANDED_COLUMNS: usize = 24;

/// The dense inputs of a `BlockMatMul`.
pub struct Operands {
    pub views: Vec<View>,
    pub layout: Layout,
    pub columns: usize,
}

impl Operands {
    /// Whether so many rows are best multiplied one at a time.
    pub fn suits_few_rows(&self, rows: usize, rounded: Option<Sums>) -> bool {
        if rounded.is_some() { rows < MANY_ROUNDED_ROWS } else { rows < MANY_ROWS && self.layout.suits_integers() }
    }

    /// The floats of scratch that [`Operands::run`] needs.
    pub fn scratch(&self, is_by_row: bool, rounded: Option<Sums>) -> usize {
        match (is_by_row, rounded) {
            (true, None) if self.layout.suits_integers() => self.layout.row_scratch(),
            (true, _) => 0,
            (false, Some(_)) => self.layout.depth.div_ceil(Q8_BLOCK).saturating_mul(size_of::<PanelBlock>() / 4),
            (false, None) => self.layout.depth.saturating_mul(EXPANDED_COLUMNS),
        }
    }

    /// `starts` has the place of each row.
    pub fn run(&self, part: Part, is_by_row: bool, rounded: Option<Sums>, starts: &[usize], finish: Finish) {
        match rounded {
            _ if is_by_row => self.row_by_row(part, finish, rounded),
            Some(sums) => self.unpacked(part, finish, sums),
            None => self.expanded(starts, part, finish),
        }
    }

    fn weights<'a>(&self, reads: &[&'a [u8]]) -> Blocks<'a> {
        let (codes, scales) = (&reads[1][self.views[1].offset..], self.views[2].floats(reads[2]));
        Blocks { codes, scales, zeros: self.views.get(3).map(|zeros| zeros.floats(reads[3])), layout: self.layout }
    }

    /// A part may begin and end within a row.
    fn row_by_row(&self, part: Part, finish: Finish, rounded: Option<Sums>) {
        let (weights, depth, output) = (self.weights(part.reads), self.layout.depth, typed_mut::<f32>(part.output));
        let mut done = 0;
        while done < output.len() {
            let (row, column) = ((part.range.start + done) / self.columns, (part.range.start + done) % self.columns);
            let length = (self.columns - column).min(output.len() - done);
            let output = &mut output[done..][..length];
            if let Some(sums) = rounded {
                weights.times_rounded_row(self.rounded_rows(part.reads, row..row + 1), sums, column, output);
            } else {
                let values = &self.views[0].floats(part.reads[0])[row * depth..][..depth];
                weights.times_row(values, column, part.scratch, output);
            }
            done += length;
        }
        finish(output, part.range.start);
    }

    fn rounded_rows<'a>(&self, reads: &[&'a [u8]], rows: Range<usize>) -> &'a [BlockQ8] {
        let chunks = self.layout.depth.div_ceil(Q8_BLOCK);
        &typed(reads[0])[rows.start * chunks..rows.end * chunks]
    }

    fn unpacked(&self, part: Part, finish: Finish, sums: Sums) {
        let (rows, weights, columns) = (part.items(self.columns), self.weights(part.reads), self.columns);
        let panel_blocks = &mut typed_mut::<PanelBlock>(bytemuck::must_cast_slice_mut(part.scratch))
            [..self.layout.depth.div_ceil(Q8_BLOCK)];
        let blocks = typed_mut::<f32>(part.output).chunks_mut(MAX_BLOCK.min(rows.len()) * columns);
        for (row, output) in rows.step_by(MAX_BLOCK).zip(blocks) {
            let chunks = self.rounded_rows(part.reads, row..row + output.len() / columns);
            for first in (0..columns).step_by(PANEL) {
                let count = PANEL.min(columns - first);
                weights.unpack_panel(first, count, panel_blocks);
                weights.times_panel(chunks, sums, panel_blocks, count, &mut output[first..], columns);
            }
            finish(output, row * columns);
        }
    }

    fn expanded(&self, starts: &[usize], part: Part, finish: Finish) {
        let (words, starts) = (self.views[0].floats(part.reads[0]), &starts[part.items(self.columns)]);
        let (weights, output) = (self.weights(part.reads), typed_mut::<f32>(part.output));
        for first in (0..self.columns).step_by(EXPANDED_COLUMNS) {
            let count = EXPANDED_COLUMNS.min(self.columns - first);
            weights.expand(first, count, part.scratch);
            let columns = Columns::floats(bytemuck::must_cast_slice(part.scratch), count);
            multiply(Rows::plain(words, starts, self.layout.depth), columns, &mut output[first..], self.columns);
        }
        finish(output, part.range.start);
    }
}

impl Lowering<'_> {
    /// Dense `rows` as [`BlockQ8`]s.
    pub(super) fn round_to_bytes(&mut self, rows: View, depth: usize, sums: Sums) -> Result<View> {
        let (shape, reads) = ([rows.count() / depth, depth.div_ceil(Q8_BLOCK) * size_of::<BlockQ8>()], [rows.place]);
        let kernel = move |part: Part| {
            let values = rows.floats(part.reads[0])[part.items(shape[1]).start * depth..].chunks(depth);
            values
                .zip(part.output.chunks_exact_mut(shape[1]))
                .for_each(|(row, bytes)| round_row(row, sums, typed_mut(bytes)));
        };
        let grain = Grain { unit: shape[1], efficient_units: 64 };
        self.planner.shared_step(Task::new("round to bytes", &reads, DType::U8, &shape), grain, Box::new(kernel))
    }

    pub(super) fn block_matmul(
        &mut self,
        node: &Node,
        bits: usize,
        block: usize,
        may_round: bool,
        shape: &[usize],
    ) -> Result<View> {
        let mut views = self.dense_views(&node.inputs)?;
        let (depth, columns) = (views[0].shape[views[0].rank() - 1], shape[shape.len() - 1]);
        let (layout, rows) = (Layout { bits, block, depth }, views[0].count() / depth);
        let rounded = (may_round && layout.suits_bytes()).then(Sums::fastest);
        if let Some(sums) = rounded {
            views[0] = self.round_to_bytes(views[0].clone(), depth, sums)?;
        }
        let reads: Vec<_> = views.iter().map(|view| view.place).collect();
        let flops = 2.0 * depth as f64 * (rows * columns) as f64;
        let operands = Operands { views, layout, columns };
        let is_by_row = operands.suits_few_rows(rows, rounded);
        let name = match (is_by_row, rounded) {
            (true, Some(_)) => "four-bit matvec",
            (true, None) => "quantised matvec",
            (false, Some(_)) => "four-bit matmul",
            (false, None) => "quantised matmul",
        };
        let scratch = operands.scratch(is_by_row, rounded);
        let task = Task { scratch, flops, ..Task::new(name, &reads, DType::F32, shape) };
        let grain = match is_by_row {
            true => Grain { unit: 16, efficient_units: STRETCH / 16 },
            false => Grain { unit: columns, efficient_units: 20 * ROW_GROUP },
        };
        let starts = try_collect((0..rows).map(|row| row * depth))?;
        let kernel = move |part: Part, finish: Finish| operands.run(part, is_by_row, rounded, &starts, finish);
        self.produce(task, &natural(shape.len()), grain, Box::new(kernel))
    }
}
