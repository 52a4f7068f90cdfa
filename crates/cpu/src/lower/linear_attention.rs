//! Linear attention. Threads share the heads, so all that a head gives lies together: its last state, its outputs, and
//! the state of each token if that is wanted.

use super::Lowering;
use crate::planner::Task;
use crate::split::{Grain, Part};
use weft_graph::{DType, Node, Result, checked_count};
use weft_kernels::bytes::typed_mut;
use weft_kernels::linear_attention::{Recurrence, STRIP};
use weft_kernels::view::View;

impl Lowering<'_> {
    pub(super) fn linear_attention(&mut self, node: &Node) -> Result<Vec<View>> {
        let mut views = Vec::new();
        for (position, &input) in node.inputs.iter().enumerate() {
            let view = self.view(input);
            // A flipped axis has a negative stride, which `vector` cannot follow.
            let is_in_place = position != 3 && view.strides.iter().all(|&stride| stride as isize >= 0);
            views.push(self.planner.dense_from(&view, if is_in_place { 3 } else { 0 })?);
        }
        let (shape, has_history) = (self.shape(node.outputs[0]), node.outputs.len() > 2);
        let ([batch, heads, depth, width], length) = ([0, 1, 2, 3].map(|axis| views[3].shape[axis]), shape[1]);
        let (readers, area) = (shape[2] / heads, depth * width);
        let trail = checked_count(&[usize::from(has_history), length, area], 4)?;
        let size = area + checked_count(&[length, readers, width], 4)? + trail;
        let reads: Vec<_> = views.iter().map(|view| view.place).collect();
        let (flops, stored) = (8.0 * (batch * heads * area) as f64 * length as f64, [batch * heads, size]);
        let scratch = depth.saturating_mul(STRIP + 1);
        let task = Task { scratch, flops, ..Task::new("linear attention", &reads, DType::F32, &stored) };
        let recurrence = Recurrence { views, length, heads, depth, width, readers };
        let kernel = move |part: Part| {
            for (index, output) in part.items(size).zip(typed_mut::<f32>(part.output).chunks_exact_mut(size)) {
                recurrence.head(index, part.reads, part.scratch, output);
            }
        };
        let whole = self.planner.shared_step(task, Grain { unit: size, efficient_units: 1 }, Box::new(kernel))?;
        // `count` matrices of `rows` for each head, from `offset`, as `[batch, count, heads, rows, width]`.
        let matrices = |offset, count, rows: usize| View {
            offset,
            shape: vec![batch, count, heads, rows, width],
            strides: vec![heads * size, rows * width, size, width, 1],
            ..whole
        };
        let parts = [matrices(area, length, readers), matrices(0, 1, depth), matrices(size - trail, length, depth)];
        let shaped = |(&output, part)| {
            let shape = self.shape(output);
            self.planner.reshape(part, &shape)
        };
        node.outputs.iter().zip(&parts).map(shaped).collect()
    }
}
