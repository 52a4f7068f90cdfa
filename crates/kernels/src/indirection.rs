//! Presents a sliding window's input as the rows of a product, with no copy of each window.
//!
//! A row is an output pixel's start plus one offset for each tap. Where the input needs padding, transposing or
//! re-encoding, a band of it at a time is copied to scratch, small enough to stay in cache.

use crate::bytes::{typed, typed_mut};
use crate::convert::fill;
use crate::copy::Copy;
use crate::gemm::{MAX_BLOCK, ROW_GROUP, Rows};
use crate::integer::Encoding;
use crate::view::{Axes, View};
use std::ops::Range;
use weft_graph::{Result, Sweep, checked_count, geometry, try_filled};

/// How a kernel wants its rows.
#[derive(Clone, Copy)]
pub struct Needs {
    pub encoding: Encoding,
    /// Each group's channels are padded to a multiple of this.
    pub channel_multiple: usize,
    /// Whether neighbouring taps may be read as one longer tap.
    pub joins_taps: bool,
    /// Whether a block must not span images.
    pub per_image: bool,
    /// Rows in a block.
    pub block: usize,
}

pub struct Indirection {
    /// `[images, spatial.., groups, channels]`.
    input: View,
    sweeps: Vec<Sweep>,
    needs: Needs,
    /// None when the input is read in place.
    band: Option<Band>,
    /// Offsets are in words from here on.
    pixels: Axes,
    taps: Vec<usize>,
    depth: usize,
    group_stride: usize,
}

struct Band {
    /// Positions of the first output axis that one band serves.
    lines: usize,
    /// `[spatial.., groups, channels]`, with padding.
    shape: Vec<usize>,
    is_padded: bool,
    /// Words for the copy, and for its encoded form.
    copied: usize,
    encoded: usize,
}

/// Some consecutive output pixels.
pub struct Block<'a> {
    /// For the first group.
    pub rows: Rows<'a>,
    group_stride: usize,
    /// The first pixel's number, counted over all images.
    pub first: usize,
    pub image: usize,
}

impl<'a> Block<'a> {
    /// This block's pixels in `output`, which holds `width` words for each pixel from `origin` on.
    pub fn within<'b>(&self, output: &'b mut [u8], origin: usize, width: usize) -> &'b mut [f32] {
        &mut typed_mut(output)[(self.first - origin) * width..][..self.rows.starts.len() * width]
    }

    pub fn group(&self, group: usize) -> Rows<'a> {
        Rows { words: &self.rows.words[group * self.group_stride..], ..self.rows }
    }
}

/// A window of one element that visits every position.
pub fn every_position(size: usize) -> Sweep {
    Sweep { input: size, output: size, kernel: 1, stride: 1, dilation: 1, before: 0, after: 0 }
}

/// How many input positions `outputs` consecutive windows cover.
fn reach(sweep: &Sweep, outputs: usize) -> usize {
    (sweep.position(outputs - 1, sweep.kernel - 1) + sweep.before + 1).try_into().unwrap_or(usize::MAX)
}

impl Indirection {
    pub fn new(input: View, sweeps: Vec<Sweep>, needs: Needs) -> Result<Indirection> {
        let (rank, word) = (sweeps.len(), needs.encoding.arithmetic.group());
        let (groups, channels) = (input.shape[rank + 1], input.shape[rank + 2]);
        let padded_channels = channels.next_multiple_of(needs.channel_multiple);
        let is_padded = padded_channels != channels
            || sweeps.iter().any(|sweep| sweep.before > 0 || reach(sweep, sweep.output) > sweep.input);
        let is_whole_words = |axis: usize| input.shape[axis] == 1 || input.strides[axis].is_multiple_of(word);
        let in_place = !is_padded
            && needs.encoding.is_identity()
            && input.is_dense_from(rank + 2)
            && input.offset.is_multiple_of(word)
            && (0..rank + 2).all(is_whole_words);

        let band = (!in_place).then(|| {
            let line: usize = sweeps[1..].iter().map(|sweep| sweep.output).product();
            // Neighbouring bands copy the same halo, so a band is a few times as tall as that.
            let halo = (reach(&sweeps[0], 1) - 1) / sweeps[0].stride;
            let most = needs.block.div_ceil(line).max(halo.saturating_mul(3));
            // Along one axis, a band that is a little over a block would be cut into two short ones.
            let bands = if line == 1 { sweeps[0].output.div_ceil(most) } else { (sweeps[0].output / most).max(1) };
            let lines = sweeps[0].output.div_ceil(bands);
            let lines = if line == 1 { lines.next_multiple_of(ROW_GROUP).min(sweeps[0].output) } else { lines };
            let mut shape: Vec<usize> =
                sweeps.iter().map(|sweep| reach(sweep, sweep.output)).chain([groups, padded_channels]).collect();
            shape[0] = reach(&sweeps[0], lines);
            let count = checked_count(&shape, 4)?.next_multiple_of(8);
            let encoded = if needs.encoding.is_identity() { 0 } else { count / word };
            Ok(Band { lines, shape, is_padded, copied: count * input.dtype.width() / 4, encoded })
        });
        let band = band.transpose()?;

        let strides = band.as_ref().map_or_else(|| input.strides[1..].to_vec(), |band| geometry::strides(&band.shape));
        let steps =
            sweeps.iter().zip(&strides).map(|(sweep, stride)| (sweep.output, sweep.stride.wrapping_mul(stride / word)));
        let pixels = Axes::new(in_place.then(|| (input.shape[0], input.strides[0] / word)).into_iter().chain(steps));
        let mut window = Axes::new(
            sweeps
                .iter()
                .zip(&strides)
                .map(|(sweep, stride)| (sweep.kernel, sweep.dilation.wrapping_mul(stride / word))),
        );
        let mut depth = padded_channels / word;
        if let Some((size, _)) = window.0.pop_if(|(_, stride)| needs.joins_taps && *stride == depth) {
            depth *= size;
        }
        let mut taps = try_filled(0, window.count())?;
        window.fill_offsets(0, 0, &mut taps);
        Ok(Indirection { group_stride: strides[rank] / word, input, sweeps, needs, band, pixels, taps, depth })
    }

