//! Reductions along an axis.

use crate::convert::{self, fill};
use crate::rows;
use crate::simd::Vector;
use std::ops::Mul;
use weft_graph::{DType, Reduction};

/// Floats that are reduced abreast: enough to hide the cost of a call.
pub const BREADTH: usize = 512;

/// Planes of `length` rows by `inner` columns, each reduced to one row.
#[derive(Clone, Copy)]
pub struct Planes {
    pub op: Reduction,
    pub length: usize,
    pub inner: usize,
}

impl Planes {
    /// Narrow planes are first reduced several rows abreast.
    pub fn breadth(self) -> usize {
        self.inner * (BREADTH / self.inner).clamp(1, self.length)
    }

    /// Turns sums into means.
    #[inline(never)]
    pub fn average(self, totals: &mut [f32]) {
        totals.iter_mut().for_each(|total| *total /= self.length as f32);
    }

    fn merge(self, row: &[f32], totals: &mut [f32]) {
        match self.op {
            Reduction::Max => rows::zip(row, totals, Vector::max),
            Reduction::Min => rows::zip(row, totals, Vector::min),
            Reduction::Product => rows::zip(row, totals, Vector::mul),
            Reduction::Sum | Reduction::Mean => rows::add_to(row, totals),
        }
    }

    pub fn of_floats(self, values: &[f32], scratch: &mut [f32], totals: &mut [f32]) {
        let neutral = match self.op {
            Reduction::Max => f32::NEG_INFINITY,
            Reduction::Min => f32::INFINITY,
            Reduction::Product => 1.0,
            Reduction::Sum | Reduction::Mean => 0.0,
        };
        match (self.op, &mut *totals) {
            (Reduction::Max, [total]) => *total = rows::fold(values, neutral, Vector::max, Vector::max),
            (Reduction::Min, [total]) => *total = rows::fold(values, neutral, Vector::min, Vector::min),
            (Reduction::Product, [total]) => *total = rows::fold(values, neutral, Vector::mul, Vector::mul),
            (_, [total]) => *total = rows::sum(values),
            _ => {
                let scratch = &mut scratch[..self.breadth()];
                fill(scratch, neutral);
                values.chunks(scratch.len()).for_each(|row| self.merge(row, scratch));
                fill(totals, neutral);
                scratch.chunks(self.inner).for_each(|row| self.merge(row, totals));
            }
        }
    }

    /// `values` is a dense row for each of `totals`.
    pub fn of_short_rows(self, values: &[f32], scratch: &mut [f32], totals: &mut [f32]) {
        let breadth = BREADTH / 2;
        for (values, totals) in values.chunks(breadth * self.length).zip(totals.chunks_mut(breadth)) {
            let (values, column) = (bytemuck::must_cast_slice(values), &mut scratch[..totals.len()]);
            convert::load(DType::F32, values, 0, self.length, totals);
            for start in 1..self.length {
                convert::load(DType::F32, values, start, self.length, column);
                self.merge(column, totals);
            }
        }
    }

    pub fn of_longs(self, values: &[i64], totals: &mut [i64]) {
        #[inline(never)]
        fn fold(values: &[i64], totals: &mut [i64], combine: impl Fn(i64, i64) -> i64) {
            let (first, rest) = values.split_at(totals.len());
            if let [total] = totals {
                return *total = rest.iter().copied().fold(first[0], combine);
            }
            totals.copy_from_slice(first);
            for row in rest.chunks_exact(first.len()) {
                totals.iter_mut().zip(row).for_each(|(total, &value)| *total = combine(*total, value));
            }
        }
        match self.op {
            Reduction::Max => fold(values, totals, i64::max),
            Reduction::Min => fold(values, totals, i64::min),
            Reduction::Product => fold(values, totals, i64::wrapping_mul),
            Reduction::Sum | Reduction::Mean => fold(values, totals, i64::wrapping_add),
        }
        if self.op == Reduction::Mean {
            totals.iter_mut().for_each(|total| *total /= self.length as i64);
        }
    }
}
