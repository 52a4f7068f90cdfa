//! Threads usually share a product by its rows, and each reads all the weights. With few rows that reading is the whole
//! cost, so each thread takes a strip of the columns, and the strips are then joined.

use super::Lowering;
use crate::planner::Task;
use crate::split::{Grain, Part, Split};
use weft_graph::Result;
use weft_kernels::gemm::{COLUMN_GROUP, Columns, multiply};
use weft_kernels::indirection::Indirection;
use weft_kernels::view::{View, pick};

/// With fewer rows for each thread, their tiles would not be full either.
const ROWS_A_THREAD: usize = 6;

/// How many strips to cut a float product into, if any.
pub fn count_strips(rows: usize, columns: usize, flops: f64) -> Option<usize> {
    let threads = Split::new(columns, Grain { unit: COLUMN_GROUP, efficient_units: 1 }, flops).threads;
    (threads > 1 && (2..ROWS_A_THREAD * threads).contains(&rows)).then_some(threads)
}

impl Lowering<'_> {
    /// `task` reads the input, one packed matrix and any bias. Its result is stored in `order`, with the columns last.
    pub(super) fn in_strips(
        &mut self,
        task: Task,
        order: &[usize],
        [strips, columns]: [usize; 2],
        indirection: Indirection,
        bias: Option<View>,
    ) -> Result<View> {
        let (stored, rows) = (pick(task.shape, order), task.shape.iter().product::<usize>() / columns);
        let edge =
            move |strip| if strip == strips { columns } else { columns / COLUMN_GROUP * strip / strips * COLUMN_GROUP };
        let stride = (0..strips).map(|strip| edge(strip + 1) - edge(strip)).max().unwrap_or(0);
        let kernel = move |part: Part| {
            for (strip, output) in part.items(rows * stride).zip(part.output.chunks_mut(4 * rows * stride)) {
                let own = edge(strip)..edge(strip + 1);
                let initial = bias.as_ref().map_or(&[][..], |bias| &bias.floats(part.reads[2])[own.clone()]);
                indirection.each(part.reads[0], 0.0, part.scratch, 0..rows, &mut |block| {
                    let packed = &part.reads[1][4 * own.start * block.rows.taps.len() * block.rows.depth..];
                    let columns = Columns { initial, ..Columns::floats(packed, own.len()) };
                    multiply(block.rows, columns, block.within(output, 0, stride), stride);
                });
            }
        };
        let task = Task { name: "product in strips", shape: &[strips, rows, stride], ..task };
        let all =
            self.planner.shared_step(task, Grain { unit: rows * stride, efficient_units: 1 }, Box::new(kernel))?;
        let placed = |strip: usize| {
            let own = all.clone().narrowed(0, strip, 1).narrowed(2, 0, edge(strip + 1) - edge(strip));
            (own, vec![0, 0, edge(strip)])
        };
        let joined =
            self.assemble("concat", (0..strips).map(placed).collect(), &[0, 1, 2], &[1, rows, columns], None)?;
        Ok(View::dense(joined.place, joined.dtype, &stored).unpermuted(order))
    }
}