    /// In words.
    pub fn scratch(&self) -> usize {
        self.band.as_ref().map_or(0, |band| band.copied + band.encoded)
    }

    pub fn block(&self) -> usize {
        self.needs.block
    }

    /// Visits the output `pixels` in order. `padding` is a float, or a code in each of its bytes.
    pub fn each(
        &self,
        source: &[u8],
        padding: f32,
        scratch: &mut [f32],
        pixels: Range<usize>,
        visit: &mut dyn FnMut(Block),
    ) {
        let image_pixels: usize = self.sweeps.iter().map(|sweep| sweep.output).product();
        let (copied, encoded) =
            scratch[..self.scratch()].split_at_mut(self.band.as_ref().map_or(0, |band| band.copied));
        if self.band.as_ref().is_some_and(|band| band.is_padded) {
            fill(copied, padding);
        }
        let mut starts = [0; MAX_BLOCK];
        let mut first = pixels.start;
        while first < pixels.end {
            let image_end = (first / image_pixels + 1) * image_pixels;
            // The words to read, the offset and the number of the pixel that `self.pixels` counts from, and the end.
            let (words, base, origin, end) = match &self.band {
                None => {
                    let base = self.input.offset / self.needs.encoding.arithmetic.group();
                    (typed(source), base, 0, if self.needs.per_image { image_end } else { pixels.end })
                }
                Some(band) => {
                    let line = image_pixels / self.sweeps[0].output;
                    let bytes = bytemuck::must_cast_slice_mut(copied);
                    self.copy_band(band, source, first / image_pixels, first % image_pixels / line, padding, bytes);
                    if !encoded.is_empty() {
                        self.needs.encoding.encode(
                            bytes,
                            padding.to_bits() as u8,
                            bytemuck::must_cast_slice_mut(encoded),
                        );
                    }
                    let origin = first / line * line;
                    (
                        if encoded.is_empty() { &*copied } else { &*encoded },
                        0,
                        origin,
                        image_end.min(origin + band.lines * line),
                    )
                }
            };
            let end = end.min(pixels.end);
            let block = (end - first).div_ceil((end - first).div_ceil(self.needs.block)).next_multiple_of(ROW_GROUP);
            for first in (first..end).step_by(block) {
                let starts = &mut starts[..block.min(end - first)];
                self.pixels.fill_offsets(base, first - origin, starts);
                let rows = Rows { words, starts, taps: &self.taps, depth: self.depth };
                visit(Block { rows, group_stride: self.group_stride, first, image: first / image_pixels });
            }
            first = end;
        }
    }

    /// The borders of the other axes keep their padding from band to band; those of the first axis move.
    fn copy_band(&self, band: &Band, source: &[u8], image: usize, first_line: usize, padding: f32, target: &mut [u8]) {
        let input = &self.input;
        let offset = input.offset + image * input.strides[0];
        let mut from =
            View { offset, shape: input.shape[1..].to_vec(), strides: input.strides[1..].to_vec(), ..*input };
        let mut to = View::dense(input.place, input.dtype, &band.shape);
        for (axis, sweep) in self.sweeps.iter().enumerate() {
            let (top, size) = (sweep.position(if axis == 0 { first_line } else { 0 }, 0), band.shape[axis] as i64);
            let (start, end) = ((-top).clamp(0, size) as usize, (sweep.input as i64 - top).clamp(0, size) as usize);
            from = from.narrowed(axis, top.clamp(0, sweep.input as i64) as usize, end - start);
            to = to.narrowed(axis, start, end - start);
            if axis == 0 && band.is_padded {
                let line = to.strides[0] * input.dtype.width();
                for lines in [0..start, end..band.shape[0]] {
                    match &mut target[lines.start * line..lines.end * line] {
                        floats if input.dtype.width() == 4 => fill(typed_mut(floats), padding),
                        codes => codes.fill(padding.to_bits() as u8),
                    }
                }
            }
        }
        Copy::between(&from, &to).run(source, target);
    }
}
