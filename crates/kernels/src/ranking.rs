//! Finds the best elements of a line. Each first becomes an integer key, of which the greatest is the best.

use crate::rows;
use crate::simd::Vector;

/// How float32 or int32 elements become keys.
#[derive(Clone, Copy)]
pub struct Order {
    pub is_float: bool,
    pub largest: bool,
    /// Otherwise NaN is the largest number.
    pub nan_wins: bool,
}

impl Order {
    /// Integers are passed as the floats with their bits.
    pub fn keys(self, elements: &[f32], keys: &mut [i32]) {
        let (keys, flip) = (bytemuck::must_cast_slice_mut(keys), Vector::splat_bits(if self.largest { 0 } else { !0 }));
        if !self.is_float {
            return rows::zip(elements, keys, move |x, _| x ^ flip);
        }
        let nan = Vector::splat_bits(if self.largest || self.nan_wins { i32::MAX } else { i32::MIN } as u32);
        rows::zip(elements, keys, move |x, _| {
            // Adding zero makes the two zeros one.
            let ordered = (x + Vector::zero()) ^ x.less(Vector::zero()).shift_right(1);
            x.unequal(x).select(nan, ordered ^ flip)
        });
    }
}

/// For each line of `length` keys, the position of the first of its greatest, or of the `last`.
#[inline(never)]
pub fn best_of_lines(keys: &[i32], length: usize, last: bool, positions: &mut [i64]) {
    let flip = if last { 0 } else { !0 };
    for (line, position) in keys.chunks_exact(length).zip(positions) {
        let start = if length < 48 { 0 } else { near_best(line, last) };
        let mut best = i64::MIN;
        for (at, &key) in (start as u32..).zip(&line[start..length.min(start + if length < 48 { 48 } else { 4 })]) {
            best = best.max(i64::from(key) << 32 | i64::from(at ^ flip));
        }
        *position = (best as u32 ^ flip).into();
    }
}

/// The start of four keys or fewer that include the best.
#[inline(never)]
fn near_best(line: &[i32], last: bool) -> usize {
    let (whole, rest) = line.as_chunks::<4>();
    let floats = bytemuck::must_cast_slice(line);
    let greatest = Vector::splat(rows::fold(floats, f32::from_bits(1 << 31), Vector::int_max, Vector::int_max));
    let holds = |keys: &[i32; 4]| Vector::load(keys).int_equal(greatest).any();
    let found = match last {
        true if rest.contains(&greatest.to::<[i32; 4]>()[0]) => None,
        true => whole.iter().rposition(holds),
        false => whole.iter().position(holds),
    };
    4 * found.unwrap_or(whole.len())
}

/// Takes row number `row` into the best key so far of each column, and the row in which that is.
#[inline(never)]
pub fn improve(keys: &[[i32; 4]], row: usize, last: bool, bests: &mut [[i32; 4]], rows: &mut [[i32; 4]]) {
    let (row, ties) = (Vector::splat_bits(row as u32), Vector::splat_bits(if last { !0 } else { 0 }));
    for ((keys, bests), rows) in keys.iter().zip(bests).zip(rows) {
        let (keys, best) = (Vector::load(keys), Vector::load(bests));
        *rows = (best.int_less(keys) | (best.int_equal(keys) & ties)).select(row, Vector::load(rows)).to();
        *bests = best.int_max(keys).to();
    }
}

/// How many candidates [`top`] keeps.
pub fn room_for(count: usize, length: usize) -> usize {
    count.saturating_mul(2).saturating_add(4).min(length)
}

/// Leaves the positions of the `count` greatest keys in the low halves of the first `candidates`: the best first, and
/// the earlier of two equals. A key that is no better than the `count`-th so far never becomes a candidate.
#[inline(never)]
pub fn top(keys: &[i32], count: usize, candidates: &mut [u64]) {
    let candidate = |at: usize| u64::from((keys[at] ^ i32::MAX) as u32) << 32 | at as u64;
    candidates.iter_mut().enumerate().for_each(|(at, slot)| *slot = candidate(at));
    let (mut next, mut held) = (candidates.len(), candidates.len());
    loop {
        candidates[..held].sort_unstable();
        if next == keys.len() {
            return;
        }
        let bar = keys[candidates[count - 1] as u32 as usize];
        held = count;
        while held < candidates.len() && next < keys.len() {
            match keys[next..].first_chunk::<8>() {
                Some(keys) if !any_above(keys, bar) => next += 8,
                _ => {
                    for _ in 0..8.min(keys.len() - next).min(candidates.len() - held) {
                        candidates[held] = candidate(next);
                        (held, next) = (held + usize::from(keys[next] > bar), next + 1);
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn any_above(keys: &[i32; 8], bar: i32) -> bool {
    let [low, high]: [Vector; 2] = bytemuck::must_cast(*keys);
    Vector::splat_bits(bar as u32).int_less(low.int_max(high)).any()
}

/// Keys that are made at a time, unless a line is longer.
pub const STRETCH: usize = 1024;

/// `plane` has a column for each of `positions`.
pub fn best_of_columns(ranking: Order, plane: &[f32], last: bool, scratch: &mut [i32], positions: &mut [i64]) {
    let (inner, (keys, rest)) = (positions.len(), scratch.split_at_mut(STRETCH));
    let (bests, rows) = rest.split_at_mut(STRETCH);
    for (first, positions) in (0..inner).step_by(STRETCH).zip(positions.chunks_mut(STRETCH)) {
        let padded = positions.len().next_multiple_of(4);
        crate::convert::fill(bytemuck::must_cast_slice_mut(&mut rows[..padded]), 0.0);
        ranking.keys(&plane[first..][..positions.len()], bests);
        for (row, elements) in plane.chunks(inner).enumerate().skip(1) {
            ranking.keys(&elements[first..][..positions.len()], keys);
            improve(keys[..padded].as_chunks().0, row, last, bests.as_chunks_mut().0, rows.as_chunks_mut().0);
        }
        positions.iter_mut().zip(&*rows).for_each(|(position, &row)| *position = row.into());
    }
}
