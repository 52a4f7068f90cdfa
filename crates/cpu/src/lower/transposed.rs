//! Transposed convolution: multiplies each input pixel by all the taps at once, then adds each tap's share to the
//! output pixel that it reaches.

use super::Lowering;
use super::elementwise::Finish;
use super::product::product_bands;
use super::window::grouped;
use crate::planner::Task;
use crate::split::{Grain, Part};
use std::ops::Range;
use weft_graph::{DType, Prim, Result, Sweep, geometry};
use weft_kernels::bytes::typed_mut;
use weft_kernels::convert::fill_pixels;
use weft_kernels::gemm::{Arithmetic, Columns, multiply};
use weft_kernels::indirection::{Indirection, every_position};
use weft_kernels::rows::add_strided;
use weft_kernels::view::{View, channels_last};

struct Transposed {
    /// None for an empty input.
    indirection: Option<Indirection>,
    sweeps: Vec<Sweep>,
    bias: Option<View>,
    /// Of the output, in pixels: images, then the spatial axes.
    strides: Vec<usize>,
    groups: usize,
    matrix_bytes: usize,
    /// Floats for one tap of one pixel in one group, and for all its taps.
    share: usize,
    shares: usize,
}

impl Lowering<'_> {
    pub(super) fn conv_transpose(&mut self, index: usize, shape: &[usize]) -> Result<View> {
        let node = &self.graph.nodes[index];
        let Prim::ConvTranspose { window, groups, output_padding, output_sizes } = &node.prim else {
            unreachable!("only transposed convolutions are packed this way")
        };
        let (x, kernel, groups) = (self.view(node.inputs[0]), self.shape(node.inputs[1])[2..].to_vec(), *groups);
        let sweep =
            |axis: usize| window.transposed_sweep(axis, x.shape[axis + 2], kernel[axis], output_padding, output_sizes);
        let sweeps = (0..kernel.len()).map(sweep).collect::<Result<Vec<Sweep>>>()?;
        let (packed, bias) = (self.packed(index, 1)?, self.bias(node)?);
        let reads: Vec<_> = [&x, &packed].into_iter().chain(&bias).map(|view| view.place).collect();
        let (matrix_bytes, share) = (packed.shape[1], shape[1] / groups);
        let shares = kernel.iter().product::<usize>() * share;
        let positions = x.shape[2..].iter().map(|&size| every_position(size)).collect();
        let indirection = (x.count() > 0)
            .then(|| product_bands(grouped(&x, groups), positions, Arithmetic::Float, matrix_bytes, false));
        let indirection = indirection.transpose()?;
        let scratch = indirection
            .as_ref()
            .map_or(0, |indirection| indirection.block().saturating_mul(shares).saturating_add(indirection.scratch()));
        let flops = 2.0 * x.count() as f64 * shares as f64;
        let task = Task { scratch, flops, ..Task::new("transposed conv", &reads, DType::F32, shape) };
        let strides = geometry::strides(&[&shape[..1], &shape[2..]].concat());
        let grain = Grain { unit: strides[1] * shape[1], efficient_units: sweeps[0].kernel.saturating_mul(64) };
        let kernel = Transposed { indirection, sweeps, bias, strides, groups, matrix_bytes, share, shares };
        self.produce(task, &channels_last(shape.len()), grain, Box::new(move |part, finish| kernel.run(part, finish)))
    }
}

impl Transposed {
    fn run(&self, part: Part, finish: Finish) {
        let features = self.groups * self.share;
        let (pixels, output) = (part.items(features), typed_mut::<f32>(part.output));
        fill_pixels(output, self.bias.as_ref().map(|bias| &bias.floats(part.reads[2])[..features]));
        if let Some(indirection) = &self.indirection {
            let (scratch, shares) = part.scratch.split_at_mut(indirection.scratch());
            indirection.each(part.reads[0], 0.0, scratch, self.sources(&pixels), &mut |block| {
                for group in 0..self.groups {
                    let columns = Columns::floats(&part.reads[1][group * self.matrix_bytes..], self.shares);
                    multiply(block.group(group), columns, shares, self.shares);
                    let shares = &shares[..block.rows.starts.len() * self.shares];
                    self.spread(block.first, shares, &pixels, &mut output[group * self.share..]);
                }
            });
        }
        finish(output, part.range.start);
    }

    /// The input pixels that may reach these output pixels, by their positions on the first spatial axis.
    fn sources(&self, pixels: &Range<usize>) -> Range<usize> {
        let sweep = &self.sweeps[0];
        let line: usize = self.sweeps[1..].iter().map(|sweep| sweep.input).product();
        let after = |pixel: usize, tap: usize, past: i64| {
            let position = (pixel % self.strides[0] / self.strides[1]) as i64;
            let index = (position - sweep.position(0, tap)).div_euclid(sweep.stride as i64) + past;
            (pixel / self.strides[0] * sweep.input + index.clamp(0, sweep.input as i64) as usize) * line
        };
        after(pixels.start, sweep.kernel - 1, 0)..after(pixels.end - 1, 0, 1)
    }

    /// Adds the shares of consecutive input pixels from `first` to those of the output `pixels` that they reach, a line
    /// of the last axis at a time.
    fn spread(&self, mut first: usize, mut shares: &[f32], pixels: &Range<usize>, output: &mut [f32]) {
        let Some((last, outer)) = self.sweeps.split_last() else { return };
        let (features, stride) = (self.groups * self.share, last.stride as i64);
        while !shares.is_empty() {
            let column = first % last.input;
            let length = (last.input - column).min(shares.len() / self.shares);
            for tap in 0..self.shares / self.share {
                let Some(line) = self.line_start(outer, first / last.input, tap / last.kernel) else { continue };
                let start = line as i64 + last.position(column, tap % last.kernel);
                let reaching =
                    |pixel: usize| (pixel as i64 - start + stride - 1).div_euclid(stride).clamp(0, length as i64);
                let (from, to) = (reaching(line.max(pixels.start)), reaching((line + last.output).min(pixels.end)));
                if from < to {
                    let source = &shares[from as usize * self.shares + tap * self.share..];
                    let target = &mut output[((start + from * stride) as usize - pixels.start) * features..];
                    add_strided(
                        source,
                        self.shares,
                        target,
                        last.stride.wrapping_mul(features),
                        (to - from) as usize,
                        self.share,
                    );
                }
            }
            (first, shares) = (first + length, &shares[length * self.shares..]);
        }
    }

    /// The first pixel of the output line that `tap` of input `line` reaches, unless it is cropped away.
    fn line_start(&self, outer: &[Sweep], mut line: usize, mut tap: usize) -> Option<usize> {
        let mut start = 0;
        for (sweep, stride) in outer.iter().zip(&self.strides[1..]).rev() {
            let position = usize::try_from(sweep.position(line % sweep.input, tap % sweep.kernel)).ok()?;
            start += Some(position).filter(|&position| position < sweep.output)? * stride;
            (line, tap) = (line / sweep.input, tap / sweep.kernel);
        }
        Some(start + line * self.strides[0])
    }
}
