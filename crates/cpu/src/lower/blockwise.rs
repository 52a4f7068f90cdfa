//! Products with weights that are quantised in blocks.

use super::Lowering;
use super::elementwise::{Finish, natural};
use crate::kernel::blockwise::{Blocks, Layout};
use crate::kernel::product::{Columns, ROW_GROUP, Rows, multiply};
use crate::plan::typed_mut;
use crate::planner::Task;
use crate::split::{Grain, Part};
use crate::view::View;
use weft_graph::{DType, Node, Result, try_collect};

/// From this many rows, expanding the weights to floats repays its cost.
const MANY_ROWS: usize = 16;
/// Columns that are expanded at a time: two panels, which stay in cache.
const EXPANDED_COLUMNS: usize = 24;

/// The dense inputs of a `BlockMatMul`.
struct Operands {
    views: Vec<View>,
    layout: Layout,
    columns: usize,
}

impl Operands {
    fn weights<'a>(&self, reads: &[&'a [u8]]) -> Blocks<'a> {
        let (codes, scales) = (&reads[1][self.views[1].offset..], self.views[2].floats(reads[2]));
        Blocks { codes, scales, zeros: self.views.get(3).map(|zeros| zeros.floats(reads[3])), layout: self.layout }
    }

    /// A part may begin and end within a row.
    fn row_by_row(&self, part: Part, finish: Finish) {
        let (weights, depth, output) = (self.weights(part.reads), self.layout.depth, typed_mut::<f32>(part.output));
        let mut done = 0;
        while done < output.len() {
            let (row, column) = ((part.range.start + done) / self.columns, (part.range.start + done) % self.columns);
            let length = (self.columns - column).min(output.len() - done);
            let values = &self.views[0].floats(part.reads[0])[row * depth..][..depth];
            weights.times_row(values, column, part.scratch, &mut output[done..][..length]);
            done += length;
        }
        finish(output, part.range.start);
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
    pub(super) fn block_matmul(&mut self, node: &Node, bits: usize, block: usize, shape: &[usize]) -> Result<View> {
        let views = self.dense_views(&node.inputs)?;
        let (depth, columns) = (views[0].shape[views[0].rank() - 1], shape[shape.len() - 1]);
        let (layout, rows) = (Layout { bits, block, depth }, views[0].count() / depth);
        let reads: Vec<_> = views.iter().map(|view| view.place).collect();
        let flops = 2.0 * depth as f64 * (rows * columns) as f64;
        let task = |name, scratch| Task { scratch, flops, ..Task::new(name, &reads, DType::F32, shape) };
        let (operands, order) = (Operands { views, layout, columns }, natural(shape.len()));
        if rows < MANY_ROWS && layout.suits_integers() {
            let (task, grain) =
                (task("quantised matvec", layout.row_scratch()), Grain { unit: 16, efficient_units: 32 });
            return self.produce(task, &order, grain, Box::new(move |part, finish| operands.row_by_row(part, finish)));
        }
        let starts = try_collect((0..rows).map(|row| row * depth))?;
        let task = task("quantised matmul", depth.saturating_mul(EXPANDED_COLUMNS));
        let grain = Grain { unit: columns, efficient_units: 20 * ROW_GROUP };
        self.produce(task, &order, grain, Box::new(move |part, finish| operands.expanded(&starts, part, finish)))
    }
}
