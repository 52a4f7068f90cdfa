//! What 8-bit products need around `product`: rows in its word form, zero points, and quantising floats.
//!
//! The product runs on the stored codes. With zero points `za` and `zb`,
//! `Σ (a - za)(b - zb) = Σ ab - za Σ b - zb Σ (a - za)`: the second term starts each column's sum, and the third is
//! taken off afterwards. Rows are padded with `za`, which adds nothing to the whole.

mod matrix;
pub mod outliers;

pub use matrix::{ByteMatrix, Centered};

use crate::gemm::{Arithmetic, Rows};
use crate::math::constant;
use crate::pack::flip_top_bits;
use crate::rows::fold;
use crate::simd::Vector;
use weft_graph::DType;

/// How one type of code becomes a product's rows.
#[derive(Clone, Copy)]
pub struct Encoding {
    pub arithmetic: Arithmetic,
    dtype: DType,
}

impl Encoding {
    pub fn new(arithmetic: Arithmetic, dtype: DType) -> Encoding {
        Encoding { arithmetic, dtype }
    }

    fn signed_codes(self) -> bool {
        self.dtype == DType::I8
    }

    fn signed_rows(self) -> bool {
        self.arithmetic == Arithmetic::DotI8 { signed: true }
    }

    /// Whether rows are the codes as they are.
    pub fn is_identity(self) -> bool {
        match self.arithmetic {
            Arithmetic::Float => self.dtype == DType::F32,
            Arithmetic::DotI16 => false,
            _ => self.signed_rows() == self.signed_codes(),
        }
    }

    /// The value that a code has in a row.
    pub fn value(self, code: u8) -> i32 {
        let unsigned = i32::from(if self.signed_codes() { code ^ 0x80 } else { code });
        if self.signed_rows() { unsigned - 128 } else { unsigned }
    }

    /// Writes the words for `codes`, which are a whole number of eights. As floats they are less their `zero` point.
    #[inline(never)]
    pub fn encode(self, codes: &[u8], zero: u8, words: &mut [u8]) {
        if self.arithmetic == Arithmetic::Float {
            return self.to_floats(codes, zero, words);
        }
        if self.arithmetic != Arithmetic::DotI16 {
            words[..codes.len()].copy_from_slice(codes);
            return flip_top_bits(&mut words[..codes.len()]);
        }
        let flip = Vector::splat_bits(if self.signed_codes() { 0x0080_0080 } else { 0 });
        for (codes, words) in codes.as_chunks().0.iter().zip(words.as_chunks_mut::<16>().0) {
            *words = (Vector::widen_unsigned(codes) ^ flip).to();
        }
    }

    #[inline(never)]
    fn to_floats(self, codes: &[u8], zero: u8, floats: &mut [u8]) {
        let flip = Vector::splat_bits(if self.signed_codes() { 0x0080_0080 } else { 0 });
        let zero = Vector::load(&[self.value(zero) as i16; 8]);
        for (codes, floats) in codes.as_chunks().0.iter().zip(floats.as_chunks_mut::<32>().0) {
            let steps = (Vector::widen_unsigned(codes) ^ flip).sub_shorts(zero);
            *floats = bytemuck::must_cast(steps.widen_shorts().map(Vector::int_to_float));
        }
    }

    /// The sum of one row's values.
    #[inline(never)]
    fn row_sum(self, rows: Rows, start: usize) -> i32 {
        let (low_bytes, ones) = (constant!(f32::from_bits(0x00ff_00ff)), constant!(f32::from_bits(0x0001_0001)));
        // Signed bytes are summed as unsigned ones that are 128 higher.
        let flip = if self.signed_rows() { 0x8080_8080 } else { 0 };
        let mut sums = Vector::zero();
        let mut add = |words: Vector| {
            let words = words ^ Vector::splat_bits(flip);
            sums = sums.int_add((words & low_bytes).int_add(words.shift_right(8) & low_bytes).dot(ones));
        };
        for &tap in rows.taps {
            let (whole, rest) = rows.words[start + tap..][..rows.depth].as_chunks::<4>();
            whole.iter().for_each(|words| add(Vector::load(words)));
            add(Vector::load_partial(rest, f32::from_bits(flip)));
        }
        let lift = if self.signed_rows() { 128 * 4 * rows.depth * rows.taps.len() } else { 0 };
        sums.fold(Vector::int_add).to::<[i32; 4]>()[0].wrapping_sub(lift as i32)
    }

