//! Reorders and normalises pixels.
//!
//! A vector of four pixels becomes one group of four elements for each channel. Which bytes make up a group is all
//! that differs between formats and layouts, so one swizzle covers them all.

use super::RGBA;
use super::options::{Layout, Options};
use crate::elements::Bytes;
use bytemuck::{cast, cast_slice, cast_slice_mut};
use std::arch::wasm32::*;
use std::array::from_fn;
use weft_graph::DType;

const LANES: usize = 4;
/// A swizzle gives zero for an index past the vector's end.
const ZERO: u32 = 0x80;

struct Group {
    /// Puts an element's byte at the bottom of each lane.
    picks: v128,
    bias: v128,
    mean: v128,
    /// Where the first quad's group goes in the band, and how far on each next one does.
    start: usize,
    step: usize,
}

pub struct Converter<'a> {
    options: &'a Options,
    output: &'a Bytes,
    /// The pixels in the whole tensor.
    plane: usize,
    groups: Vec<Group>,
    quads: Vec<v128>,
    elements: Vec<v128>,
}

impl<'a> Converter<'a> {
    /// Converts up to `band` pixels at a time.
    pub fn new(options: &'a Options, output: &'a Bytes, plane: usize, band: usize) -> Converter<'a> {
        let (channels, quads) = (options.channels.len(), band.div_ceil(LANES));
        let group = |index: usize| {
            // The pixel and the RGBA channel of each lane.
            let sources: [(usize, usize); LANES] = from_fn(|lane| match options.layout {
                Layout::Planar => (lane, options.channels[index]),
                Layout::Interleaved => {
                    let element = index * LANES + lane;
                    (element / channels, options.channels[element % channels])
                }
            });
            let (start, step) = if options.layout == Layout::Planar { (index * quads, 1) } else { (index, channels) };
            Group {
                picks: cast(sources.map(|(pixel, channel)| (pixel * RGBA + channel) as u32 | (ZERO * 0x0101_0100))),
                bias: cast(sources.map(|(_, channel)| options.bias[channel])),
                mean: cast(sources.map(|(_, channel)| options.mean[channel])),
                start,
                step,
            }
        };
        let zeros = |count| vec![u32x4_splat(0); count];
        let groups = (0..channels).map(group).collect();
        Converter { options, output, plane, groups, quads: zeros(quads), elements: zeros(quads * channels) }
    }

    /// Writes the `count` pixels from `first` on, whose RGBA bytes `fill` provides.
    pub fn convert(&mut self, first: usize, count: usize, fill: &mut dyn FnMut(&mut [u8])) {
        fill(&mut cast_slice_mut(&mut self.quads)[..count * RGBA]);
        let quads = &self.quads[..count.div_ceil(LANES)];
        for group in &self.groups {
            match self.options.dtype {
                DType::U8 => pick_bytes(quads, group, cast_slice_mut(&mut self.elements)),
                _ => normalise(quads, group, &mut self.elements),
            }
        }

        let (elements, width): (&[u8], _) = (cast_slice(&self.elements), self.options.dtype.width());
        if self.options.layout == Layout::Interleaved {
            let pixel = self.groups.len() * width;
            return self.output.write(first * pixel, &elements[..count * pixel]);
        }
        for (channel, group) in self.groups.iter().enumerate() {
            let band = &elements[group.start * LANES * width..][..count * width];
            self.output.write((channel * self.plane + first) * width, band);
        }
    }
}

/// Divides rather than multiplies by a reciprocal, so that 255 / 255 is exactly 1.
fn normalise(quads: &[v128], &Group { picks, bias, mean, start, step }: &Group, elements: &mut [v128]) {
    for (index, &quad) in quads.iter().enumerate() {
        let values = f32x4_convert_i32x4(u8x16_swizzle(quad, picks));
        elements[start + index * step] = f32x4_div(f32x4_add(values, bias), mean);
    }
}

fn pick_bytes(quads: &[v128], &Group { picks, start, step, .. }: &Group, elements: &mut [u32]) {
    let side_by_side = u8x16_swizzle(picks, u32x4_splat(u32::from_le_bytes([0, 4, 8, 12])));
    for (index, &quad) in quads.iter().enumerate() {
        elements[start + index * step] = u32x4_extract_lane::<0>(u8x16_swizzle(quad, side_by_side));
    }
}
