//! The loops that do the work. They know nothing of plans. This crate alone is compiled for speed, not size.
//!
//! Hot loops are small functions that are never inlined: V8 optimises a function only between calls, and allocates
//! registers well only in small ones.

pub mod arithmetic;
pub mod blockwise;
pub mod bytes;
pub mod cells;
pub mod codes;
pub mod compact;
pub mod convert;
pub mod copy;
pub mod depthwise;
pub mod doubles;
pub mod gemm;
pub mod gemv;
pub mod indexed;
pub mod indirection;
pub mod integer;
pub mod lanes;
pub mod linear_attention;
pub mod map;
pub mod math;
pub mod pack;
pub mod program;
pub mod q4;
pub mod ranking;
pub mod reduce;
pub mod resize;
pub mod rows;
pub mod running;
pub mod simd;
pub mod view;
pub mod wide;
pub mod winograd;

/// The product of `factors`, for a bounds check: where 32 bits would wrap, it stays larger than any slice.
#[inline(always)]
fn extent<const N: usize>(factors: [usize; N]) -> usize {
    factors.into_iter().fold(1, usize::saturating_mul)
}