    /// Takes the columns' zero points into account, in rows of `output` that are `stride` apart.
    #[inline(never)]
    fn correct(self, rows: Rows, row_zero: i32, column_zeros: &[i32], output: &mut [i32], stride: usize) {
        let length = (rows.taps.len() * rows.depth * self.arithmetic.group()) as i32;
        for (&start, output) in rows.starts.iter().zip(output.chunks_mut(stride)) {
            let sum = self.row_sum(rows, start).wrapping_sub(row_zero.wrapping_mul(length));
            for (total, zero) in output.iter_mut().zip(column_zeros) {
                *total = total.wrapping_sub(zero.wrapping_mul(sum));
            }
        }
    }
}

/// Adding this to a whole number of magnitude below `2^22` leaves that number in the lowest bits.
const ROUNDER: f32 = 12_582_912.0;
/// The most products of two 9-bit differences whose sum [`to_ints`] is sure to take.
pub const MAX_FLOAT_TERMS: usize = (1 << 22) / (255 * 255);

/// Turns floats that are small whole numbers into integers, in place.
#[inline(never)]
pub fn to_ints(words: &mut [f32]) {
    words
        .iter_mut()
        .for_each(|word| *word = f32::from_bits((*word + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits())));
}

/// Writes the codes that are `steps` above the lowest of their type.
#[inline(never)]
pub fn to_codes(steps: &[f32], dtype: DType, codes: &mut [u8]) {
    let flip = if dtype == DType::I8 { 0x80 } else { 0 };
    codes.iter_mut().zip(steps).for_each(|(code, steps)| *code = (steps + ROUNDER).to_bits() as u8 ^ flip);
}

/// ONNX's DynamicQuantizeLinear, to the bit. Gives the scale and the zero point.
pub fn quantize(floats: &[f32], codes: &mut [u8]) -> (f32, u8) {
    let low = fold(floats, 0.0, Vector::at_most, Vector::at_most);
    let high = fold(floats, 0.0, Vector::at_least, Vector::at_least);
    let scale = if low == high { 1.0 } else { (high - low) / 255.0 };
    let zero = (-low / scale).round_ties_even() as u8;
    let (whole, rest) = floats.as_chunks::<16>();
    quantize_chunks(whole, scale, zero, codes.as_chunks_mut().0);
    for (code, value) in codes[16 * whole.len()..].iter_mut().zip(rest) {
        *code = ((value / scale).round_ties_even() + f32::from(zero)) as u8;
    }
    (scale, zero)
}

#[inline(never)]
fn quantize_chunks(floats: &[[f32; 16]], scale: f32, zero: u8, codes: &mut [[u8; 16]]) {
    let (scale, bias) = (Vector::splat(scale), Vector::splat(ROUNDER - f32::from(zero)));
    for (floats, codes) in floats.iter().zip(codes) {
        let round = |value: Vector| {
            // NaN becomes the lowest code, on every processor.
            let steps = value / scale;
            (steps + constant!(ROUNDER)).int_sub(bias) & constant!(-512.0).less(steps)
        };
        let [a, b, c, d] = bytemuck::must_cast::<_, [Vector; 4]>(*floats).map(round);
        *codes = Vector::narrow_shorts([Vector::narrow_ints([a, b]), Vector::narrow_ints([c, d])]).to();
    }
}
