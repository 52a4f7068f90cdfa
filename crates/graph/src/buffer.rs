//! Memory whose size a model chooses: asking for too much is an error, never a trap.

use crate::{Error, Result, bail, ensure, error};
use bytemuck::Pod;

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

/// Bytes that are aligned for every element type and for vectors.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Buffer {
    blocks: Vec<u128>,
    length: usize,
}

impl Buffer {
    pub fn zeros(length: usize) -> Result<Buffer> {
        let Ok(blocks) = bytemuck::allocation::try_zeroed_vec(length.div_ceil(size_of::<u128>())) else {
            bail!("{}", out_of_memory(length, 1));
        };
        Ok(Buffer { blocks, length })
    }

    #[inline]
    pub fn view<T: Pod>(&self) -> &[T] {
        &bytemuck::cast_slice(&self.blocks)[..self.length / size_of::<T>()]
    }

    #[inline]
    pub fn view_mut<T: Pod>(&mut self) -> &mut [T] {
        &mut bytemuck::cast_slice_mut(&mut self.blocks)[..self.length / size_of::<T>()]
    }
}
