//! Moves runs of elements between their stored types and floats.

use super::math::{self, constant};
use super::simd::Vector;
use crate::plan::{typed, typed_mut};
use bytemuck::Pod;
use weft_graph::DType;

/// Whether every value of the type is exactly a float, and [`store`] can write it.
pub fn is_exact(dtype: DType) -> bool {
    use DType::*;
    matches!(dtype, F32 | F16 | Bool | U8 | I8 | U4 | I4 | U2 | I2)
}

/// Whether [`load`] reads the type, rounding as a cast to float32 does.
pub fn is_loadable(dtype: DType) -> bool {
    is_exact(dtype) || matches!(dtype, DType::I32 | DType::I64)
}

/// Fills `target` from the elements at `start`, `start + stride` and so on.
pub fn load(dtype: DType, source: &[u8], start: usize, stride: usize, target: &mut [f32]) {
    if stride == 0 && target.len() > 1 {
        load(dtype, source, start, 1, &mut target[..1]);
        return fill(target, target[0]);
    }
    let ints = |shorts: Vector| shorts.widen_shorts().map(Vector::int_to_float);
    match dtype {
        DType::F32 => gather(typed(source), start, stride, target, bytemuck::must_cast::<[f32; 8], _>),
        DType::I32 => gather(typed(source), start, stride, target, |values: [i32; 8]| {
            bytemuck::must_cast::<_, [Vector; 2]>(values).map(Vector::int_to_float)
        }),
        DType::I64 => gather(typed(source), start, stride, target, |values: [i64; 8]| {
            bytemuck::must_cast(values.map(|value| value as f32))
        }),
        DType::F16 => gather(typed(source), start, stride, target, |bits: [u16; 8]| {
            Vector::load(&bits).widen_shorts().map(math::from_half)
        }),
        DType::Bool => gather(source, start, stride, target, |bytes| {
            ints(Vector::widen_unsigned(&bytes)).map(|value| value.at_most(constant!(1.0)))
        }),
        _ if dtype.is_signed_integer() => {
            gather(source, start, stride, target, |bytes| ints(Vector::widen_signed(&bytes)))
        }
        _ => gather(source, start, stride, target, |bytes| ints(Vector::widen_unsigned(&bytes))),
    }
}

#[inline(never)]
pub fn fill(target: &mut [f32], value: f32) {
    target.fill(value);
}

#[inline(never)]
fn gather<T: Pod>(
    source: &[T],
    start: usize,
    stride: usize,
    target: &mut [f32],
    convert: impl Fn([T; 8]) -> [Vector; 2],
) {
    let source = &source[start..];
    let mut done = 0;
    if stride == 1 {
        for (floats, elements) in target.as_chunks_mut::<8>().0.iter_mut().zip(source.as_chunks().0) {
            *floats = bytemuck::must_cast(convert(*elements));
        }
        done = target.len() / 8 * 8;
    }
    let last = target.len().saturating_sub(1);
    for (chunk, floats) in target[done..].chunks_mut(8).enumerate() {
        let [low, high] = convert(std::array::from_fn(|lane| source[(done + chunk * 8 + lane).min(last) * stride]));
        low.store_partial(floats);
        high.store_partial(floats.get_mut(4..).unwrap_or_default());
    }
}

/// Writes `count` floats, which already have values of the type, from element `start`. `source` is whole granules.
pub fn store(dtype: DType, source: &[f32], count: usize, target: &mut [u8], start: usize) {
    match dtype {
        DType::F32 => typed_mut(target)[start..][..count].copy_from_slice(&source[..count]),
        DType::F16 => scatter(source, &mut typed_mut::<u16>(target)[start..][..count], |floats| {
            Vector::narrow_ints(floats.map(math::to_half)).to()
        }),
        _ => scatter(source, &mut target[start..][..count], |floats| {
            let low_byte = |value: Vector| (value + constant!(12_582_912.0)) & constant!(f32::from_bits(0xff));
            let shorts = Vector::narrow_ints(floats.map(low_byte));
            Vector::narrow_shorts([shorts; 2]).to::<[[u8; 8]; 2]>()[0]
        }),
    }
}

#[inline(never)]
fn scatter<T: Pod>(source: &[f32], target: &mut [T], convert: impl Fn([Vector; 2]) -> [T; 8]) {
    let source = source.as_chunks::<8>().0;
    let (whole, rest) = target.as_chunks_mut::<8>();
    for (elements, floats) in whole.iter_mut().zip(source) {
        *elements = convert(bytemuck::must_cast(*floats));
    }
    if !rest.is_empty() {
        rest.copy_from_slice(&convert(bytemuck::must_cast(source[whole.len()]))[..rest.len()]);
    }
}
