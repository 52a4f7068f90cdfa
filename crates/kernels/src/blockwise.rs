//! Products with weights that are quantised in blocks and stay packed.
//!
//! Many rows multiply a few columns at a time that are expanded to floats. A few rows cannot repay that, so each of
//! their blocks is scaled to 16-bit integers, which multiply the codes directly. That rounds an input by at most one
//! part in 65,000 of the largest in its block.

use crate::extent;
use crate::gemm::{Arithmetic, Panels};
use crate::math::constant;
use crate::q4::Q8_BLOCK;
use crate::rows::fold;
use crate::simd::{Vector, has_native_byte_dot};

/// Column `n` is block after block of codes, each with a scale and a zero point.
#[derive(Clone, Copy)]
pub struct Blocks<'a> {
    pub codes: &'a [u8],
    pub scales: &'a [f32],
    pub zeros: Option<&'a [f32]>,
    pub layout: Layout,
}

#[derive(Clone, Copy)]
pub struct Layout {
    pub bits: usize,
    pub block: usize,
    pub depth: usize,
}

/// Columns in one call of a matrix-vector kernel. V8 switches to optimised code only between calls. Within one, each
/// running sum takes its own share of the columns, as the processor fetches ahead only along long runs of memory.
pub const STRETCH: usize = 768;

/// The sum in a lane must fit 32 bits, so longer blocks would leave their inputs too few.
const LONGEST_INTEGER_BLOCK: usize = 4096;

impl Layout {
    pub fn blocks(self) -> usize {
        self.depth.div_ceil(self.block)
    }

    fn block_bytes(self) -> usize {
        self.block / (8 / self.bits)
    }

    /// Whether [`Blocks::times_row`] serves it.
    pub fn suits_integers(self) -> bool {
        self.bits >= 4 && self.block_bytes().is_multiple_of(16) && self.block <= LONGEST_INTEGER_BLOCK
    }

    /// Whether the kernels of [`super::q4`] serve it.
    pub fn suits_bytes(self) -> bool {
        self.bits == 4 && self.block >= Q8_BLOCK && self.block.is_power_of_two() && has_native_byte_dot()
    }

    /// The floats of scratch that [`Blocks::times_row`] needs.
    pub fn row_scratch(self) -> usize {
        self.blocks() * (self.block / 2 + 8) + self.block
    }

    pub fn default_zero(self) -> f32 {
        (1 << (self.bits - 1)) as f32
    }

    /// Writes each block's integers in the order that the codes unpack in, then its scale, and its sum in one lane.
    #[inline(never)]
    fn quantize(self, row: &[f32], integers: &mut [[f32; 4]], terms: &mut [[f32; 8]], padded: &mut [f32]) {
        let limit = (i32::MAX as usize / ((self.block / 4) << self.bits)).min(32767) as f32;
        for ((values, integers), terms) in row.chunks(self.block).zip(integers.chunks_mut(self.block / 8)).zip(terms) {
            let values = if values.len() == self.block {
                values
            } else {
                padded.fill(0.0);
                padded[..values.len()].copy_from_slice(values);
                &*padded
            };
            let largest = fold(values, 0.0, |largest, value| largest.max(value.abs()), Vector::max);
            let factor = Vector::splat(if largest < 1e-30 { 0.0 } else { limit / largest });
            let round = |value: Vector| (value * factor + constant!(12_582_912.0)).int_sub(constant!(12_582_912.0));
            if self.bits == 4 {
                for (values, integers) in values.as_chunks::<32>().0.iter().zip(integers.chunks_mut(4)) {
                    let [low, high] = bytemuck::must_cast::<_, [[Vector; 4]; 2]>(*values).map(Vector::transpose);
                    for nibble in 0..4 {
                        integers[nibble] = Vector::narrow_ints([round(low[nibble]), round(high[nibble])]).to();
                    }
                }
            } else {
                for (values, integers) in values.as_chunks::<8>().0.iter().zip(integers.iter_mut()) {
                    *integers = Vector::narrow_ints(bytemuck::must_cast::<_, [Vector; 2]>(*values).map(round)).to();
                }
            }
            let ones = constant!(f32::from_bits(0x0001_0001));
            let sums = integers.iter().fold(Vector::zero(), |sums, pairs| sums.int_add(Vector::load(pairs).dot(ones)));
            *terms = bytemuck::must_cast([Vector::splat(largest / limit), sums.int_to_float().negated()]);
        }
    }
}

