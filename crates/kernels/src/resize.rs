//! Interpolation along one axis.

use crate::convert::fill;
use crate::rows;
use weft_graph::Taps;

/// An element of the axis is `run` floats, and the source's are `stride` apart.
#[inline(never)]
pub fn blend_line(source: &[f32], stride: usize, taps: &Taps, run: usize, target: &mut [f32]) {
    let windows = taps.sources.chunks_exact(taps.width).zip(taps.weights.chunks_exact(taps.width));
    for ((sources, weights), target) in windows.zip(target.chunks_exact_mut(run)) {
        // A tap of no weight must not bring in an infinity.
        let terms = sources.iter().zip(weights).filter(|(_, weight)| **weight != 0.0);
        if let ([value], &[a, b], &[near, far]) = (&mut *target, sources, weights)
            && near != 0.0
            && far != 0.0
        {
            *value = source[a * stride] * near + source[b * stride] * far;
        } else if run < 4 {
            for (lane, value) in target.iter_mut().enumerate() {
                *value = terms.clone().map(|(index, weight)| source[index * stride + lane] * weight).sum();
            }
        } else {
            fill(target, 0.0);
            terms.for_each(|(index, &weight)| rows::add_scaled(&source[index * stride..][..run], weight, target));
        }
    }
}
