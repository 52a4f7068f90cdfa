//! A few rows times a matrix that is read where it lies, as when grouped heads decode a token from one KV cache.
//!
//! Tiles of 3×3 and 2×4 are the largest that stay in registers. Memory sets the pace, so a tile takes its lines from
//! distant parts of the matrix: with several streams to prefetch, a core reads half as fast again as with one.

use crate::gemm::Rows;
use crate::simd::Vector;
use crate::{extent, rows};
use std::array::from_fn;

/// Lines of a matrix to pass at once: enough for long streams, and few enough to be in cache for the next tile of rows.
pub const BLOCK: usize = 192;

/// `count` runs of `length` floats, which start `stride` apart.
#[derive(Clone, Copy)]
pub struct Lines<'a> {
    pub floats: &'a [f32],
    pub stride: usize,
    pub length: usize,
    pub count: usize,
}

impl<'a> Lines<'a> {
    fn get(&self, index: usize) -> &'a [f32] {
        &self.floats[index * self.stride..][..self.length]
    }

    /// What is left of a line after its whole vectors.
    fn tail(&self, index: usize) -> &'a [f32] {
        self.get(index).as_chunks::<4>().1
    }

    fn check(&self) {
        assert!(
            self.count > 0 && extent([self.count - 1, self.stride]).saturating_add(self.length) <= self.floats.len()
        );
    }
}

/// The first row and the height of each tile.
fn tiles(rows: usize) -> impl Iterator<Item = (usize, usize)> {
    let tile =
        move |first: usize| (first < rows).then(|| (first, if rows - first == 4 { 2 } else { 3.min(rows - first) }));
    std::iter::successors(tile(0), move |(first, height)| tile(first + height))
}

/// The first `ROWS` runs of `length` floats that start `stride` apart.
#[inline(always)]
fn split_rows<const ROWS: usize>(output: &mut [f32], stride: usize, length: usize) -> [&mut [f32]; ROWS] {
    let mut rows = output.chunks_mut(stride.max(length));
    from_fn(|_| &mut rows.next().unwrap_or_default()[..length])
}

/// Writes the dot product of each row with each line, to rows of `output` that are `stride` apart.
pub fn dots(rows: Rows, lines: Lines, output: &mut [f32], stride: usize) {
    for (first, height) in tiles(rows.starts.len()) {
        let row = |index: usize| &rows.words[rows.starts[first + index]..][..lines.length];
        let output = &mut output[first * stride..];
        match height {
            3 => dot_tiles::<3, 3>(from_fn(row), lines, split_rows(output, stride, lines.count)),
            2 => dot_tiles::<2, 4>(from_fn(row), lines, split_rows(output, stride, lines.count)),
            _ => dot_tiles::<1, 4>(from_fn(row), lines, split_rows(output, stride, lines.count)),
        }
    }
    if lines.length.is_multiple_of(4) {
        return;
    }
    // Other sizes are rare enough to take a second pass.
    for line in 0..lines.count {
        for (row, start) in rows.starts.iter().enumerate() {
            let pairs = rows.words[start + lines.length / 4 * 4..].iter().zip(lines.tail(line));
            output[row * stride + line] += pairs.map(|(a, b)| a * b).sum::<f32>();
        }
    }
}

/// Over whole vectors only.
#[inline(never)]
fn dot_tiles<const ROWS: usize, const LINES: usize>(rows: [&[f32]; ROWS], lines: Lines, output: [&mut [f32]; ROWS]) {
    lines.check();
    assert!(rows.iter().all(|row| row.len() == lines.length) && output.iter().all(|row| row.len() == lines.count));
    let (part, output) = (lines.count.div_ceil(LINES), output.map(<[f32]>::as_mut_ptr));
    for first in 0..part {
        let numbers: [usize; LINES] = from_fn(|line| (first + line * part).min(lines.count - 1));
        let mut sums = [[Vector::zero(); 4]; ROWS];
        // SAFETY: `numbers` are below the count, and the checks above cover each such line and place in the output, and
        // `length` floats of each row.
        unsafe {
            let group: [*const Vector; LINES] =
                from_fn(|line| lines.floats.as_ptr().add(numbers[line] * lines.stride).cast());
            for index in 0..lines.length / 4 {
                let left: [Vector; ROWS] =
                    from_fn(|row| rows[row].as_ptr().cast::<Vector>().add(index).read_unaligned());
                for line in 0..LINES {
                    let right = group[line].add(index).read_unaligned();
                    (0..ROWS).for_each(|row| sums[row][line] = left[row].mul_add(right, sums[row][line]));
                }
            }
            for row in 0..ROWS {
                let [a, b, c, d] = Vector::transpose(sums[row]);
                let totals: [f32; 4] = ((a + b) + (c + d)).to();
                (0..LINES).for_each(|line| output[row].add(numbers[line]).write(totals[line]));
            }
        }
    }
}

/// Adds to each row of `output` the lines, weighted by the first elements of the same row of `weights`.
pub fn add_weighted(weights: Rows, lines: Lines, output: &mut [f32], stride: usize) {
    for (first, height) in tiles(weights.starts.len()) {
        let row = |index: usize| &weights.words[weights.starts[first + index]..][..lines.count];
        let output = &mut output[first * stride..];
        let done = match height {
            3 => add_tiles::<3, 3>(from_fn(row), lines, split_rows(output, stride, lines.length)),
            2 => add_tiles::<2, 4>(from_fn(row), lines, split_rows(output, stride, lines.length)),
            _ => add_tiles::<1, 4>(from_fn(row), lines, split_rows(output, stride, lines.length)),
        };
        for index in 0..height {
            let (weights, target) = (row(index), &mut output[index * stride..][..lines.length]);
            (done..lines.count).for_each(|line| rows::add_scaled(lines.get(line), weights[line], target));
            if let tail @ [_, ..] = target.as_chunks_mut::<4>().1 {
                (0..done).for_each(|line| rows::add_scaled(lines.tail(line), weights[line], tail));
            }
        }
    }
}

/// Over whole vectors and whole tiles only. Gives the number of lines in those.
#[inline(never)]
fn add_tiles<const ROWS: usize, const LINES: usize>(
    weights: [&[f32]; ROWS],
    lines: Lines,
    output: [&mut [f32]; ROWS],
) -> usize {
    lines.check();
    assert!(weights.iter().all(|row| row.len() == lines.count) && output.iter().all(|row| row.len() == lines.length));
    let (part, output) = (lines.count / LINES, output.map(|row| row.as_mut_ptr().cast::<Vector>()));
    for first in 0..part {
        let numbers: [usize; LINES] = from_fn(|line| first + line * part);
        // SAFETY: `numbers` are below the count, and the checks above cover each such line and weight, and `length`
        // floats of each row of the output.
        unsafe {
            let group: [*const Vector; LINES] =
                from_fn(|line| lines.floats.as_ptr().add(numbers[line] * lines.stride).cast());
            let factors: [[Vector; LINES]; ROWS] =
                from_fn(|row| from_fn(|line| Vector::splat(*weights[row].get_unchecked(numbers[line]))));
            for index in 0..lines.length / 4 {
                let values: [Vector; LINES] = from_fn(|line| group[line].add(index).read_unaligned());
                for row in 0..ROWS {
                    let total = output[row].add(index);
                    let add = |total, line: usize| values[line].mul_add(factors[row][line], total);
                    total.write_unaligned((0..LINES).fold(total.read_unaligned(), add));
                }
            }
        }
    }
    part * LINES
}
