//! The elementwise work between the layers of an 8-bit network, each kind in one pass: quantising floats, requantising
//! sums, adding codes, and any function of one code.

use crate::math::constant;
use crate::simd::Vector;
use std::array::from_fn;
use weft_graph::DType;

/// Codes in a vector.
pub const LANES: usize = 16;
/// Adding this rounds a small float to a whole number, and leaves that number in the lowest bits.
const ROUNDER: f32 = 12_582_912.0;

/// Rounds numbers of steps to codes.
#[derive(Clone, Copy)]
pub struct Rounding {
    /// The fewest and the most steps. With `zero` added, both round to codes of `dtype`.
    pub range: [f32; 2],
    pub zero: i32,
    pub dtype: DType,
}

/// What turns a vector of codes into unsigned ones, and back.
#[inline(always)]
fn flip(dtype: DType) -> Vector {
    Vector::splat_bits(if dtype == DType::I8 { 0x8080_8080 } else { 0 })
}

impl Rounding {
    #[inline(always)]
    fn function(self) -> impl Fn([Vector; 4]) -> [u8; LANES] {
        let ([low, high], flip) = (self.range.map(Vector::splat), flip(self.dtype));
        let lift = self.zero + if self.dtype == DType::I8 { 128 } else { 0 };
        let (rounder, origin) = (constant!(ROUNDER), Vector::splat_bits(ROUNDER.to_bits().wrapping_sub(lift as u32)));
        move |steps| {
            let [a, b, c, d] = steps.map(|steps| (steps.at_least(low).at_most(high) + rounder).int_sub(origin));
            (Vector::narrow_shorts([Vector::narrow_ints([a, b]), Vector::narrow_ints([c, d])]) ^ flip).to()
        }
    }
}

/// `(sum + shift) * factor` steps, with a shift and a factor for each column.
pub struct Requantizer {
    /// Whole rows that fill a vector at least. The tables go on for a vector more.
    period: usize,
    shifts: Vec<f32>,
    factors: Vec<f32>,
    rounding: Rounding,
}

impl Requantizer {
    /// `columns` has the shift and the factor of each.
    pub fn new(columns: &[[f32; 2]], rounding: Rounding) -> Requantizer {
        let period = LANES.next_multiple_of(columns.len());
        let table = |part: usize| (0..period + LANES).map(|at| columns[at % columns.len()][part]).collect();
        Requantizer { period, shifts: table(0), factors: table(1), rounding }
    }

    /// `sums` are the elements from `first` on.
    pub fn run(&self, sums: &[i32], first: usize, codes: &mut [u8]) {
        let ((whole, rest), (codes, rest_codes)) = (sums.as_chunks(), codes[..sums.len()].as_chunks_mut());
        self.chunks(whole, first, codes);
        if !rest.is_empty() {
            let mut last = [[0; LANES]];
            self.chunks(&[padded(rest)], first + LANES * whole.len(), &mut last);
            rest_codes.copy_from_slice(&last[0][..rest.len()]);
        }
    }

    #[inline(never)]
    fn chunks(&self, sums: &[[i32; LANES]], first: usize, codes: &mut [[u8; LANES]]) {
        let (round, period) = (self.rounding.function(), self.period);
        let (tables, mut column) = ([self.shifts.as_ptr(), self.factors.as_ptr()], first % period);
        for (sums, codes) in sums.iter().zip(codes) {
            // SAFETY: `column` is below the period, and both tables are `LANES` longer than that.
            let [shifts, factors] =
                tables.map(|table| unsafe { table.add(column).cast::<[Vector; 4]>().read_unaligned() });
            let sums: [Vector; 4] = bytemuck::must_cast(*sums);
            *codes = round(from_fn(|at| (sums[at].int_to_float() + shifts[at]) * factors[at]));
            column += LANES;
            column -= if column >= period { period } else { 0 };
        }
    }
}

fn padded<T: Copy + Default>(rest: &[T]) -> [T; LANES] {
    let mut chunk = [T::default(); LANES];
    chunk[..rest.len()].copy_from_slice(rest);
    chunk
}

/// `a * factors[0] + b * factors[1] + offset` steps, where signed codes are read as unsigned ones that are 128 higher.
#[derive(Clone, Copy)]
pub struct Adder {
    pub dtypes: [DType; 2],
    pub factors: [f32; 2],
    pub offset: f32,
    pub rounding: Rounding,
}

impl Adder {
    pub fn run(&self, operands: [&[u8]; 2], codes: &mut [u8]) {
        let [(a, a_rest), (b, b_rest)] = operands.map(|operand| operand[..codes.len()].as_chunks());
        let (whole, rest) = codes.as_chunks_mut();
        self.chunks(a, b, whole);
        let mut last = [[0; LANES]];
        self.chunks(&[padded(a_rest)], &[padded(b_rest)], &mut last);
        rest.copy_from_slice(&last[0][..a_rest.len()]);
    }

    #[inline(never)]
    fn chunks(&self, a: &[[u8; LANES]], b: &[[u8; LANES]], codes: &mut [[u8; LANES]]) {
        let (round, flips) = (self.rounding.function(), self.dtypes.map(flip));
        let (factors, offset) = (self.factors.map(Vector::splat), Vector::splat(self.offset));
        for ((a, b), codes) in a.iter().zip(b).zip(codes) {
            let (a, b) = ((Vector::load(a) ^ flips[0]).widen_bytes(), (Vector::load(b) ^ flips[1]).widen_bytes());
            let steps =
                |at: usize| a[at].int_to_float().mul_add(factors[0], b[at].int_to_float().mul_add(factors[1], offset));
            *codes = round(from_fn(steps));
        }
    }
}

/// `value / scale` steps.
pub fn quantize(floats: &[f32], scale: f32, rounding: Rounding, codes: &mut [u8]) {
    #[inline(never)]
    fn chunks(floats: &[[f32; LANES]], scale: f32, rounding: Rounding, codes: &mut [[u8; LANES]]) {
        let (round, scale) = (rounding.function(), Vector::splat(scale));
        for (floats, codes) in floats.iter().zip(codes) {
            *codes = round(bytemuck::must_cast::<_, [Vector; 4]>(*floats).map(|value| value / scale));
        }
    }
    let ((floats, rest), mut last) = (floats[..codes.len()].as_chunks(), [[0; LANES]]);
    let (codes, rest_codes) = codes.as_chunks_mut();
    chunks(floats, scale, rounding, codes);
    chunks(&[padded(rest)], scale, rounding, &mut last);
    rest_codes.copy_from_slice(&last[0][..rest.len()]);
}

#[inline(never)]
pub fn look_up(table: &[u8; 256], codes: &[u8], results: &mut [u8]) {
    let ((whole, rest), (results, rest_results)) =
        (codes[..results.len()].as_chunks::<8>(), results.as_chunks_mut::<8>());
    for (codes, results) in whole.iter().zip(results) {
        for (code, result) in codes.iter().zip(results) {
            // SAFETY: this is a reference. Plain stores would be gathered into vectors, a slow lane at a time.
            unsafe { std::ptr::from_mut(result).write_volatile(table[usize::from(*code)]) };
        }
    }
    rest.iter().zip(rest_results).for_each(|(code, result)| *result = table[usize::from(*code)]);
}
