//! Moves runs of elements between their stored types and floats.

use crate::bytes::{typed, typed_mut};
use crate::copy::copy_run;
use crate::math::{self, constant};
use crate::simd::Vector;
use bytemuck::Pod;
use std::array::from_fn;
use weft_graph::DType;

/// Whether every value of the type is exactly a float, and [`store`] can write it.
pub fn is_exact(dtype: DType) -> bool {
    use DType::*;
    matches!(dtype, F32 | F16 | Bool | U16 | I16 | U8 | I8 | U4 | I4 | U2 | I2)
}

/// Fills `target` from the elements at `start`, `start + stride` and so on. Types that are not exact keep their bits,
/// in as many words as they need.
pub fn load(dtype: DType, source: &[u8], start: usize, stride: usize, target: &mut [f32]) {
    if dtype.width() == 8 {
        return gather_pairs(&typed(source)[start..], stride, target.as_chunks_mut().0);
    }
    if stride == 0 && target.len() > 1 {
        load(dtype, source, start, 1, &mut target[..1]);
        return fill(target, target[0]);
    }
    let ints = |shorts: Vector| shorts.widen_shorts().map(Vector::int_to_float);
    match dtype {
        DType::F32 | DType::I32 | DType::U32 => {
            gather(typed(source), start, stride, target, bytemuck::must_cast::<[f32; 8], _>)
        }
        DType::I16 | DType::U16 => {
            let kept = Vector::splat_bits(if dtype == DType::I16 { !0 } else { 0xffff });
            gather(typed(source), start, stride, target, move |bits: [u16; 8]| {
                Vector::load(&bits).widen_shorts().map(|ints| (ints & kept).int_to_float())
            })
        }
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

/// Starts each pixel's sums from the bias, or from zero.
pub fn fill_pixels(target: &mut [f32], bias: Option<&[f32]>) {
    match bias {
        None => fill(target, 0.0),
        Some(&[only]) => fill(target, only),
        Some(bias) => {
            for pixel in target.chunks_exact_mut(bias.len()) {
                copy_run(bytemuck::must_cast_slice(bias), bytemuck::must_cast_slice_mut(pixel));
            }
        }
    }
}

/// Fills each of `rows` with its own value. Those are the last floats of `target`.
#[inline(never)]
pub fn spread(target: &mut [f32], rows: usize) {
    let (columns, values) = (target.len() / rows, target.len() - rows);
    for row in 0..rows {
        let value = target[values + row];
        target[row * columns..][..columns].fill(value);
    }
}

#[inline(never)]
fn gather_pairs(source: &[u64], stride: usize, target: &mut [[f32; 2]]) {
    for (index, pair) in target.iter_mut().enumerate() {
        *pair = bytemuck::must_cast(source[index * stride]);
    }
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
    if stride == 1 {
        for (floats, elements) in target.as_chunks_mut::<8>().0.iter_mut().zip(source.as_chunks().0) {
            *floats = bytemuck::must_cast(convert(*elements));
        }
    } else {
        for (chunk, floats) in target.as_chunks_mut::<8>().0.iter_mut().enumerate() {
            let elements = &source[chunk * 8 * stride..][..=stride.saturating_mul(7)];
            // SAFETY: `lane` is at most seven, and the slice reaches seven strides.
            *floats = bytemuck::must_cast(convert(from_fn(|lane| unsafe { *elements.get_unchecked(lane * stride) })));
        }
    }
    let done = target.len() / 8 * 8;
    let last = target.len().saturating_sub(1);
    for (chunk, floats) in target[done..].chunks_mut(8).enumerate() {
        let [low, high] = convert(from_fn(|lane| source[(done + chunk * 8 + lane).min(last) * stride]));
        low.store_partial(floats);
        high.store_partial(floats.get_mut(4..).unwrap_or_default());
    }
}

/// Writes `count` elements, which are as [`load`] would give them, from element `start`. `source` is whole granules.
pub fn store(dtype: DType, source: &[f32], count: usize, target: &mut [u8], start: usize) {
    match dtype {
        _ if dtype.width() >= 4 => {
            let words = dtype.width() / 4;
            typed_mut(target)[start * words..][..count * words].copy_from_slice(&source[..count * words]);
        }
        DType::I16 | DType::U16 => scatter(source, &mut typed_mut::<u16>(target)[start..][..count], |floats| {
            // Narrowing saturates, so the values are centred for it, and moved back afterwards.
            let low_half = |value: Vector| (value + constant!(12_582_912.0)) & constant!(f32::from_bits(0xffff));
            let centred = floats.map(|value| low_half(value).int_sub(constant!(f32::from_bits(0x8000))));
            (Vector::narrow_ints(centred) ^ constant!(f32::from_bits(0x8000_8000))).to()
        }),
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
