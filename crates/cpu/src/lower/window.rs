//! Convolutions and pools. Their results are stored channels last, under the usual shape, and the nodes after them
//! follow that layout, so a network transposes only at its ends.

use super::Lowering;
use super::elementwise::Finish;
use super::product::{Extras, Product};
use crate::planner::Task;
use crate::split::{Grain, Part};
use weft_graph::{DType, Node, Pooling, Prim, Result, Sweep, Window};
use weft_kernels::bytes::typed;
use weft_kernels::convert::fill;
use weft_kernels::depthwise::{CHANNEL_GROUP, Combine, less_zero_points, slide};
use weft_kernels::gemm::Arithmetic;
use weft_kernels::indirection::{Indirection, Needs};
use weft_kernels::integer::{Encoding, to_codes, to_ints};
use weft_kernels::rows;
use weft_kernels::view::{Axes, View, channels_last, pick};

/// `x` as `[images, spatial.., groups, channels]`.
pub fn grouped(x: &View, groups: usize) -> View {
    let shape = [&x.shape[..1], &x.shape[2..], &[groups, x.shape[1] / groups]].concat();
    x.permuted(&channels_last(x.rank())).regrouped(&shape)
}

/// Pixels of `x` for a kernel that treats each channel alone.
fn channelwise_bands(x: &View, sweeps: Vec<Sweep>) -> Result<Indirection> {
    let encoding = Encoding::new(Arithmetic::Float, x.dtype);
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
            Arithmetic::ShortSums { .. } => ("int8 conv, short sums", self.zero_points(node, shape[1])?),
            _ => ("int8 conv", self.zero_points(node, shape[1])?),
        };
        let (input, sweeps) = (grouped(&self.view(node.inputs[0]), groups), self.sweeps(node, window)?);
        let (packed, columns) = (self.packed(index, 1)?, shape[1] / groups);
        let product = Product { name, input, sweeps, arithmetic, packed, matrices: Axes::default(), columns, extras };
        self.product(product, shape, &channels_last(shape.len()))
    }

    pub(super) fn depthwise(&mut self, index: usize, window: &Window, shape: &[usize]) -> Result<View> {
        let node = &self.graph.nodes[index];
        let (x, sweeps, channels) = (self.view(node.inputs[0]), self.sweeps(node, window)?, shape[1]);
        let (name, dtype, extras) = match x.dtype {
            DType::F32 => ("depthwise conv", DType::F32, self.bias(node)?.map_or(Extras::Nothing, Extras::Bias)),
            _ => ("int8 depthwise conv", DType::I32, self.zero_points(node, channels)?),
        };
        let taps: usize = sweeps.iter().map(|sweep| sweep.kernel).product();
        let reads = [&[x.place, self.packed(index, 1)?.place][..], &extras.places()].concat();
        let (indirection, padded) = (channelwise_bands(&x, sweeps)?, channels.next_multiple_of(CHANNEL_GROUP));
        let centered = if dtype == DType::I32 { padded * taps } else { 0 };
        let flops = 2.0 * taps as f64 * shape.iter().product::<usize>() as f64;
        let task =
            Task { scratch: padded + centered + indirection.scratch(), flops, ..Task::new(name, &reads, dtype, shape) };
        let grain = Grain { unit: channels, efficient_units: 16 * indirection.block() };
        let order = channels_last(shape.len());
        let (requantizer, block) = (self.requantizer(&task, &order), indirection.block().saturating_mul(channels));
        let is_requantized = requantizer.is_some();
        let kernel = move |part: Part, finish: Finish| {
            let (pixels, reads) = (part.items(channels), part.reads);
            let (padded_bias, scratch) = part.scratch.split_at_mut(padded);
            let (centered, scratch) = scratch.split_at_mut(centered);
            let (mut weights, mut padding) = (typed(reads[1]), 0.0);
            fill(padded_bias, 0.0);
            match &extras {
                Extras::Nothing => {}
                Extras::Bias(bias) => padded_bias[..channels].copy_from_slice(&bias.floats(reads[2])[..channels]),
                Extras::ZeroPoints { rows, columns } => {
                    padding = f32::from_ne_bytes([reads[2][rows.offset]; 4]);
                    weights = less_zero_points(weights, columns, reads[3], centered);
                }
            }
            let combine = Combine::Weighted { weights, bias: padded_bias };
            indirection.each(reads[0], padding, scratch, pixels.clone(), &mut |block| {
                let output =
                    block.within(part.output, if is_requantized { block.first } else { pixels.start }, channels);
                slide(block.rows, combine, channels, output);
                if dtype == DType::I32 {
                    to_ints(output);
                }
                finish(output, block.first * channels);
            });
        };
        match requantizer {
            Some(requantizer) => self.produce_codes(task, requantizer, block, (&order, grain), Box::new(kernel)),
            None => self.produce(task, &order, grain, Box::new(kernel)),
        }
    }

    pub(super) fn pool(&mut self, node: &Node, shape: &[usize]) -> Result<Option<View>> {
        let Prim::Pool { op, kernel, window, ceil } = &node.prim else { return Ok(None) };
        let (op, x) = (*op, self.view(node.inputs[0]));
        let sweeps = window.sweeps(&x.shape[2..], kernel, *ceil)?;
        // A window far larger than the data would be mostly padding, which the reference skips.
        let is_sparse = |sweep: &Sweep| sweep.kernel.saturating_mul(sweep.dilation).max(sweep.stride) / 4 > sweep.input;
        let is_bytes = matches!(x.dtype, DType::U8 | DType::I8) && op == Pooling::Max;
        if x.dtype != DType::F32 && !is_bytes
            || matches!(op, Pooling::MaxWithIndices { .. })
            || sweeps.iter().any(is_sparse)
        {
            return Ok(None);
        }
        let (indirection, channels, reads) = (channelwise_bands(&x, sweeps.clone())?, shape[1], [x.place]);
        let flops = kernel.iter().chain(shape).map(|&size| size as f64).product();
        let task = Task { scratch: indirection.scratch(), flops, ..Task::new("pool", &reads, x.dtype, shape) };
        if is_bytes {
            return self.max_of_bytes(task, indirection).map(Some);
        }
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

    /// Pools codes as their distances from the lowest, which also pads them.
    fn max_of_bytes(&mut self, task: Task, indirection: Indirection) -> Result<View> {
        let (dtype, channels, order) = (task.dtype, task.shape[1], channels_last(task.shape.len()));
        let lowest = f32::from_ne_bytes([if dtype == DType::I8 { 0x80 } else { 0 }; 4]);
        let grain = Grain { unit: channels, efficient_units: 16 * indirection.block() };
        let (floats, stored) = (indirection.block().saturating_mul(channels), pick(task.shape, &order));
        let task = Task { name: "int8 pool", scratch: task.scratch.saturating_add(floats), shape: &stored, ..task };
        let kernel = move |part: Part| {
            let (pixels, (floats, scratch)) = (part.items(channels), part.scratch.split_at_mut(floats));
            indirection.each(part.reads[0], lowest, scratch, pixels.clone(), &mut |block| {
                let floats = &mut floats[..block.rows.starts.len() * channels];
                slide(block.rows, Combine::Max, channels, floats);
                to_codes(floats, dtype, &mut part.output[(block.first - pixels.start) * channels..]);
            });
        };
        Ok(self.planner.shared_step(task, grain, Box::new(kernel))?.unpermuted(&order))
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