impl Blocks<'_> {
    /// One row times `output.len()` columns from `first`.
    pub fn times_row(self, row: &[f32], first: usize, scratch: &mut [f32], output: &mut [f32]) {
        let layout = self.layout;
        let (integers, rest) = scratch.split_at_mut(layout.blocks() * layout.block / 2);
        let (terms, padded) = rest.split_at_mut(layout.blocks() * 8);
        let (integers, terms) = (integers.as_chunks_mut().0, terms.as_chunks_mut().0);
        layout.quantize(row, integers, terms, &mut padded[..layout.block]);
        for (first, output) in (first..).step_by(STRETCH).zip(output.chunks_mut(STRETCH)) {
            match (layout.bits, layout.block) {
                (4, 32) => self.column_pairs::<4, true>(first, integers, terms, output),
                (4, _) => self.column_pairs::<4, false>(first, integers, terms, output),
                _ => self.column_pairs::<2, false>(first, integers, terms, output),
            }
        }
    }

    /// Sixteen bytes of codes unpack to `PARTS` vectors, and if `SHORT` they are a whole block.
    #[inline(never)]
    fn column_pairs<const PARTS: usize, const SHORT: bool>(
        &self,
        first: usize,
        integers: &[[f32; 4]],
        terms: &[[f32; 8]],
        output: &mut [f32],
    ) {
        let (blocks, chunks) = (terms.len(), if SHORT { 1 } else { self.layout.block_bytes() / 16 });
        let (end, default_zero) = (first + output.len(), self.layout.default_zero());
        assert!(
            extent([end, blocks, chunks, 16]) <= self.codes.len() && extent([blocks, chunks, PARTS]) <= integers.len()
        );
        assert!(
            extent([end, blocks]) <= self.scales.len()
                && self.zeros.is_none_or(|zeros| extent([end, blocks]) <= zeros.len())
        );
        let (zeros, zero_step) = self.zeros.map_or((&raw const default_zero, 0), |zeros| (zeros.as_ptr(), 1));
        let half = output.len().div_ceil(2);
        for column in 0..half {
            let columns = [column, (column + half).min(output.len() - 1)];
            let starts = columns.map(|column| (first + column) * blocks);
            let mut totals = [Vector::zero(); 2];
            // SAFETY: the assertions above cover every block of every column up to `end`.
            unsafe {
                let mut inputs = integers.as_ptr().cast::<[Vector; PARTS]>();
                let mut codes = starts.map(|start| self.codes.as_ptr().cast::<[u8; 16]>().add(start * chunks));
                for (block, terms) in terms.iter().enumerate() {
                    let mut sums = [Vector::zero(); 2];
                    for chunk in 0..chunks {
                        let values = inputs.read_unaligned();
                        for side in 0..2 {
                            let dot = chunk_dot(&*codes[side], &values);
                            sums[side] = if SHORT && chunk == 0 { dot } else { sums[side].int_add(dot) };
                            codes[side] = codes[side].add(1);
                        }
                        inputs = inputs.add(1);
                    }
                    let [step, negated_sums] = bytemuck::must_cast::<_, [Vector; 2]>(*terms);
                    for side in 0..2 {
                        let zero = Vector::splat(*zeros.add((starts[side] + block) * zero_step));
                        let scale = Vector::splat(*self.scales.get_unchecked(starts[side] + block)) * step;
                        totals[side] =
                            zero.mul_add(negated_sums, sums[side].int_to_float()).mul_add(scale, totals[side]);
                    }
                }
            }
            columns.into_iter().zip(totals).for_each(|(column, total)| output[column] = total.sum());
        }
    }

    /// Expands `count` columns from `first` into float panels.
    pub fn expand(self, first: usize, count: usize, panels: &mut [f32]) {
        for (start, width, number) in Panels::new(count).kinds(Arithmetic::Float) {
            for column in (0..number * width).step_by(4) {
                let columns = [0, 1, 2, 3].map(|lane| first + (start + column + lane).min(count - 1));
                let panel = (start + column / width * width) * self.layout.depth;
                let target = panels[panel + column % width..].as_chunks_mut().0;
                match self.layout.bits {
                    2 => self.expand_four::<2>(columns, target, width / 4),
                    4 => self.expand_four::<4>(columns, target, width / 4),
                    _ => self.expand_four::<8>(columns, target, width / 4),
                }
            }
        }
    }

    /// Writes every `stride`th vector of `target`, one for each step of the depth.
    #[inline(never)]
    fn expand_four<const BITS: usize>(&self, columns: [usize; 4], target: &mut [[f32; 4]], stride: usize) {
        let layout = self.layout;
        let (blocks, block_bytes, mask) = (layout.blocks(), layout.block_bytes(), Vector::splat_bits((1 << BITS) - 1));
        for block in 0..blocks {
            let entries = columns.map(|column| column * blocks + block);
            let scales = Vector::load(&entries.map(|entry| self.scales[entry]));
            let zeros =
                Vector::load(&entries.map(|entry| self.zeros.map_or(layout.default_zero(), |zeros| zeros[entry])));
            let end = ((block + 1) * layout.block).min(layout.depth);
            for (word, step) in (block * layout.block..end).step_by(32 / BITS).enumerate() {
                let mut codes = Vector::load(&entries.map(|entry| word_at(self.codes, entry * block_bytes + 4 * word)));
                for step in step..(step + 32 / BITS).min(end) {
                    target[step * stride] = (((codes & mask).int_to_float() - zeros) * scales).to();
                    codes = codes.shift_right(BITS as u32);
                }
            }
        }
    }
}

/// Four bytes, or as many as there are.
#[inline(always)]
fn word_at(bytes: &[u8], start: usize) -> u32 {
    match bytes[start..].first_chunk() {
        Some(word) => u32::from_le_bytes(*word),
        None => bytes[start..].iter().rfold(0, |word, &byte| word << 8 | u32::from(byte)),
    }
}

#[inline(always)]
fn chunk_dot<const PARTS: usize>(codes: &[u8; 16], values: &[Vector; PARTS]) -> Vector {
    let part = |index: usize| match PARTS {
        4 => Vector::load(codes).shift_right(4 * index as u32) & Vector::splat_bits(0x000f_000f),
        _ => Vector::widen_unsigned(&codes.as_chunks().0[index]),
    };
    (1..PARTS).fold(part(0).dot(values[0]), |sum, index| sum.int_add(part(index).dot(values[index])))
}
