//! Convolutions and pools. Their results are stored channels last, under the usual shape, and the nodes after them
//! follow that layout, so a network transposes only at its ends.

use super::Lowering;
use super::product::{Extras, Product, product_bands};
use crate::kernel::bands::{Bands, Needs, every_position};
use crate::kernel::convert::fill;
use crate::kernel::copy::copy_run;
use crate::kernel::depthwise::{CHANNEL_GROUP, Combine, slide};
use crate::kernel::integer::Encoding;
use crate::kernel::product::{Arithmetic, Columns, multiply};
use crate::kernel::rows;
use crate::plan::{typed, typed_mut};
use crate::planner::Task;
use crate::view::{Axes, View, channels_last};
use weft_graph::{DType, Node, Pooling, Prim, Result, Sweep, Window, geometry};

/// `x` as `[images, spatial.., groups, channels]`.
fn grouped(x: &View, groups: usize) -> View {
    let shape = [&x.shape[..1], &x.shape[2..], &[groups, x.shape[1] / groups]].concat();
    x.permuted(&channels_last(x.rank())).regrouped(&shape)
}

/// Pixels of `x` for a kernel that treats each channel alone.
fn channelwise_bands(x: &View, sweeps: Vec<Sweep>) -> Result<Bands> {
    let encoding = Encoding::new(Arithmetic::Float, DType::F32);
    let block = (8192 / x.shape[1]).clamp(24, 240).next_multiple_of(24);
    Bands::new(
        grouped(x, 1),
        sweeps,
        Needs { encoding, channel_multiple: CHANNEL_GROUP, joins_taps: false, per_image: false, block },
    )
}

impl Lowering<'_> {
    fn bias(&mut self, node: &Node) -> Result<Option<View>> {
        let bias = node.inputs.get(2).map(|&bias| self.view(bias));
        bias.map(|bias| self.planner.dense(&bias)).transpose()
    }

    fn sweeps(&self, node: &Node, window: &Window) -> Result<Vec<Sweep>> {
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
        let (bands, channels) = (channelwise_bands(&x, sweeps)?, shape[1]);
        let padded = channels.next_multiple_of(CHANNEL_GROUP);
        let flops = 2.0 * taps as f64 * shape.iter().product::<usize>() as f64;
        let task =
            Task { scratch: padded + bands.scratch(), flops, ..Task::new("depthwise conv", &reads, DType::F32, shape) };
        self.produce(task, &channels_last(shape.len()), move |io, finish| {
            let (padded_bias, scratch) = io.scratch.split_at_mut(padded);
            fill(padded_bias, 0.0);
            if let Some(bias) = &bias {
                padded_bias[..channels].copy_from_slice(&bias.floats(io.reads[2])[..channels]);
            }
            let combine = Combine::Weighted { weights: typed(io.reads[1]), bias: padded_bias };
            bands.each(io.reads[0], 0.0, scratch, &mut |block| {
                let range = block.first * channels..(block.first + block.rows.starts.len()) * channels;
                slide(block.rows, combine, channels, &mut typed_mut(io.output)[range.clone()]);
                finish(io.output, range);
            });
            Ok(())
        })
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
        let (bands, channels, reads) = (channelwise_bands(&x, sweeps.clone())?, shape[1], [x.place]);
        let flops = kernel.iter().chain(shape).map(|&size| size as f64).product();
        let task = Task { scratch: bands.scratch(), flops, ..Task::new("pool", &reads, DType::F32, shape) };
        let (combine, padding) =
            if op == Pooling::Max { (Combine::Max, f32::NEG_INFINITY) } else { (Combine::Sum, 0.0) };
        let result = self.produce(task, &channels_last(shape.len()), move |io, finish| {
            bands.each(io.reads[0], padding, io.scratch, &mut |block| {
                let range = block.first * channels..(block.first + block.rows.starts.len()) * channels;
                let output = &mut typed_mut(io.output)[range.clone()];
                slide(block.rows, combine, channels, output);
                if let Pooling::Average { count_padding } = op {
                    for (pixel, sums) in (block.first..).zip(output.chunks_exact_mut(channels)) {
                        rows::scale(sums, 1.0 / window_size(&sweeps, pixel, count_padding).max(1.0));
                    }
                }
                finish(io.output, range);
            });
            Ok(())
        });
        result.map(Some)
    }

    /// Multiplies each input pixel by all the taps at once, then adds each tap's share to the pixel that it reaches.
    pub(super) fn conv_transpose(&mut self, index: usize, shape: &[usize]) -> Result<View> {
        let node = &self.graph.nodes[index];
        let Prim::ConvTranspose { window, groups, output_padding, output_sizes } = &node.prim else {
            unreachable!("only transposed convolutions are packed this way")
        };
        let (x, kernel, groups) = (self.view(node.inputs[0]), self.shape(node.inputs[1])[2..].to_vec(), *groups);
        let sweep =
            |axis: usize| window.transposed_sweep(axis, x.shape[axis + 2], kernel[axis], output_padding, output_sizes);
        let sweeps = (0..kernel.len()).map(sweep).collect::<Result<Vec<Sweep>>>()?;
        let (packed, bias, features) = (self.packed(index, 1)?, self.bias(node)?, shape[1]);
        let (matrix_bytes, share) = (packed.shape[1], features / groups);
        let count = kernel.iter().product::<usize>() * share;
        let positions = x.shape[2..].iter().map(|&size| every_position(size)).collect();
        let bands = (x.count() > 0)
            .then(|| product_bands(grouped(&x, groups), positions, Arithmetic::Float, matrix_bytes, false))
            .transpose()?;
        let shares = bands.as_ref().map_or(0, |bands| bands.block().saturating_mul(count));
        let strides = geometry::strides(&[&shape[..1], &shape[2..], &[features]].concat());
        let reads: Vec<_> = [x.place, packed.place].into_iter().chain(bias.iter().map(|bias| bias.place)).collect();
        let scratch = shares.saturating_add(bands.as_ref().map_or(0, Bands::scratch));
        let task = Task {
            scratch,
            flops: 2.0 * x.count() as f64 * count as f64,
            ..Task::new("transposed conv", &reads, DType::F32, shape)
        };
        self.produce(task, &channels_last(shape.len()), move |io, finish| {
            let output = typed_mut::<f32>(io.output);
            match bias.as_ref().map(|bias| &bias.floats(io.reads[2])[..features]) {
                None => fill(output, 0.0),
                Some(&[only]) => fill(output, only),
                Some(bias) => {
                    let bias: &[u8] = bytemuck::must_cast_slice(bias);
                    output
                        .chunks_exact_mut(features)
                        .for_each(|pixel| copy_run(bias, bytemuck::must_cast_slice_mut(pixel)));
                }
            }
            let (shares, scratch) = io.scratch.split_at_mut(shares);
            if let Some(bands) = &bands {
                bands.each(io.reads[0], 0.0, scratch, &mut |block| {
                    for group in 0..groups {
                        let packed = &io.reads[1][group * matrix_bytes..];
                        multiply(
                            block.group(group),
                            Columns { arithmetic: Arithmetic::Float, packed, count, initial: &[] },
                            shares,
                            count,
                        );
                        let spread = Spread { sweeps: &sweeps, strides: &strides, share, count };
                        spread.add(
                            block.first,
                            &shares[..block.rows.starts.len() * count],
                            &mut output[group * share..],
                        );
                    }
                });
            }
            let total = output.len();
            finish(io.output, 0..total);
            Ok(())
        })
    }
}

