//! The loops of gathers and scatters: indices become places, in bytes, and runs of bytes move from or to those.

use crate::bytes::{typed, typed_mut};
use crate::copy::copy_run;
use crate::rows;
use bytemuck::Pod;
use weft_graph::{Binary, DType, Result, ensure};

pub fn checked_index(index: i64, size: usize) -> Result<usize> {
    let size = size as i64;
    ensure!((-size..size).contains(&index), "index {index} is out of range for an axis of size {size}");
    Ok(if index < 0 { index + size } else { index } as usize)
}

/// Evenly spaced int32 or int64 indices into one axis.
#[derive(Clone, Copy)]
pub struct Indices<'a> {
    pub dtype: DType,
    pub buffer: &'a [u8],
    pub first: usize,
    pub step: usize,
    /// Of the axis. The stride is in bytes.
    pub size: usize,
    pub stride: usize,
}

impl Indices<'_> {
    /// Adds to each place the offset of its index.
    pub fn add_to(self, places: &mut [u32]) -> Result<()> {
        self.each(places, |place, _, offset| *place += offset as u32)
    }

    /// Takes a 32-bit element for each index, from a place that also moves on by `step` bytes each time.
    pub fn take_words(self, source: &[u8], step: usize, target: &mut [u8]) -> Result<()> {
        let last = (target.len() / 4).saturating_sub(1);
        let reach = last as u64 * step as u64 + self.size.saturating_sub(1) as u64 * self.stride as u64;
        assert!(reach + 4 <= source.len() as u64);
        self.each(target.as_chunks_mut::<4>().0, move |word, at, offset| {
            // SAFETY: `at` is at most `last`, and `offset` is that of an index below `size`, so this is within `reach`.
            *word = unsafe { source.as_ptr().add(at * step + offset).cast::<[u8; 4]>().read() };
        })
    }

    fn each<T>(self, items: &mut [T], visit: impl Fn(&mut T, usize, usize)) -> Result<()> {
        let refused = match self.dtype {
            DType::I64 => self.each_of::<i64, T>(items, visit),
            _ => self.each_of::<i32, T>(items, visit),
        };
        refused.map_or(Ok(()), |index| checked_index(index, self.size).map(drop))
    }

    /// Stops at an index that is out of range, and gives it.
    #[inline(never)]
    fn each_of<I: Pod + Into<i64>, T>(self, items: &mut [T], visit: impl Fn(&mut T, usize, usize)) -> Option<i64> {
        let (indices, size) = (&typed::<I>(self.buffer)[self.first..], self.size as i64);
        for (at, item) in items.iter_mut().enumerate() {
            let index: i64 = indices[at * self.step].into();
            let position = index + (size & index >> 63);
            if position as u64 >= size as u64 {
                return Some(index);
            }
            visit(item, at, position as usize * self.stride);
        }
        None
    }
}

/// Fills `target` with the `run` bytes at each place.
pub fn take(source: &[u8], places: &[u32], run: usize, target: &mut [u8]) {
    #[inline(never)]
    fn elements<const WIDTH: usize>(source: &[u8], places: &[u32], target: &mut [u8]) {
        for (&place, element) in places.iter().zip(target.as_chunks_mut::<WIDTH>().0) {
            element.copy_from_slice(&source[place as usize..][..WIDTH]);
        }
    }
    #[inline(never)]
    fn runs(source: &[u8], places: &[u32], run: usize, target: &mut [u8]) {
        for (&place, target) in places.iter().zip(target.chunks_exact_mut(run)) {
            copy_run(&source[place as usize..][..run], target);
        }
    }
    match run {
        1 => elements::<1>(source, places, target),
        2 => elements::<2>(source, places, target),
        4 => elements::<4>(source, places, target),
        8 => elements::<8>(source, places, target),
        _ => runs(source, places, run, target),
    }
}

/// Writes a run of `source` to each place in turn.
#[inline(never)]
pub fn put(source: &[u8], places: &[u32], run: usize, target: &mut [u8]) {
    match run {
        1 => combine(source, places, run, target, |_, update: u8| update),
        4 => combine(source, places, run, target, |_, update: u32| update),
        _ => {
            for (&place, source) in places.iter().zip(source.chunks_exact(run)) {
                copy_run(source, &mut target[place as usize..][..run]);
            }
        }
    }
}

/// As [`put`].
pub type Put = fn(&[u8], &[u32], usize, &mut [u8]);

/// A [`put`] that combines each element with the one in its place. It takes float32 or int64.
pub fn combining(op: Binary, dtype: DType) -> Put {
    macro_rules! by {
        ($function:expr) => {
            |source, places, run, target| combine(source, places, run, target, $function)
        };
    }
    match (op, dtype == DType::F32) {
        (Binary::Add, true) => add,
        (Binary::Mul, true) => by!(|a: f32, b| a * b),
        (Binary::Min, true) => by!(|a: f32, b| if a <= b || a.is_nan() { a } else { b }),
        (_, true) => by!(|a: f32, b| if a >= b || a.is_nan() { a } else { b }),
        (Binary::Add, false) => by!(i64::wrapping_add),
        (Binary::Mul, false) => by!(i64::wrapping_mul),
        (Binary::Min, false) => by!(i64::min),
        (_, false) => by!(i64::max),
    }
}

fn add(source: &[u8], places: &[u32], run: usize, target: &mut [u8]) {
    if run < 32 {
        return combine(source, places, run, target, |a: f32, b| a + b);
    }
    for (&place, source) in places.iter().zip(source.chunks_exact(run)) {
        rows::add_to(typed(source), typed_mut(&mut target[place as usize..]));
    }
}

#[inline(never)]
fn combine<T: Pod>(source: &[u8], places: &[u32], run: usize, target: &mut [u8], function: impl Fn(T, T) -> T) {
    let (source, target, length) = (typed::<T>(source), typed_mut::<T>(target), run / size_of::<T>());
    if length == 1 {
        for (&place, &update) in places.iter().zip(source) {
            let element = &mut target[place as usize / size_of::<T>()];
            *element = function(*element, update);
        }
        return;
    }
    for (&place, updates) in places.iter().zip(source.chunks_exact(length)) {
        let elements = target[place as usize / size_of::<T>()..].iter_mut();
        elements.zip(updates).for_each(|(element, &update)| *element = function(*element, update));
    }
}
