//! Convolutions and pools. Their results are stored channels last, under the usual shape, and the nodes after them
//! follow that layout, so a network transposes only at its ends.

use super::Lowering;
use super::elementwise::Finish;
use super::product::{Extras, Product};
use crate::kernel::convert::fill;
use crate::kernel::depthwise::{CHANNEL_GROUP, Combine, slide};
use crate::kernel::gemm::Arithmetic;
use crate::kernel::indirection::{Indirection, Needs};
use crate::kernel::integer::Encoding;
use crate::kernel::rows;
use crate::plan::typed;
use crate::planner::Task;
use crate::split::{Grain, Part};
use crate::view::{Axes, View, channels_last};
use weft_graph::{DType, Node, Pooling, Prim, Result, Sweep, Window};

/// `x` as `[images, spatial.., groups, channels]`.
pub fn grouped(x: &View, groups: usize) -> View {
    let shape = [&x.shape[..1], &x.shape[2..], &[groups, x.shape[1] / groups]].concat();
    x.permuted(&channels_last(x.rank())).regrouped(&shape)
}

/// Pixels of `x` for a kernel that treats each channel alone.
fn channelwise_bands(x: &View, sweeps: Vec<Sweep>) -> Result<Indirection> {
    let encoding = Encoding::new(Arithmetic::Float, DType::F32);
    let block = (8192 / x.shape[1]).clamp(24, 240).next_multiple_of(24);
    Indirection::new(
        grouped(x, 1),
        sweeps,
        Needs { encoding, channel_multiple: CHANNEL_GROUP, joins_taps: false, per_image: false, block },
    )
}

impl Lowering<'_> {
    pub(super) fn bias(&mut self, node: &Node) -> Result<Option<View>> {
        let bias = node.inputs.get(2).map(|&bias| self.view(bias));
        bias.map(|bias| self.planner.dense(&bias)).transpose()
    }

    pub(super) fn sweeps(&self, node: &Node, window: &Window) -> Result<Vec<Sweep>> {
        window.sweeps(&self.shape(node.inputs[0])[2..], &self.shape(node.inputs[1])[2..], false)
    }

    pub(super) fn conv(
        &mut self,
        index: usize,
        window: &Window,
        groups: usize,
        arithmetic: Arithmetic,
        shape: &[usize],
    ) -> Result<View> {
        let node = &self.graph.nodes[index];
        let (name, extras) = match arithmetic {
            Arithmetic::Float => ("conv", self.bias(node)?.map_or(Extras::Nothing, Extras::Bias)),
            _ => ("int8 conv", self.zero_points(node, shape[1])?),
        };
        let (input, sweeps) = (grouped(&self.view(node.inputs[0]), groups), self.sweeps(node, window)?);
        let (packed, columns) = (self.packed(index, 1)?, shape[1] / groups);
        let product = Product { name, input, sweeps, arithmetic, packed, matrices: Axes::default(), columns, extras };
        self.product(product, shape, &channels_last(shape.len()))
    }

    pub(super) fn depthwise(&mut self, index: usize, window: &Window, shape: &[usize]) -> Result<View> {
        let node = &self.graph.nodes[index];
        let (x, sweeps, bias) = (self.view(node.inputs[0]), self.sweeps(node, window)?, self.bias(node)?);
        let taps: usize = sweeps.iter().map(|sweep| sweep.kernel).product();
        let reads: Vec<_> =
            [x.place, self.packed(index, 1)?.place].into_iter().chain(bias.iter().map(|bias| bias.place)).collect();
        let (indirection, channels) = (channelwise_bands(&x, sweeps)?, shape[1]);
        let padded = channels.next_multiple_of(CHANNEL_GROUP);
        let flops = 2.0 * taps as f64 * shape.iter().product::<usize>() as f64;
        let task = Task {
            scratch: padded + indirection.scratch(),
            flops,
            ..Task::new("depthwise conv", &reads, DType::F32, shape)
        };
        let grain = Grain { unit: channels, efficient_units: 16 * indirection.block() };
        let kernel = move |part: Part, finish: Finish| {
            let pixels = part.items(channels);
            let (padded_bias, scratch) = part.scratch.split_at_mut(padded);
            fill(padded_bias, 0.0);
            if let Some(bias) = &bias {
                padded_bias[..channels].copy_from_slice(&bias.floats(part.reads[2])[..channels]);
            }
            let combine = Combine::Weighted { weights: typed(part.reads[1]), bias: padded_bias };
            indirection.each(part.reads[0], 0.0, scratch, pixels.clone(), &mut |block| {
                let output = block.within(part.output, pixels.start, channels);
                slide(block.rows, combine, channels, output);
                finish(output, block.first * channels);
            });
        };
        self.produce(task, &channels_last(shape.len()), grain, Box::new(kernel))
    }

    pub(super) fn pool(&mut self, node: &Node, shape: &[usize]) -> Result<Option<View>> {
        let Prim::Pool { op, kernel, window, ceil } = &node.prim else { return Ok(None) };
        let (op, x) = (*op, self.view(node.inputs[0]));
        let sweeps = window.sweeps(&x.shape[2..], kernel, *ceil)?;
        // A window far larger than the data would be mostly padding, which the reference skips.
        let is_sparse = |sweep: &Sweep| sweep.kernel.saturating_mul(sweep.dilation).max(sweep.stride) / 4 > sweep.input;
        if matches!(op, Pooling::MaxWithIndices { .. }) || sweeps.iter().any(is_sparse) {
            return Ok(None);
        }
        let (indirection, channels, reads) = (channelwise_bands(&x, sweeps.clone())?, shape[1], [x.place]);
        let flops = kernel.iter().chain(shape).map(|&size| size as f64).product();
        let task = Task { scratch: indirection.scratch(), flops, ..Task::new("pool", &reads, DType::F32, shape) };
        let (combine, padding) =
            if op == Pooling::Max { (Combine::Max, f32::NEG_INFINITY) } else { (Combine::Sum, 0.0) };
        let grain = Grain { unit: channels, efficient_units: 16 * indirection.block() };
        let kernel = move |part: Part, finish: Finish| {
            let pixels = part.items(channels);
            indirection.each(part.reads[0], padding, part.scratch, pixels.clone(), &mut |block| {
                let output = block.within(part.output, pixels.start, channels);
                slide(block.rows, combine, channels, output);
                if let Pooling::Average { count_padding } = op {
                    for (pixel, sums) in (block.first..).zip(output.chunks_exact_mut(channels)) {
                        rows::scale(sums, 1.0 / window_size(&sweeps, pixel, count_padding));
                    }
                }
                finish(output, block.first * channels);
            });
        };
        self.produce(task, &channels_last(shape.len()), grain, Box::new(kernel)).map(Some)
    }
}

/// How many elements the average of output `pixel` is over. Padding alone averages to zero.
fn window_size(sweeps: &[Sweep], mut pixel: usize, count_padding: bool) -> f32 {
    let mut size = 1.0;
    for sweep in sweeps.iter().rev() {
        let position = pixel % sweep.output;
        size *= if count_padding { sweep.padded_taps(position) } else { sweep.taps(position) }.len() as f32;
        pixel /= sweep.output;
    }
    size.max(1.0)
}