/// How many elements the average of output `pixel` is over.
fn window_size(sweeps: &[Sweep], mut pixel: usize, count_padding: bool) -> f32 {
    let mut size = 1.0;
    for sweep in sweeps.iter().rev() {
        let position = pixel % sweep.output;
        size *= if count_padding { sweep.padded_taps(position) } else { sweep.taps(position) }.len() as f32;
        pixel /= sweep.output;
    }
    size
}

/// Adds the taps' shares of a transposed convolution to its output.
struct Spread<'a> {
    sweeps: &'a [Sweep],
    /// Of the output: images, then the spatial axes.
    strides: &'a [usize],
    /// Floats for one tap of one pixel, and for all its taps.
    share: usize,
    count: usize,
}

impl Spread<'_> {
    /// `shares` are those of consecutive input pixels from `first`. They go a line of the last axis at a time.
    fn add(&self, mut first: usize, mut shares: &[f32], output: &mut [f32]) {
        let Some((last, outer)) = self.sweeps.split_last() else { return };
        let step = self.strides[self.sweeps.len()];
        while !shares.is_empty() {
            let column = first % last.input;
            let length = (last.input - column).min(shares.len() / self.count);
            for tap in 0..self.count / self.share {
                let Some(line) = self.line_start(outer, first / last.input, tap / last.kernel) else { continue };
                let (start, stride) = (last.position(column, tap % last.kernel), last.stride as i64);
                let reaching = |position: i64| {
                    ((position - start + stride - 1).div_euclid(stride)).clamp(0, length as i64) as usize
                };
                let (from, to) = (reaching(0), reaching(last.output as i64));
                if from < to {
                    let target = &mut output[line + (start + from as i64 * stride) as usize * step..];
                    let source = &shares[from * self.count + tap * self.share..];
                    rows::add_strided(
                        source,
                        self.count,
                        target,
                        last.stride.wrapping_mul(step),
                        to - from,
                        self.share,
                    );
                }
            }
            (first, shares) = (first + length, &shares[length * self.count..]);
        }
    }

    /// Where the output line that `tap` of input `line` reaches starts, unless it is cropped away.
    fn line_start(&self, outer: &[Sweep], mut line: usize, mut tap: usize) -> Option<usize> {
        let mut start = 0;
        for (sweep, stride) in outer.iter().zip(&self.strides[1..=outer.len()]).rev() {
            let position = usize::try_from(sweep.position(line % sweep.input, tap % sweep.kernel)).ok()?;
            start += Some(position).filter(|&position| position < sweep.output)? * stride;
            (line, tap) = (line / sweep.input, tap / sweep.kernel);
        }
        Some(start + line * self.strides[0])
    }
}
