//! The transforms of Winograd's F(4×4, 3×3), which gets sixteen outputs from 36 products where a direct convolution
//! takes 144. Its interpolation points are 0, ±1, ±2 and infinity.

pub mod line;

use crate::extent;
use crate::math::constant;
use crate::simd::Vector;

/// Outputs along each side of a tile, and the inputs that they read.
pub const TILE: usize = 4;
pub const PATCH: usize = 6;
pub const POINTS: usize = PATCH * PATCH;

#[inline(always)]
fn weight_points([a, b, c]: [Vector; 3]) -> [Vector; PATCH] {
    let (near, far) = ((a + c) * constant!(-1.0 / 6.0), a.mul_add(constant!(1.0 / 24.0), c * constant!(1.0 / 6.0)));
    let (near_odd, far_odd) = (b * constant!(-1.0 / 6.0), b * constant!(1.0 / 12.0));
    [a * constant!(0.25), near + near_odd, near - near_odd, far + far_odd, far - far_odd, c]
}

#[inline(always)]
fn to_points([a, b, c, d, e, f]: [Vector; PATCH]) -> [Vector; PATCH] {
    let (four, less_four) = (constant!(4.0), constant!(-4.0));
    let (near, near_odd) = (c.mul_add(less_four, e), b.mul_add(less_four, d));
    let (far, far_odd) = (e - c, d - b);
    let twice = far_odd + far_odd;
    [
        (a - c).mul_add(four, far),
        near + near_odd,
        near - near_odd,
        far + twice,
        far - twice,
        far_odd.mul_add(less_four, f - d),
    ]
}

#[inline(always)]
fn from_points([a, b, c, d, e, f]: [Vector; PATCH]) -> [Vector; TILE] {
    let (near, near_odd, far, far_odd) = (b + c, b - c, d + e, d - e);
    [
        a + near + far,
        near_odd + (far_odd + far_odd),
        far.mul_add(constant!(4.0), near),
        far_odd.mul_add(constant!(8.0), near_odd + f),
    ]
}

/// Turns nine arrays of weights, one for each tap, into 36 with the same layout.
pub fn transform_weights(taps: &[[f32; 4]], points: &mut [[f32; 4]]) {
    let length = taps.len() / 9;
    for first in (0..length).step_by(256) {
        transform_some_weights(&taps[first..], &mut points[first..], length, 256.min(length - first));
    }
}

#[inline(never)]
fn transform_some_weights(taps: &[[f32; 4]], points: &mut [[f32; 4]], stride: usize, count: usize) {
    // A row of points at a time, since 36 streams of writes would evict each other from the cache.
    for row in 0..PATCH {
        for at in 0..count {
            let column = |column: usize| {
                weight_points([0, 3, 6].map(|tap| Vector::load(&taps[(tap + column) * stride + at])))[row]
            };
            for (point, vector) in weight_points([column(0), column(1), column(2)]).into_iter().enumerate() {
                points[(row * PATCH + point) * stride + at] = vector.to();
            }
        }
    }
}

/// The inverse of [`transform_weights`], to within its rounding.
#[cold]
pub fn restore_weights(points: &[[f32; 4]], taps: &mut [[f32; 4]]) {
    let length = taps.len() / 9;
    let gather = |[a, b, c, _, _, f]: [Vector; PATCH]| [a * constant!(4.0), (c - b) * constant!(3.0), f];
    for at in 0..length {
        let row = |row| gather(std::array::from_fn(|point| Vector::load(&points[(row * PATCH + point) * length + at])));
        let rows: [_; PATCH] = std::array::from_fn(row);
        for column in 0..3 {
            for (row, vector) in gather(rows.map(|row| row[column])).into_iter().enumerate() {
                taps[(3 * row + column) * length + at] = vector.to();
            }
        }
    }
}

/// Between them, these points take in every pixel of a patch.
pub const CORNER_POINTS: [usize; 4] = [0, PATCH - 1, POINTS - PATCH, POINTS - 1];

/// Where a pass finds the items of each of its lines: at `line * line_step + item * item_step` floats.
#[derive(Clone, Copy)]
pub struct Lines {
    pub line_step: usize,
    pub item_step: usize,
}

/// Turns one patch of pixels into 36 points that are `point_step` apart. `channels` is
/// a multiple of four, and `between` has room for the points too.
pub fn transform_input(
    patch: &[f32],
    pixels: Lines,
    channels: usize,
    between: &mut [f32],
    points: &mut [f32],
    point_step: usize,
) {
    let rows = Lines { line_step: PATCH * point_step, item_step: point_step };
    let columns = Lines { line_step: point_step, item_step: PATCH * point_step };
    pass(patch, pixels, between, rows, PATCH, channels, to_points);
    pass(between, columns, points, columns, PATCH, channels, to_points);
}

/// Turns 36 points that are `point_step` apart into a tile of pixels.
pub fn transform_output(
    points: &[f32],
    point_step: usize,
    channels: usize,
    between: &mut [f32],
    tile: &mut [f32],
    pixels: Lines,
) {
    let columns = Lines { line_step: point_step, item_step: PATCH * point_step };
    pass(points, columns, between, columns, PATCH, channels, from_points);
    pass(
        between,
        Lines { line_step: PATCH * point_step, item_step: point_step },
        tile,
        pixels,
        TILE,
        channels,
        from_points,
    );
}

/// The point that every output of a tile takes exactly once, so that a bias can enter there.
pub const SHARED_POINT: usize = PATCH + 1;

/// One side of a transform. Doing the two sides apart keeps each within the vector registers.
#[inline(never)]
fn pass<const RESULTS: usize>(
    source: &[f32],
    from: Lines,
    target: &mut [f32],
    to: Lines,
    lines: usize,
    channels: usize,
    transform: impl Fn([Vector; PATCH]) -> [Vector; RESULTS],
) {
    let reach = |layout: Lines, items: usize| {
        extent([lines - 1, layout.line_step])
            .saturating_add(extent([items - 1, layout.item_step]))
            .saturating_add(channels)
    };
    assert!(channels.is_multiple_of(4) && reach(from, PATCH) <= source.len() && reach(to, RESULTS) <= target.len());
    for line in 0..lines {
        for channel in (0..channels).step_by(4) {
            // SAFETY: the assertion covers the last vector of the last item of the last line, on both sides.
            unsafe {
                let source = source.as_ptr().add(line * from.line_step + channel);
                let target = target.as_mut_ptr().add(line * to.line_step + channel);
                let results = transform(std::array::from_fn(|item| {
                    source.add(item * from.item_step).cast::<Vector>().read_unaligned()
                }));
                for (item, result) in results.into_iter().enumerate() {
                    target.add(item * to.item_step).cast::<Vector>().write_unaligned(result);
                }
            }
        }
    }
}
