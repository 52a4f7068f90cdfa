//! The convolutions that have kernels of their own: depthwise ones, and large 3×3 ones by Winograd's method.

use super::views::masked;
use super::{Lowering, extent};
use crate::job::{Job, Kernel};
use crate::layout::{Axis, count_of};
use crate::lazy::Lazy;
use crate::scalar::below;
use weft_graph::{Attempt, DType, Sweep};

/// The outputs of a row that a thread of the depthwise kernel takes, and the most inputs that they may span.
const PIXELS: usize = 4;
const MAX_SPAN: usize = 40;
/// Up to this many products of bytes sum exactly in float32.
const MAX_EXACT_TAPS: usize = 256;
/// With fewer channels or tiles, the transforms' trips through memory cost more than the products that they save.
const MIN_FOR_WINOGRAD: usize = 128;

fn span(sweep: &Sweep) -> u64 {
    count_of(&[PIXELS - 1, sweep.stride])
        .saturating_add(count_of(&[sweep.kernel - 1, sweep.dilation]))
        .saturating_add(1)
}

pub fn suits_depthwise(sweeps: &[Sweep], dtype: DType) -> bool {
    let taps = count_of(&sweeps.iter().map(|sweep| sweep.kernel).collect::<Vec<_>>());
    let is_near = |sweep: &Sweep| sweep.position(sweep.output - 1, sweep.kernel - 1) + sweep.before <= i32::MAX.into();
    matches!(sweeps, [row] | [_, row] if span(row) <= MAX_SPAN as u64)
        && sweeps.iter().all(is_near)
        && (dtype.is_float() || taps <= MAX_EXACT_TAPS as u64)
}

impl Lowering<'_> {
    /// `x [images, channels, spatial...]` by `weights [features, 1, taps...]`.
    pub fn depthwise(&mut self, x: Lazy, weights: Lazy, sweeps: &[Sweep]) -> Attempt<Lazy> {
        let one = Sweep { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, before: 0, after: 0 };
        let (down, across) = (if sweeps.len() == 2 { sweeps[0] } else { one }, sweeps[sweeps.len() - 1]);
        let (images, channels, features, is_float) = (x.shape[0], x.shape[1], weights.shape[0], x.dtype().is_float());
        let is_planar = !self.abilities.channels_last || x.innermost() != Some(1);
        let [x, weights] = [x, weights].map(|x| if is_float { x } else { Lazy::apply("f32($0)", DType::F32, &[&x]) });
        let x = x.reshaped(&[images, channels, down.input, across.input]);
        let axes = [Axis::Keep(0), Axis::Keep(2), Axis::Keep(3), Axis::Keep(1), Axis::Repeat(features / channels)];
        let x = self.view(x, &axes)?.reshaped(&[images, down.input, across.input, features]);
        let weights = self.permuted(weights.reshaped(&[features, down.kernel, across.kernel]), &[1, 2, 0])?;

        let items = extent(&[images, down.output, across.output.div_ceil(PIXELS), features.div_ceil(4)])?;
        let mut job = Job::across(Kernel::Depthwise, DType::F32, items as u64)
            .constants(&[("PIXELS", PIXELS), ("SPAN", span(&across) as usize), ("PLANAR", is_planar.into())])
            .constants(&[("TAPS", across.kernel), ("STRIDE", across.stride), ("DILATION", across.dilation)])
            .with(&[("taps", down.kernel), ("stride", down.stride), ("dilation", down.dilation)])
            .with(&[("top", down.before as usize), ("input_height", down.input), ("height", down.output)])
            .with(&[("left", across.before as usize), ("input_width", across.input), ("width", across.output)])
            .with(&[("channels", features)])
            .calling("x", x, Some(3))
            .calling("weights", weights, Some(2));
        job.flops = 8.0 * items as f64 * (PIXELS * across.kernel) as f64 * down.kernel as f64;
        let sums = if is_planar {
            self.launch(job, DType::F32, &[images, features, down.output, across.output], Some(1))?
        } else {
            let sums = self.launch(job, DType::F32, &[images, down.output, across.output, features], Some(3))?;
            self.permuted(sums, &[0, 3, 1, 2])?
        };
        Ok(if is_float { sums } else { Lazy::apply("i32($0)", DType::I32, &[&sums]) })
    }

    pub fn suits_winograd(&self, images: usize, channels: [usize; 2], sweeps: &[Sweep]) -> bool {
        let tiles = count_of(&[images, sweeps[0].output.div_ceil(4), sweeps[1].output.div_ceil(4)]);
        let [least, most] = [channels[0].min(channels[1]) as u64, channels[0].max(channels[1]) as u64];
        let bytes = tiles.max(least).saturating_mul(most).saturating_mul(4 * 36);
        least.min(tiles) >= MIN_FOR_WINOGRAD as u64
            && bytes <= self.abilities.piece.min(self.abilities.largest_buffer).into()
    }

    /// One of the transforms in `wgsl/winograd.wgsl`, of `squares [tiles, channels, side, side]`.
    fn transform(which: &'static str, squares: Lazy, result_side: usize) -> Job {
        Job::across(Kernel::Winograd, DType::F32, count_of(&squares.shape[..2]))
            .constants(&[(which, 1), ("IN", squares.shape[2]), ("OUT", result_side)])
            .with(&[("channels", squares.shape[1])])
            .calling("x", squares, None)
    }

    /// Gives `[pixels, features]` for `x [images, channels, height, width]`. `direct` has the two sides of the plain
    /// product, for the results that are not finite.
    pub fn winograd(&mut self, x: Lazy, weights: Lazy, sweeps: &[Sweep], direct: [Lazy; 2]) -> Attempt<Lazy> {
        let (images, channels, features) = (x.shape[0], x.shape[1], weights.shape[0]);
        let corners = |axis: usize| {
            let Sweep { before, output, .. } = sweeps[axis - 2];
            Axis::Walk { axis, start: -before, step: 4, length: output.div_ceil(4) }
        };
        let patches = self.view(
            x,
            &[Axis::Keep(0), corners(2), corners(3), Axis::Keep(1), Axis::span(2, 0, 6), Axis::span(3, 0, 6)],
        )?;
        let inside = |(axis, sweep): (usize, &Sweep)| {
            below(&Lazy::ramp(&patches.shape, -sweep.before, &[(1 + axis, 4), (4 + axis, 1)]), sweep.input)
        };
        let (inside, tiles) = (sweeps.iter().enumerate().map(inside).collect(), extent(&patches.shape[..3])?);
        let patches = masked(patches, inside, &Lazy::float(0.0)).reshaped(&[tiles, channels, 6, 6]);
        let patches = self.launch(Self::transform("PATCHES", patches, 6), DType::F32, &[36, tiles, channels], None)?;
        let weights = Self::transform("WEIGHTS", self.permuted(weights, &[1, 0, 2, 3])?, 6);
        let weights = self.launch(weights, DType::F32, &[36, channels, features], None)?;
        // The last transform magnifies rounding too much for float16 arithmetic.
        let sums = self.chosen_product(patches, weights, None, false)?.reshaped(&[6, 6, tiles, features]);
        let [a, b] = direct;
        let job = Self::transform("SUMS", self.permuted(sums, &[2, 3, 0, 1])?, 4)
            .with(&[("height", sweeps[0].output), ("width", sweeps[1].output), ("depth", 9 * channels)])
            .calling("a", a, None)
            .calling("b", b, None);
        self.launch(job, DType::F32, &[extent(&[images, sweeps[0].output, sweeps[1].output])?, features], None)
    }
}
