//! Memory whose size a model chooses: asking for too much is an error, never a trap.

use crate::{Error, Result, bail, ensure, error};
use bytemuck::Pod;
use std::ops::Range;

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 32;
/// The most bytes in one tensor: the largest allocation that 32-bit Rust allows, rounded down.
pub const MAX_TENSOR_BYTES: usize = (1 << 31) - (1 << 16);

/// The number of elements in `shape`, if a tensor of it with `width`-byte elements is within the limits. An empty axis
/// counts as one towards the limit, so that no product of a valid shape's axes overflows.
pub fn checked_count(shape: &[usize], width: usize) -> Result<usize> {
    ensure!(shape.len() <= MAX_RANK, "a tensor has rank {}; the limit is {MAX_RANK}", shape.len());
    match shape.iter().try_fold(width.max(1), |bytes, &size| bytes.checked_mul(size.max(1))) {
        Some(..=MAX_TENSOR_BYTES) => Ok(shape.iter().product()),
        _ => Err(too_large(&shape)),
    }
}

pub(crate) fn too_large(shape: &dyn std::fmt::Debug) -> Error {
    error!("a tensor of shape {shape:?} is too large: the limit is {MAX_TENSOR_BYTES} bytes")
}

fn out_of_memory(count: usize, width: usize) -> Error {
    error!("out of memory: could not allocate {} bytes", (count as u64).saturating_mul(width as u64))
}

/// An empty vector with room for `count` elements.
pub fn try_with_capacity<T>(count: usize) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(count).map_err(|_| out_of_memory(count, size_of::<T>()))?;
    Ok(vector)
}

/// `vec![value; count]` that reports running out of memory.
pub fn try_filled<T: Clone>(value: T, count: usize) -> Result<Vec<T>> {
    let mut vector = try_with_capacity(count)?;
    vector.resize(count, value);
    Ok(vector)
}

/// `collect` that reports running out of memory.
pub fn try_collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut vector = try_with_capacity(items.len())?;
    vector.extend(items);
    Ok(vector)
}

/// Of a vector, which is the most that any element needs.
const ALIGNMENT: usize = 16;

/// Bytes that are aligned for every element type and for vectors.
///
/// It aligns them itself. Asked to, the allocator looks for a larger hole than it then uses, so a freed buffer's place
/// could never take another of the same size.
#[derive(Debug, Default)]
pub struct Buffer {
    words: Vec<u64>,
    length: usize,
}

impl Buffer {
    pub fn zeros(length: usize) -> Result<Buffer> {
        let count = if length == 0 { 0 } else { length.div_ceil(size_of::<u64>()) + 1 };
        let Ok(words) = bytemuck::allocation::try_zeroed_vec(count) else {
            bail!("{}", out_of_memory(length, 1));
        };
        Ok(Buffer { words, length })
    }

    /// Where the whole elements of type `T` lie among the bytes of `words`, if there are any. Even an empty view must be
    /// aligned, since its bytes may be cast again.
    #[inline]
    fn range<T>(&self) -> Option<Range<usize>> {
        let (start, bytes) = (self.words.as_ptr().addr() % ALIGNMENT, self.length / size_of::<T>() * size_of::<T>());
        (bytes > 0).then_some(start..start + bytes)
    }

    #[inline]
    pub fn view<T: Pod>(&self) -> &[T] {
        let Some(range) = self.range::<T>() else { return bytemuck::cast_slice::<u128, T>(&[]) };
        bytemuck::cast_slice(&bytemuck::cast_slice::<_, u8>(&self.words)[range])
    }

    #[inline]
    pub fn view_mut<T: Pod>(&mut self) -> &mut [T] {
        let Some(range) = self.range::<T>() else { return bytemuck::cast_slice_mut::<u128, T>(&mut []) };
        bytemuck::cast_slice_mut(&mut bytemuck::cast_slice_mut::<_, u8>(&mut self.words)[range])
    }
}

impl Clone for Buffer {
    fn clone(&self) -> Buffer {
        let mut copy = Buffer { words: vec![0; self.words.len()], length: self.length };
        copy.view_mut().copy_from_slice(self.view::<u8>());
        copy
    }
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Buffer) -> bool {
        self.view::<u8>() == other.view::<u8>()
    }
}
