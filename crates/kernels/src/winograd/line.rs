//! F(4, 3) along one axis, for a kernel of any length and dilation. The taps go in threes, whose points are summed by
//! one product, and a tile is four outputs that are a dilation apart.

use super::{PATCH, TILE, from_points, to_points, weight_points};
use crate::extent;
use crate::gemm::{Arithmetic, Columns, Panels, Rows, fetch, multiply};
use crate::simd::Vector;
use std::array::from_fn;

const MAX_TILES: usize = 60;
/// Every output of a tile takes this point exactly once, so a bias enters there.
const SHARED_POINT: usize = 1;

/// Both kinds of channel come in multiples of four.
#[derive(Clone, Copy)]
pub struct Filter {
    pub taps: usize,
    pub dilation: usize,
    pub channels: usize,
    pub features: usize,
}

impl Filter {
    /// The last point is a third tap alone, which the last three may lack.
    fn threes(self, point: usize) -> usize {
        if point == PATCH - 1 { self.taps / 3 } else { self.taps.div_ceil(3) }
    }

    /// Floats from one point of a tile's inputs to the next.
    fn depth(self) -> usize {
        self.threes(0) * self.channels
    }

    /// The floats in each point's packed matrix.
    pub fn matrix_size(self) -> usize {
        extent([self.depth(), Panels::new(self.features).padded_columns()])
    }

    /// Large weights are fetched again for each block of tiles, and small blocks stay in cache.
    fn block(self) -> usize {
        if self.matrix_size() <= 1 << 14 { 12 } else { MAX_TILES }
    }

    /// In floats.
    pub fn scratch(self) -> usize {
        extent([self.block(), PATCH, self.depth().saturating_add(self.features)])
    }

    /// From the panels of a direct convolution to a packed matrix for each point.
    pub fn transform_weights(self, plain: &[[f32; 4]], points: &mut [[f32; 4]]) {
        let size = self.matrix_size() / 4;
        for (first, width, count) in Panels::new(self.features).kinds(Arithmetic::Float) {
            let run = self.channels * width / 4;
            for before in (first..).step_by(width).take(count).map(|column| column * self.channels / 4) {
                for (three, taps) in plain[before * self.taps..][..self.taps * run].chunks(3 * run).enumerate() {
                    let targets = from_fn(|point| point * size + before * self.threes(point) + three * run);
                    transform_three(taps, run, points, targets);
                }
            }
        }
    }

    /// Convolves `pixels`, which are consecutive and have a tap for each of the kernel's. Gives false, with the output
    /// unfinished, on an input that is not finite: the transforms would spread it beyond its windows.
    pub fn run(self, pixels: Rows, points: &[u8], bias: &[f32], scratch: &mut [f32], output: &mut [f32]) -> bool {
        let (Filter { dilation, channels, features, .. }, depth) = (self, self.depth());
        let (count, span) = (pixels.starts.len(), TILE * dilation);
        let tiles = count / span * dilation + dilation.min(count % span);
        let (inputs, products) = scratch.split_at_mut(self.block() * PATCH * depth);
        let starts: [usize; MAX_TILES] = from_fn(|tile| tile.wrapping_mul(PATCH * depth));
        let (step, last) = (pixels.taps[1], pixels.starts[count - 1] + pixels.taps[self.taps - 1]);
        fetch(bytemuck::must_cast_slice(output));
        for first in (0..tiles).step_by(self.block()) {
            let corners = (first..tiles.min(first + self.block())).map(|tile| tile / dilation * span + tile % dilation);
            for (corner, inputs) in corners.clone().zip(inputs.chunks_mut(PATCH * depth)) {
                for three in 0..self.threes(0) {
                    // What lies past the last window reaches no output that is kept, so any pixel can stand in for it.
                    let patch = from_fn(|at| (pixels.starts[corner] + (3 * three + at) * step).min(last));
                    transform_patch(pixels.words, patch, channels, &mut inputs[three * channels..], depth);
                }
            }
            for point in 0..PATCH {
                let rows =
                    Rows::plain(&inputs[point * depth..], &starts[..corners.len()], self.threes(point) * channels);
                let initial = if point == SHARED_POINT { bias } else { &[] };
                let columns =
                    Columns { initial, ..Columns::floats(&points[4 * point * self.matrix_size()..], features) };
                multiply(rows, columns, &mut products[point * features..], PATCH * features);
            }
            for (corner, products) in corners.zip(products.chunks(PATCH * features)) {
                if !(0..PATCH).all(|point| products[point * features].is_finite()) {
                    return false;
                }
                let targets = from_fn(|at| Some(corner + at * dilation).filter(|&at| at < count).unwrap_or(corner));
                restore_tile(products, features, output, targets);
            }
        }
        true
    }
}

/// `taps` has up to three runs of weights. Each point is written from its entry of `targets`.
#[inline(never)]
fn transform_three(taps: &[[f32; 4]], run: usize, points: &mut [[f32; 4]], targets: [usize; PATCH]) {
    let is_whole = taps.len() == 3 * run;
    for at in 0..run {
        let vectors = weight_points(from_fn(|tap| taps.get(tap * run + at).map_or(Vector::zero(), Vector::load)));
        for point in (0..PATCH).filter(|&point| is_whole || point < PATCH - 1) {
            points[targets[point] + at] = vectors[point].to();
        }
    }
}

#[inline(never)]
fn transform_patch(words: &[f32], patch: [usize; PATCH], channels: usize, points: &mut [f32], point_step: usize) {
    let sources = patch.map(|start| words[start..][..channels].as_ptr().cast::<Vector>());
    let targets = points[..extent([PATCH - 1, point_step]).saturating_add(channels)].as_mut_ptr();
    for at in 0..channels / 4 {
        // SAFETY: the slices above hold `channels` floats of each pixel and of each point.
        unsafe {
            let vectors = to_points(sources.map(|source| source.add(at).read_unaligned()));
            for (point, vector) in vectors.into_iter().enumerate() {
                targets.add(point * point_step).cast::<Vector>().add(at).write_unaligned(vector);
            }
        }
    }
}

/// The first of `pixels` is written last, so it can stand in for one that is not wanted.
#[inline(never)]
fn restore_tile(points: &[f32], features: usize, output: &mut [f32], pixels: [usize; TILE]) {
    assert!(extent([PATCH, features]) <= points.len());
    assert!(pixels.iter().all(|&pixel| extent([pixel.saturating_add(1), features]) <= output.len()));
    let (points, output) = (points.as_ptr(), output.as_mut_ptr());
    for at in 0..features / 4 {
        // SAFETY: the assertions cover every point and every pixel.
        unsafe {
            let tile =
                from_points(from_fn(|point| points.add(point * features).cast::<Vector>().add(at).read_unaligned()));
            for (pixel, vector) in pixels.into_iter().zip(tile).rev() {
                output.add(pixel * features).cast::<Vector>().add(at).write_unaligned(vector);
            }
        }
    }
}
