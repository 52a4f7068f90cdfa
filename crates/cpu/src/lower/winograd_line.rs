//! One-dimensional convolution by Winograd's method. Only a long input repays the method, and its length is not known
//! at load. So the weights are packed for the direct method, and each run transforms them.

use super::Lowering;
use super::elementwise::Finish;
use super::window::grouped;
use crate::planner::Task;
use crate::split::{Grain, Part};
use weft_graph::{DType, Node, Prim, Result};
use weft_kernels::bytes::{typed, typed_mut};
use weft_kernels::gemm::{Arithmetic, Columns, MAX_BLOCK, multiply};
use weft_kernels::indirection::{Indirection, Needs};
use weft_kernels::integer::Encoding;
use weft_kernels::view::{View, channels_last};
use weft_kernels::winograd::line::Filter;
use weft_kernels::winograd::{PATCH, TILE};

/// With fewer, transforming the weights costs more than the method saves.
const MIN_PIXELS: usize = 96;
/// The same for the inputs and the outputs.
const MIN_CHANNELS: usize = if cfg!(test) { 4 } else { 16 };

impl Lowering<'_> {
    /// None if the direct method is the better.
    pub(super) fn winograd_line(&mut self, index: usize, shape: &[usize]) -> Result<Option<View>> {
        let node @ Node { prim: Prim::Conv { window, groups: 1, winograd: true }, .. } = &self.graph.nodes[index]
        else {
            return Ok(None);
        };
        let (x, sweeps) = (self.view(node.inputs[0]), self.sweeps(node, window)?);
        let &[sweep] = &sweeps[..] else { return Ok(None) };
        let filter = Filter { taps: sweep.kernel, dilation: sweep.dilation, channels: x.shape[1], features: shape[1] };
        let suits = |channels: usize| channels >= MIN_CHANNELS && channels.is_multiple_of(4);
        // A block of outputs should hold a few tiles from end to end.
        let is_long =
            shape[0] * sweep.output >= MIN_PIXELS && sweep.dilation <= sweep.output.min(MAX_BLOCK) / (2 * TILE);
        if !(is_long && suits(filter.channels) && suits(filter.features) && sweep.stride == 1 && sweep.kernel >= 3) {
            return Ok(None);
        }
        let (plain, bias) = (self.packed(index, 1)?, self.bias(node)?);
        let (weights, matrices) = ([plain.place], [PATCH, filter.matrix_size()]);
        let points = self.planner.step(Task::new("pack", &weights, DType::F32, &matrices), move |io| {
            filter.transform_weights(typed(io.reads[0]), typed_mut(io.output));
            Ok(())
        })?;
        let reads: Vec<_> = [&x, &plain, &points].into_iter().chain(&bias).map(|view| view.place).collect();
        let encoding = Encoding::new(Arithmetic::Float, DType::F32);
        let needs = Needs { encoding, channel_multiple: 4, joins_taps: false, per_image: true, block: MAX_BLOCK };
        let (indirection, features) = (Indirection::new(grouped(&x, 1), sweeps, needs)?, filter.features);
        // The work of the direct method, so that speeds compare.
        let flops = 2.0 * (filter.taps * filter.channels) as f64 * shape.iter().product::<usize>() as f64;
        let scratch = filter.scratch().saturating_add(indirection.scratch());
        let task = Task { scratch, flops, ..Task::new("Winograd conv 1-D", &reads, DType::F32, shape) };
        let kernel = move |part: Part, finish: Finish| {
            let (pixels, (scratch, band)) = (part.items(features), part.scratch.split_at_mut(filter.scratch()));
            let initial = bias.as_ref().map_or(&[][..], |bias| &bias.floats(part.reads[3])[..features]);
            indirection.each(part.reads[0], 0.0, band, pixels.clone(), &mut |block| {
                let output = block.within(part.output, pixels.start, features);
                if !filter.run(block.rows, part.reads[2], initial, scratch, output) {
                    multiply(
                        block.rows,
                        Columns { initial, ..Columns::floats(part.reads[1], features) },
                        output,
                        features,
                    );
                }
                finish(output, block.first * features);
            });
        };
        let grain = Grain { unit: features, efficient_units: 2 * MAX_BLOCK };
        self.produce(task, &channels_last(3), grain, Box::new(kernel)).map(Some)
    }
}
