//! Products with float weights that stay in fewer bits.

use super::Lowering;
use super::elementwise::{Finish, natural};
use crate::planner::Task;
use crate::split::{Grain, Part};
use weft_graph::{DType, Result, try_collect};
use weft_kernels::bytes::typed_mut;
use weft_kernels::compact::Matrix;
use weft_kernels::gemm::{COLUMN_GROUP, Columns, MAX_BLOCK, Rows, even_block, multiply};
use weft_kernels::view::View;

impl Lowering<'_> {
    pub(super) fn compact_matmul(&mut self, index: usize, matrix: Matrix, shape: &[usize]) -> Result<View> {
        let a = self.dense_views(&self.graph.nodes[index].inputs[..1])?.remove(0);
        let (Matrix { depth, columns, .. }, reads) = (matrix, [a.place, self.packed(index, 1)?.place]);
        let starts = try_collect((0..a.count() / depth).map(|row| row * depth))?;
        let (flops, is_one_row) = (2.0 * a.count() as f64 * columns as f64, starts.len() == 1);
        let scratch = depth.saturating_mul(2 * COLUMN_GROUP);
        let task = Task { scratch, flops, ..Task::new("compact matmul", &reads, DType::F32, shape) };
        let grain = match is_one_row {
            true => Grain { unit: COLUMN_GROUP, efficient_units: 16 },
            false => Grain { unit: columns, efficient_units: MAX_BLOCK },
        };
        let kernel = move |part: Part, finish: Finish| {
            let (rows, own) = if is_one_row { (0..1, part.range.clone()) } else { (part.items(columns), 0..columns) };
            let height = even_block(rows.len());
            let blocks = typed_mut::<f32>(part.output).chunks_mut(height * own.len());
            for (row, output) in rows.step_by(height).zip(blocks) {
                let left = Rows::plain(a.floats(part.reads[0]), &starts[row..][..output.len() / own.len()], depth);
                let mut first = own.start;
                while first < own.end {
                    // The last group takes the remainder.
                    let count = if own.end - first < 2 * COLUMN_GROUP { own.end - first } else { COLUMN_GROUP };
                    matrix.expand(part.reads[1], first, count, part.scratch);
                    let right = Columns::floats(bytemuck::must_cast_slice(&part.scratch[..]), count);
                    multiply(left, right, &mut output[first - own.start..], columns);
                    first += count;
                }
                finish(output, row * columns + own.start);
            }
        };
        self.produce(task, &natural(shape.len()), grain, Box::new(kernel))
    }
}
