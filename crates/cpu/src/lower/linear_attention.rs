//! Linear attention. Threads share the heads, so all that a head gives lies together: its last state, its outputs, and
//! the state of each token if that is wanted.

use super::Lowering;
use crate::kernel::linear_attention::{Line, STRIP, advance, load, load_strip, recall, store, store_strip};
use crate::kernel::rows::times_rows;
use crate::plan::typed_mut;
use crate::planner::Task;
use crate::split::{Grain, Part};
use crate::view::View;
use weft_graph::{DType, Node, Result, checked_count};

/// The node's inputs, each with a dense last axis, and their sizes.
struct Recurrence {
    views: Vec<View>,
    length: usize,
    heads: usize,
    depth: usize,
    width: usize,
    /// The output heads of each state.
    readers: usize,
}

impl Recurrence {
    /// The vector of one input that `head`, of `heads`, reads at a token.
    fn vector<'a>(&self, reads: &[&'a [u8]], input: usize, [item, token, head, heads]: [usize; 4]) -> &'a [f32] {
        let View { shape, strides, .. } = &self.views[input];
        let start = item * strides[0] + token * strides[1] + head / (heads / shape[2]) * strides[2];
        &self.views[input].floats(reads[input])[start..][..shape.get(3).copied().unwrap_or(1)]
    }

    fn head(&self, index: usize, reads: &[&[u8]], scratch: &mut [f32], output: &mut [f32]) {
        let Recurrence { length, heads, depth, width, readers, .. } = *self;
        let (item, head, area) = (index / heads, index % heads, depth * width);
        let (last, rest) = output.split_at_mut(area);
        let (y, history) = rest.split_at_mut(length * readers * width);
        let (strip, spread) = scratch.split_at_mut(depth * STRIP);
        let strip: &mut [Line] = bytemuck::cast_slice_mut(strip);
        for first in (0..width).step_by(STRIP) {
            load_strip(&self.views[3].floats(reads[3])[index * area..], width, first, strip);
            for (token, y) in y.chunks_exact_mut(readers * width).enumerate() {
                let now = |input| self.vector(reads, input, [item, token, head, heads]);
                let query = |reader| self.vector(reads, 0, [item, token, head * readers + reader, heads * readers]);
                let (key, mut update, mut decay) = (now(1), load(&now(2)[first..]), now(4));
                if let [factor] = *decay {
                    spread[..depth].fill(factor);
                    decay = spread;
                }
                if self.views.len() > 5 {
                    let (beta, recalled) = (now(5)[0], recall(strip, decay, key));
                    let pairs = update.as_flattened_mut().iter_mut().zip(recalled.as_flattened());
                    pairs.for_each(|(value, recalled)| *value = beta * (*value - recalled));
                }
                store(&advance(strip, decay, key, &update, query(0)), &mut y[first..width]);
                for reader in 1..readers {
                    let target = &mut y[reader * width..][first..width.min(first + STRIP)];
                    times_rows(query(reader), bytemuck::cast_slice(strip), STRIP, target);
                }
                if !history.is_empty() {
                    store_strip(strip, width, first, &mut history[token * area..]);
                }
            }
            store_strip(strip, width, first, last);
        }
    }
}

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
