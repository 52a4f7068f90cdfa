//! The sliding window of convolutions and pools.

use crate::{MAX_TENSOR_BYTES, Result, ensure};
use std::ops::Range;

#[derive(Clone, Debug, PartialEq)]
pub enum Padding {
    /// Before and after each spatial axis; empty for none.
    Explicit(Vec<[usize; 2]>),
    /// As much as keeps the size over the stride, with the odd element after the data.
    SameUpper,
    /// The same, with the odd element before the data.
    SameLower,
}

impl Default for Padding {
    fn default() -> Padding {
        Padding::Explicit(Vec::new())
    }
}

/// Empty strides and dilations are all ones.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Window {
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    pub padding: Padding,
}

/// A window along one spatial axis of a known size. Tap `t` of output `o` reads the input at
/// `o * stride + t * dilation - before`. In a transposed convolution, input and output swap those roles.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sweep {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: i64,
    pub after: i64,
}

impl Sweep {
    /// Where tap `tap` of window `window` lies in the unpadded data.
    #[inline]
    pub fn position(&self, window: usize, tap: usize) -> i64 {
        window as i64 * self.stride as i64 + tap as i64 * self.dilation as i64 - self.before
    }

    /// The input index that a tap reads, unless it falls in the padding.
    #[inline]
    pub fn source(&self, output: usize, tap: usize) -> Option<usize> {
        let position = self.position(output, tap);
        (0..self.input as i64).contains(&position).then_some(position as usize)
    }

    /// The taps of a window that land on the data.
    pub fn taps(&self, window: usize) -> Range<usize> {
        self.taps_between(window, 0, self.input as i64)
    }

    /// The taps of a window that land on the data or its padding.
    pub fn padded_taps(&self, window: usize) -> Range<usize> {
        self.taps_between(window, -self.before, self.input as i64 + self.after)
    }

    fn taps_between(&self, window: usize, start: i64, end: i64) -> Range<usize> {
        let first_from = |position: i64| {
            let distance = (position - self.position(window, 0)).max(0) as u64;
            distance.div_ceil(self.dilation as u64).min(self.kernel as u64) as usize
        };
        first_from(start)..first_from(end)
    }

    fn extent(&self) -> i64 {
        (self.kernel as i64 - 1) * self.dilation as i64 + 1
    }

    fn with_output(self, output: i64) -> Result<Sweep> {
        ensure!(output >= 0, "an input of size {} is smaller than the window of {}", self.input, self.extent());
        Ok(Sweep { output: within_limit(output as u64)?, ..self })
    }
}

fn within_limit(size: u64) -> Result<usize> {
    ensure!(size <= MAX_TENSOR_BYTES as u64, "a window of size {size} is too large: the limit is {MAX_TENSOR_BYTES}");
    Ok(size as usize)
}

impl Window {
    /// Checks that every list suits `rank` spatial axes.
    pub fn check(&self, rank: usize) -> Result<()> {
        let pads = if let Padding::Explicit(pads) = &self.padding { pads.len() } else { 0 };
        for (name, length) in [("strides", self.strides.len()), ("dilations", self.dilations.len()), ("pads", pads)] {
            ensure!(length == 0 || length == rank, "{name} cover {length} axes, but there are {rank} spatial axes");
        }
        ensure!(!self.strides.contains(&0) && !self.dilations.contains(&0), "strides and dilations must be positive");
        Ok(())
    }

    fn start(&self, axis: usize, input: usize, kernel: usize) -> Result<Sweep> {
        let stride = self.strides.get(axis).copied().unwrap_or(1);
        let dilation = self.dilations.get(axis).copied().unwrap_or(1);
        let [before, after] = match &self.padding {
            Padding::Explicit(pads) => pads.get(axis).copied().unwrap_or_default(),
            _ => [0, 0],
        };
        ensure!(kernel > 0, "the kernel is empty");
        for size in [input, kernel, stride, dilation, before, after] {
            within_limit(size as u64)?;
        }
        let sweep = Sweep { input, output: 0, kernel, stride, dilation, before: before as i64, after: after as i64 };
        within_limit(sweep.extent() as u64)?;
        Ok(sweep)
    }

    fn share_padding(&self, sweep: Sweep, total: i64) -> Sweep {
        let half = total.div_euclid(2);
        let before = if self.padding == Padding::SameUpper { half } else { total - half };
        Sweep { before, after: total - before, ..sweep }
    }

    /// One spatial axis of a convolution or a pool.
    pub fn sweep(&self, axis: usize, input: usize, kernel: usize, ceil: bool) -> Result<Sweep> {
        let sweep = self.start(axis, input, kernel)?;
        let (input, stride) = (input as i64, sweep.stride as i64);
        if !matches!(self.padding, Padding::Explicit(_)) {
            let output = (input + stride - 1) / stride;
            let total = ((output - 1) * stride + sweep.extent() - input).max(0);
            return self.share_padding(sweep, total).with_output(output);
        }
        let room = input + sweep.before + sweep.after - sweep.extent();
        let output = (room + if ceil { stride - 1 } else { 0 }).div_euclid(stride) + 1;
        // Rounding up must not add a window that starts past the data.
        let starts_outside = ceil && (output - 1) * stride >= input + sweep.before;
        sweep.with_output(output - i64::from(starts_outside))
    }

    /// One spatial axis of a transposed convolution, given that primitive's lists.
    pub fn transposed_sweep(
        &self,
        axis: usize,
        input: usize,
        kernel: usize,
        output_padding: &[usize],
        output_sizes: &[usize],
    ) -> Result<Sweep> {
        let sweep = self.start(axis, input, kernel)?;
        let extra = within_limit(output_padding.get(axis).copied().unwrap_or(0) as u64)? as i64;
        let full = (input as i64 - 1) * sweep.stride as i64 + sweep.extent() + extra;
        let output = match (output_sizes.get(axis), &self.padding) {
            (Some(&size), _) => within_limit(size as u64)? as i64,
            (None, Padding::Explicit(_)) => return sweep.with_output(full - sweep.before - sweep.after),
            (None, _) => input as i64 * sweep.stride as i64,
        };
        // An output beyond the taps' reach grows at its end.
        self.share_padding(sweep, (full - output).max(0)).with_output(output)
    }

    /// Every spatial axis of a convolution or a pool.
    pub fn sweeps(&self, input: &[usize], kernel: &[usize], ceil: bool) -> Result<Vec<Sweep>> {
        (0..kernel.len()).map(|axis| self.sweep(axis, input[axis], kernel[axis], ceil)).collect()
    }
}
