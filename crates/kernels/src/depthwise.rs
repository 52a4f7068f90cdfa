//! Windows that treat each channel alone, on channels-last data: depthwise convolution and pooling.

use crate::extent;
use crate::gemm::Rows;
use crate::simd::Vector;
use crate::view::View;
use weft_graph::DType;

/// Channels go this many at a time, so each pixel of the input and each tap of the weights is padded to a multiple.
pub const CHANNEL_GROUP: usize = 8;
/// Pixels that share each load of the weights.
const PIXELS: usize = 4;

type Group = [Vector; 2];

#[derive(Clone, Copy)]
pub enum Combine<'a> {
    /// Weights are `[groups of channels, taps, CHANNEL_GROUP]`, and the bias is padded like a pixel.
    Weighted {
        weights: &'a [f32],
        bias: &'a [f32],
    },
    Sum,
    Max,
}

/// Writes `channels` floats for each of the rows, whose depth is the padded number of channels.
pub fn slide(pixels: Rows, combine: Combine, channels: usize, output: &mut [f32]) {
    let furthest = |offsets: &[usize]| offsets.iter().copied().max().unwrap_or(0) as u64;
    assert!(furthest(pixels.starts) + furthest(pixels.taps) + pixels.depth as u64 <= pixels.words.len() as u64);
    assert!(
        pixels.depth == channels.next_multiple_of(CHANNEL_GROUP)
            && extent([pixels.starts.len(), channels]) <= output.len()
    );
    // SAFETY: the assertions above, and the slicing of the weights.
    unsafe {
        match combine {
            Combine::Weighted { weights, bias } => {
                let weights = &weights[..extent([pixels.depth, pixels.taps.len()])];
                let initial = |channel: usize| {
                    bytemuck::pod_read_unaligned(bytemuck::must_cast_slice(&bias[channel..][..CHANNEL_GROUP]))
                };
                sweep::<true>(&pixels, weights.as_ptr().cast(), channels, output, initial, Vector::mul_add);
            }
            Combine::Sum => sweep::<false>(
                &pixels,
                std::ptr::null(),
                channels,
                output,
                |_| [Vector::zero(); 2],
                |value, _, total| total + value,
            ),
            Combine::Max => {
                let lowest = |_| [Vector::splat(f32::NEG_INFINITY); 2];
                sweep::<false>(&pixels, std::ptr::null(), channels, output, lowest, |value, _, total| total.max(value));
            }
        }
    }
}

/// # Safety
/// Every tap of every pixel must lie in `pixels.words`, the output must have room for them all, and if `WEIGHTED` there
/// must be a group of weights for each tap of each group of channels.
#[inline(never)]
unsafe fn sweep<const WEIGHTED: bool>(
    pixels: &Rows,
    weights: *const Group,
    channels: usize,
    output: &mut [f32],
    initial: impl Fn(usize) -> Group,
    step: impl Fn(Vector, Vector, Vector) -> Vector,
) {
    let count = pixels.starts.len();
    // For a partial group, so that no call keeps the totals out of registers.
    let mut spare = [[Vector::zero(); 2]; PIXELS];
    for first in (0..count).step_by(PIXELS) {
        let indices: [usize; PIXELS] = std::array::from_fn(|pixel| (first + pixel).min(count - 1));
        let starts = indices.map(|pixel| pixels.starts[pixel]);
        let mut weights = weights;
        for channel in (0..channels).step_by(CHANNEL_GROUP) {
            let mut totals = [initial(channel); PIXELS];
            // SAFETY: the caller's promises.
            unsafe {
                let sources = starts.map(|start| pixels.words.as_ptr().add(start + channel));
                for &tap in pixels.taps {
                    let factors = if WEIGHTED { weights.read_unaligned() } else { [Vector::zero(); 2] };
                    weights = weights.wrapping_add(1);
                    for pixel in 0..PIXELS {
                        let values = sources[pixel].add(tap).cast::<Group>().read_unaligned();
                        totals[pixel] = [0, 1].map(|half| step(values[half], factors[half], totals[pixel][half]));
                    }
                }
                let is_whole = channel + CHANNEL_GROUP <= channels;
                for pixel in 0..PIXELS {
                    let at = indices[pixel] * channels + channel;
                    let target = if is_whole { output.as_mut_ptr().add(at).cast() } else { &raw mut spare[pixel] };
                    target.write_unaligned(totals[pixel]);
                }
            }
        }
        if !channels.is_multiple_of(CHANNEL_GROUP) {
            store_last_channels(&spare, channels, &mut output[first * channels..count * channels]);
        }
    }
}

#[inline(never)]
fn store_last_channels(totals: &[Group], channels: usize, output: &mut [f32]) {
    for (group, pixel) in totals.iter().zip(output.chunks_exact_mut(channels)) {
        let last = pixel[channels / CHANNEL_GROUP * CHANNEL_GROUP..].chunks_mut(4);
        last.zip(group).for_each(|(floats, totals)| totals.store_partial(floats));
    }
}

/// Packed depthwise `weights` less each channel's zero point: in `centered`, unless all of those are zero.
pub fn less_zero_points<'a>(weights: &'a [f32], zeros: &View, codes: &[u8], centered: &'a mut [f32]) -> &'a [f32] {
    let code = |channel: usize| codes[zeros.offset + channel.min(zeros.shape[0] - 1) * zeros.strides[0]];
    if (0..zeros.shape[0]).all(|channel| code(channel) == 0) {
        return weights;
    }
    let group = centered.len() / zeros.shape[0].div_ceil(CHANNEL_GROUP);
    for (index, (target, source)) in centered.chunks_mut(group).zip(weights.chunks(group)).enumerate() {
        let points: [f32; CHANNEL_GROUP] = std::array::from_fn(|lane| match code(index * CHANNEL_GROUP + lane) {
            code if zeros.dtype == DType::I8 => f32::from(code as i8),
            code => f32::from(code),
        });
        for (target, source) in
            target.as_chunks_mut::<CHANNEL_GROUP>().0.iter_mut().zip(source.as_chunks::<CHANNEL_GROUP>().0)
        {
            *target = std::array::from_fn(|lane| source[lane] - points[lane]);
        }
    }
    centered
}
