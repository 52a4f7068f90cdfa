//! Products by chosen experts. Rows are sorted by expert, so that each chosen matrix is read once, by the kernels of
//! an ordinary product, and the results are then put back in order.

use super::Lowering;
use super::blockwise::Operands;
use crate::planner::Task;
use crate::split::{Grain, Part};
use weft_graph::{BlockFormat, DType, Result, Tensor, geometry, try_collect};
use weft_kernels::blockwise::{Layout, STRETCH};
use weft_kernels::bytes::{typed, typed_mut};
use weft_kernels::gemm::{COLUMN_GROUP, Columns, MAX_BLOCK, Rows, multiply};
use weft_kernels::q4::Sums;
use weft_kernels::view::View;

/// An entry of each of three lists.
type Route = [u32; 3];
/// For each sorted row: its expert, and the input row that it copies.
const EXPERT: usize = 0;
const SOURCE: usize = 1;
/// For each output row: the sorted row that has its result.
const SORTED: usize = 2;

/// Calls `visit` with each stretch of `part` that has one expert. The routes are the part's last read.
fn for_each_expert(part: Part, columns: usize, visit: &dyn Fn(usize, Part)) {
    let routes = &typed::<Route>(part.reads[part.reads.len() - 1])[..part.range.end.div_ceil(columns)];
    let mut start = part.range.start;
    for rows in routes[start / columns..].chunk_by(|a, b| a[EXPERT] == b[EXPERT]) {
        let range = start..((start / columns + rows.len()) * columns).min(part.range.end);
        let output = &mut part.output[4 * (start - part.range.start)..][..4 * range.len()];
        start = range.end;
        visit(rows[0][EXPERT] as usize, Part { reads: part.reads, range, output, scratch: part.scratch });
    }
}

impl Lowering<'_> {
    pub(super) fn grouped_matmul(
        &mut self,
        index: usize,
        format: Option<BlockFormat>,
        shape: &[usize],
    ) -> Result<View> {
        let inputs = &self.graph.nodes[index].inputs;
        let (a, ids) = (self.dense_views(&inputs[..1])?.remove(0), self.dense_views(&inputs[2..3])?.remove(0));
        let (count, depth, columns) = (ids.count(), a.shape[2], shape[2]);
        let routes = self.sort_by_expert(ids, self.shape(inputs[1])[0], shape[1] / a.shape[1])?;
        let rows = self.pick_rows(a, &routes, &[count, depth], SOURCE)?;
        let (stored, flops) = ([count, columns], 2.0 * depth as f64 * (count * columns) as f64);
        let by_rows = Grain { unit: columns, efficient_units: MAX_BLOCK };
        let starts = try_collect((0..count).map(|row| row * depth))?;
        let products = match format {
            None => {
                let packed = self.packed(index, 1)?;
                let (reads, bytes) = ([rows.place, packed.place, routes.place], packed.shape[1]);
                let product = move |expert: usize, part: Part| {
                    let weights = Columns::floats(&part.reads[1][expert * bytes..][..bytes], columns);
                    let (starts, output) = (&starts[part.items(columns)], typed_mut::<f32>(part.output));
                    for (starts, output) in
                        starts.chunks(MAX_BLOCK).zip(output.chunks_mut(MAX_BLOCK.min(count) * columns))
                    {
                        multiply(Rows::plain(typed(part.reads[0]), starts, depth), weights, output, columns);
                    }
                };
                let task = Task { flops, ..Task::new("grouped matmul", &reads, DType::F32, &stored) };
                self.planner.shared_step(
                    task,
                    by_rows,
                    Box::new(move |part| for_each_expert(part, columns, &product)),
                )?
            }
            Some(BlockFormat { bits, block, may_round }) => {
                let layout = Layout { bits, block, depth };
                let rounded = (may_round && layout.suits_bytes()).then(Sums::fastest);
                let rows = if let Some(sums) = rounded { self.round_to_bytes(rows, depth, sums)? } else { rows };
                let views = [vec![rows], self.dense_views(&[&inputs[1..2], &inputs[3..]].concat())?].concat();
                let reads: Vec<_> = views.iter().chain([&routes]).map(|view| view.place).collect();
                let sizes: Vec<usize> =
                    views.iter().map(|view| view.count() / view.shape[0] * view.dtype.width()).collect();
                let operands = Operands { views, layout, columns };
                // One token's rows are too few to give each thread its own, so they are cut.
                let is_cut = shape[0] == 1 && operands.suits_few_rows(1, rounded);
                let scratch = operands.scratch(true, rounded).max(operands.scratch(false, rounded));
                let product = move |expert: usize, part: Part| {
                    let mut reads = [part.reads[0]; 4];
                    (1..sizes.len()).for_each(|table| reads[table] = &part.reads[table][expert * sizes[table]..]);
                    let is_by_row = is_cut || operands.suits_few_rows(part.items(columns).len(), rounded);
                    operands.run(Part { reads: &reads, ..part }, is_by_row, rounded, &starts, &mut |_, _| {});
                };
                let grain = if is_cut {
                    Grain { unit: COLUMN_GROUP, efficient_units: STRETCH / COLUMN_GROUP }
                } else {
                    by_rows
                };
                let task =
                    Task { scratch, flops, ..Task::new("quantised grouped matmul", &reads, DType::F32, &stored) };
                self.planner.shared_step(task, grain, Box::new(move |part| for_each_expert(part, columns, &product)))?
            }
        };
        self.pick_rows(products, &routes, shape, SORTED)
    }

    /// A [`Route`] for each of `ids`, of which each `sharing` in turn read one input row.
    fn sort_by_expert(&mut self, ids: View, experts: usize, sharing: usize) -> Result<View> {
        let (reads, shape) = ([ids.place], [ids.count(), size_of::<Route>()]);
        let task = Task { scratch: experts + 1, ..Task::new("sort by expert", &reads, DType::U8, &shape) };
        self.planner.step(task, move |io| {
            let bytes = &io.reads[0][ids.offset * ids.dtype.width()..][..ids.count() * ids.dtype.width()];
            let chosen = Tensor::from_slice(ids.dtype, &ids.shape, bytes)?.to_ints()?;
            let (routes, next) = (typed_mut::<Route>(io.output), bytemuck::must_cast_slice_mut::<_, u32>(io.scratch));
            next.fill(0);
            for &id in &chosen {
                next[geometry::index(id, experts)? + 1] += 1;
            }
            (0..experts).for_each(|expert| next[expert + 1] += next[expert]);
            for (row, &id) in chosen.iter().enumerate() {
                let expert = geometry::index(id, experts)?;
                let (sorted, route) = (next[expert], &mut routes[next[expert] as usize]);
                (route[EXPERT], route[SOURCE]) = (expert as u32, (row / sharing) as u32);
                routes[row][SORTED] = sorted;
                next[expert] += 1;
            }
            Ok(())
        })
    }

    /// The rows of dense `x` that one list of the routes names.
    fn pick_rows(&mut self, x: View, routes: &View, shape: &[usize], list: usize) -> Result<View> {
        let (reads, width) = ([x.place, routes.place], shape[shape.len() - 1]);
        self.planner.step(Task::new("gather", &reads, DType::F32, shape), move |io| {
            for (target, route) in typed_mut::<f32>(io.output).chunks_exact_mut(width).zip(typed::<Route>(io.reads[1]))
            {
                target.copy_from_slice(&x.floats(io.reads[0])[route[list] as usize * width..][..width]);
            }
            Ok(())
        })
    }
}
