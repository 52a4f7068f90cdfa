//! Makes weights safe for sums in 16 bits, which is all that x86 without VNNI has for products of bytes.
//!
//! Rows reach 255, so such a sum is exact if its positive weights total at most 127, and its negative ones too. Learnt
//! weights nearly always do. The few that do not are taken out of the panels, listed, and multiplied one by one.

use crate::gemm::{Arithmetic, Panels, Rows};
use crate::simd::Vector;

const MAX_TOTAL: i32 = 127;
/// An outlier costs as much as about ten sums, so with more than one in this many the method no longer gains.
const SUMS_PER_OUTLIER: usize = 50;
const MAX_SAMPLES: usize = 1024;
/// A weight less its zero point fits this many bits, and its column the rest of a word.
const WEIGHT_BITS: u32 = 9;
pub const MAX_COLUMNS: usize = 1 << (31 - WEIGHT_BITS);

/// A weight's place along the summed axis, then its column and its value.
pub type Outlier = [i32; 2];

/// How many outliers a matrix of this size has room for: somewhat more than [`are_rare`] allows.
pub fn capacity(weights: usize) -> usize {
    16 + weights / 4 / 32
}

/// The sum of the positive weights and that of the negative ones, both as magnitudes.
fn totals(weights: &[i32]) -> [i32; 2] {
    [1, -1].map(|sign| weights.iter().map(|weight| (sign * weight).max(0)).sum())
}

/// Estimates whether sums of `words` pairs suit codes of shape `[.., depth, inner]`. `weight` gives a code's value.
pub fn are_rare(codes: &[u8], [depth, inner]: [usize; 2], words: usize, weight: &dyn Fn(u8) -> i32) -> bool {
    let samples = MAX_SAMPLES.min(codes.len());
    let is_too_large = |sample: &usize| {
        // Multiples of the golden ratio are spread evenly, whatever the strides.
        let at = ((u64::from((*sample as u32).wrapping_mul(0x9e37_79b9)) * codes.len() as u64) >> 32) as usize;
        let (row, mut weights) = (at / inner % depth, [0; 4]);
        for (next, value) in weights[..(2 * words).min(depth)].iter_mut().enumerate() {
            *value = weight(codes[at - row * inner + (row + next) % depth * inner]);
        }
        totals(&weights).iter().any(|&total| total > MAX_TOTAL)
    };
    (0..samples).filter(is_too_large).count() * SUMS_PER_OUTLIER * 2 <= samples * words
}

/// Subtracts `zero` from packed columns, and moves weights to `outliers` until every sum of `words` pairs is safe.
/// Gives their number, or none if they are too many, which leaves the panels half changed.
pub fn extract(packed: &mut [u8], columns: usize, words: usize, zero: i8, outliers: &mut [Outlier]) -> Option<usize> {
    let panels = Panels::new(columns);
    let (column_bytes, mut count) = (packed.len() / panels.padded_columns(), 0);
    for (first, width, number) in panels.kinds(Arithmetic::DotI16) {
        for column in (first..).step_by(width).take(number) {
            let panel = packed[column * column_bytes..][..width * column_bytes].as_chunks_mut().0;
            center(panel, width / 4, words, zero, &mut |step, vector, bytes| {
                for pair in 0..8 {
                    let places = [0, 1, 16, 17].map(|place| 2 * pair + place);
                    let mut weights = places.map(|place| i32::from(bytes[place] as i8) - i32::from(zero));
                    let weights = &mut weights[..2 * words];
                    while let Some(side) = totals(weights).iter().position(|&total| total > MAX_TOTAL) {
                        let largest = (0..2 * words).max_by_key(|&at| [1, -1][side] * weights[at]).unwrap_or(0);
                        let (place, weight) = (places[largest], std::mem::take(&mut weights[largest]));
                        let row = 4 * (words * step + place / 16) + place % 4;
                        let column = (column + 4 * vector + pair / 2) as i32;
                        if let Some(outlier) = outliers.get_mut(count) {
                            *outlier = [row as i32, column << WEIGHT_BITS | weight & ((1 << WEIGHT_BITS) - 1)];
                        }
                        (bytes[place], count) = (zero as u8, count + 1);
                    }
                }
            });
            if count > outliers.len() {
                return None;
            }
        }
    }
    Some(count)
}

/// Subtracts `zero` from a panel that is `vectors` wide. Words with an unsafe sum go to `tame` first, with their step
/// and their vector's place in it.
#[inline(never)]
fn center(
    panel: &mut [[u8; 16]],
    vectors: usize,
    words: usize,
    zero: i8,
    tame: &mut dyn FnMut(usize, usize, &mut [u8; 32]),
) {
    let (zeros, ones) = (Vector::load(&[i16::from(zero); 8]), Vector::load(&[1i16; 8]));
    for (step, entries) in panel.chunks_exact_mut(vectors * words).enumerate() {
        for vector in 0..vectors {
            // With one word the second half stands for weights of zero.
            let mut pair = [entries[vector], *entries.get(vectors + vector).unwrap_or(&[zero as u8; 16])];
            let bytes: [[u8; 8]; 4] = bytemuck::must_cast(pair);
            let weights = bytes.map(|bytes| Vector::widen_signed(&bytes).sub_shorts(zeros));
            let positive = weights.map(|weights| weights.max_shorts(Vector::zero()));
            let totals = |half: usize| {
                let high = positive[half].add_shorts(positive[half + 2]);
                high.dot(ones) | high.sub_shorts(weights[half].add_shorts(weights[half + 2])).dot(ones)
            };
            if ((totals(0) | totals(1)) & Vector::splat_bits(!MAX_TOTAL as u32)).to::<u128>() != 0 {
                tame(step, vector, bytemuck::must_cast_mut(&mut pair));
            }
            for (word, bytes) in pair.iter().enumerate().take(words) {
                entries[word * vectors + vector] = Vector::load(bytes).sub_bytes(Vector::load(&[zero; 16])).to();
            }
        }
    }
}

/// Adds the products of those `outliers` that lie in `columns`, which are whole panels, to rows of `output` that are
/// `stride` apart.
pub fn add(rows: Rows, outliers: &[Outlier], columns: std::ops::Range<usize>, output: &mut [i32], stride: usize) {
    let column = |outlier: &Outlier| (outlier[1] >> WEIGHT_BITS) as usize;
    let [start, end] = [columns.start, columns.end].map(|bound| outliers.partition_point(|at| column(at) < bound));
    for outliers in outliers[start..end].chunks(64) {
        let mut resolved = [(0, 0, 0); 64];
        for (entry, outlier) in resolved.iter_mut().zip(outliers) {
            let (tap, within) = (outlier[0] as usize / (4 * rows.depth), outlier[0] as usize % (4 * rows.depth));
            let weight = outlier[1] << (32 - WEIGHT_BITS) >> (32 - WEIGHT_BITS);
            *entry = (4 * rows.taps[tap] + within, column(outlier) - columns.start, weight);
        }
        add_resolved(rows, &resolved[..outliers.len()], output, stride);
    }
}

/// Each outlier is an offset in a row's bytes, a column and a weight.
#[inline(never)]
fn add_resolved(rows: Rows, outliers: &[(usize, usize, i32)], output: &mut [i32], stride: usize) {
    for (row, &start) in rows.starts.iter().enumerate() {
        let (codes, sums) = (bytemuck::must_cast_slice::<_, u8>(&rows.words[start..]), &mut output[row * stride..]);
        for &(offset, column, weight) in outliers {
            sums[column] = sums[column].wrapping_add(i32::from(codes[offset]) * weight);
        }
    }
}
