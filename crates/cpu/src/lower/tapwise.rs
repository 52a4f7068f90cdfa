//! Convolution a tap at a time, over only the pixels at which that tap is on the data. On a small image or with a wide
//! dilation, much of a direct convolution's work would be on padding.

use super::Lowering;
use super::elementwise::Finish;
use crate::planner::Task;
use crate::split::{Grain, Part};
use weft_graph::{DType, Node, Prim, Result, Sweep};
use weft_kernels::bytes::{typed, typed_mut};
use weft_kernels::convert::fill_pixels;
use weft_kernels::gemm::{Columns, MAX_BLOCK, Rows, even_block, multiply_add};
use weft_kernels::view::{View, channels_last};

/// With more of the work on the data, too little is saved.
const MAX_SHARE: f64 = 0.85;
/// A smaller product does not repay finding its pixel.
const MIN_TAP_SIZE: usize = if cfg!(test) { 100 } else { 64 * 64 };
/// Padding hardly counts on a longer axis, so planning does not walk it.
const MAX_SIDE: usize = 4096;

/// The share of all the windows' taps that are on the data.
fn share_on_data(sweep: &Sweep) -> f64 {
    if sweep.output > MAX_SIDE {
        return 1.0;
    }
    (0..sweep.output).map(|window| sweep.taps(window).len() as f64).sum::<f64>()
        / sweep.output as f64
        / sweep.kernel as f64
}

/// Where in `x`, which is channels last, a tap of an output pixel reads.
fn source(x: &View, sweeps: &[Sweep], mut pixel: usize, mut tap: usize) -> Option<usize> {
    let mut offset = 0;
    for (sweep, stride) in sweeps.iter().zip(&x.strides[1..]).rev() {
        offset += sweep.source(pixel % sweep.output, tap % sweep.kernel)? * stride;
        (pixel, tap) = (pixel / sweep.output, tap / sweep.kernel);
    }
    Some(x.offset + offset + pixel * x.strides[0])
}

impl Lowering<'_> {
    /// None if the direct method is the better.
    pub(super) fn tapwise_conv(&mut self, index: usize, shape: &[usize]) -> Result<Option<View>> {
        let node @ Node { prim: Prim::Conv { window, groups: 1, .. }, .. } = &self.graph.nodes[index] else {
            return Ok(None);
        };
        let (x, sweeps, order) = (self.view(node.inputs[0]), self.sweeps(node, window)?, channels_last(shape.len()));
        let (channels, features) = (x.shape[1], shape[1]);
        if channels * features < MIN_TAP_SIZE || sweeps.iter().map(share_on_data).product::<f64>() > MAX_SHARE {
            return Ok(None);
        }
        let x = self.planner.dense_from(&x.permuted(&order), shape.len() - 1)?;
        let (packed, bias) = (self.packed(index, 1)?, self.bias(node)?);
        let reads: Vec<_> = [&x, &packed].into_iter().chain(&bias).map(|view| view.place).collect();
        let taps: usize = sweeps.iter().map(|sweep| sweep.kernel).product();
        // The work of the direct method, so that speeds compare.
        let flops = 2.0 * (taps * channels) as f64 * shape.iter().product::<usize>() as f64;
        let task = Task { flops, ..Task::new("tapwise conv", &reads, DType::F32, shape) };
        let kernel = move |part: Part, finish: Finish| {
            let (pixels, weights) = (part.items(features), Columns::floats(part.reads[1], features));
            let height = even_block(pixels.len());
            let (mut starts, mut targets) = ([0; MAX_BLOCK], [0; MAX_BLOCK]);
            for (first, output) in
                pixels.step_by(height).zip(typed_mut::<f32>(part.output).chunks_mut(height * features))
            {
                fill_pixels(output, bias.as_ref().map(|bias| &bias.floats(part.reads[2])[..features]));
                for tap in 0..taps {
                    let mut count = 0;
                    for row in 0..output.len() / features {
                        if let Some(start) = source(&x, &sweeps, first + row, tap) {
                            (starts[count], targets[count]) = (start, row * features);
                            count += 1;
                        }
                    }
                    if count > 0 {
                        let rows = Rows::plain(typed(part.reads[0]), &starts[..count], channels);
                        multiply_add(rows, weights, [tap * channels, taps * channels], output, &targets[..count]);
                    }
                }
                finish(output, first * features);
            }
        };
        self.produce(task, &order, Grain { unit: features, efficient_units: MAX_BLOCK }, Box::new(kernel)).map(Some)
    }
}
