//! Running sums and products. Those of floats are kept in float64, so that long lines do not drift.

use crate::bytes::{typed, typed_mut};
use crate::simd::Vector;
use bytemuck::Pod;
use weft_graph::DType;

/// Works on planes of `length` rows by `inner` columns, down the columns.
#[derive(Clone, Copy)]
pub struct Running {
    pub multiplies: bool,
    pub exclusive: bool,
    pub reverse: bool,
    pub length: usize,
    pub inner: usize,
}

impl Running {
    /// For float32 or int64. `totals` has a place for each column.
    pub fn run(self, dtype: DType, source: &[u8], totals: &mut [u8], target: &mut [u8]) {
        let size = self.length * self.inner * dtype.width();
        let widened = |x: f32| f64::from(x);
        for (source, target) in source.chunks(size).zip(target.chunks_mut(size)) {
            match (dtype == DType::F32, self.multiplies) {
                (true, false) if self.inner.is_multiple_of(4) => {
                    let add = |[low, high]: [Vector; 2], x: [f32; 4]| {
                        let [a, b] = Vector::load(&x).to_doubles();
                        [low.double_add(a), high.double_add(b)]
                    };
                    let fours = Running { inner: self.inner / 4, ..self };
                    fours.plane(source, totals, target, [Vector::zero(); 2], add, |x| Vector::from_doubles(x).to());
                }
                (true, false) => self.plane(source, totals, target, 0.0, |a, b| a + widened(b), |x| x as f32),
                (true, true) => self.plane(source, totals, target, 1.0, |a, b| a * widened(b), |x| x as f32),
                (false, false) => self.plane(source, totals, target, 0, i64::wrapping_add, |x| x),
                (false, true) => self.plane(source, totals, target, 1, i64::wrapping_mul, |x| x),
            }
        }
    }

    #[inline(never)]
    fn plane<T: Pod, Total: Pod>(
        self,
        source: &[u8],
        totals: &mut [u8],
        target: &mut [u8],
        neutral: Total,
        step: impl Fn(Total, T) -> Total,
        narrow: impl Fn(Total) -> T,
    ) {
        let (mut source, mut target, inner) = (typed::<T>(source), typed_mut::<T>(target), self.inner);
        // An exclusive result is the inclusive one, a row later.
        if self.exclusive {
            let rest = source.len() - inner;
            let (head, tail) = target.split_at_mut(if self.reverse { rest } else { inner });
            let first;
            (source, first, target) =
                if self.reverse { (&source[inner..], tail, head) } else { (&source[..rest], head, tail) };
            first.fill(narrow(neutral));
        }
        let advance = |total: &mut Total, (element, result): (&T, &mut T)| {
            *total = step(*total, *element);
            *result = narrow(*total);
        };
        if inner == 1 && !self.reverse {
            let mut total = neutral;
            return source.iter().zip(target).for_each(|pair| advance(&mut total, pair));
        }
        let (totals, rows) = (&mut typed_mut::<Total>(totals)[..inner], source.len() / inner);
        totals.fill(neutral);
        for row in 0..rows {
            let start = inner * if self.reverse { rows - 1 - row } else { row };
            let pairs = source[start..].iter().zip(&mut target[start..]);
            totals.iter_mut().zip(pairs).for_each(|(total, pair)| advance(total, pair));
        }
    }
}
