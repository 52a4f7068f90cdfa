//! 128-bit vectors: WebAssembly's own, and a portable twin so that the same kernels build and are tested natively.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Sub};

#[cfg(target_feature = "simd128")]
use core::arch::wasm32::*;
#[cfg(target_feature = "simd128")]
type Bits = v128;
#[cfg(not(target_feature = "simd128"))]
type Bits = [u32; 4];

pub const HAS_BYTE_DOT: bool = cfg!(any(target_feature = "relaxed-simd", not(target_feature = "simd128")));

/// Whether byte dot products are worth choosing. The package's binaries without relaxed SIMD are rewritten from those
/// with it, so they too have [`HAS_BYTE_DOT`]. Their imitation is slow, and alone in dropping a byte's top bit.
pub fn has_native_byte_dot() -> bool {
    let bytes = |byte: u8| std::hint::black_box(Vector::load(&[byte; 16]));
    HAS_BYTE_DOT && Vector::zero().add_byte_dot(bytes(1), bytes(0xff)).to::<[i32; 4]>()[0] != 4 * 0x7f
}

/// Four 32-bit lanes. Operators treat them as floats; methods say when they read them another way.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Vector(Bits);

// SAFETY: a vector is sixteen bytes with no padding, and every bit pattern is valid.
unsafe impl bytemuck::Zeroable for Vector {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Vector {}

#[cfg(all(target_feature = "simd128", not(target_feature = "relaxed-simd")))]
use core::arch::wasm32::{f32x4_pmax as greater, f32x4_pmin as lesser};

/// With relaxed SIMD on, LLVM 22 turns `pmin(a, b)` into `relaxed_min(a, b)`, which on x86 gives `b` for a NaN in `a`.
/// In this order the NaN stays, on x86 and on Arm.
#[cfg(target_feature = "relaxed-simd")]
#[inline(always)]
fn lesser(a: v128, b: v128) -> v128 {
    f32x4_relaxed_min(b, a)
}

#[cfg(target_feature = "relaxed-simd")]
#[inline(always)]
fn greater(a: v128, b: v128) -> v128 {
    f32x4_relaxed_max(b, a)
}

/// Defines lane-wise methods from their WebAssembly instruction and their meaning on one lane.
macro_rules! lanewise {
    ($($(#[$doc:meta])* $visibility:vis $name:ident($($other:ident)?) = $wasm:path, $from:ty => $to:ty, $lane:expr;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        $visibility fn $name(self $(, $other: Vector)?) -> Vector {
            #[cfg(target_feature = "simd128")]
            return Vector($wasm(self.0 $(, $other.0)?));
            #[cfg(not(target_feature = "simd128"))]
            {
                let lane = |vector: Vector, index: usize| bytemuck::cast::<u32, $from>(vector.0[index]);
                let results: [$to; 4] = [0, 1, 2, 3].map(|index| $lane(lane(self, index) $(, lane($other, index))?));
                bytemuck::cast(results)
            }
        }
    )*};
}

mod shorts;
mod wide;

macro_rules! operators {
    ($($operator:ident $name:ident = $wasm:path, $lane:ty;)*) => {$(
        impl $operator for Vector {
            type Output = Vector;
            lanewise!($name(other) = $wasm, $lane => $lane, <$lane>::$name;);
        }
    )*};
}

operators! {
    Add add = f32x4_add, f32;
    Sub sub = f32x4_sub, f32;
    Mul mul = f32x4_mul, f32;
    Div div = f32x4_div, f32;
    BitAnd bitand = v128_and, u32;
    BitOr bitor = v128_or, u32;
    BitXor bitxor = v128_xor, u32;
}

impl Vector {
    lanewise! {
        pub abs() = f32x4_abs, f32 => f32, f32::abs;
        pub negated() = f32x4_neg, f32 => f32, |a: f32| -a;
        pub sqrt() = f32x4_sqrt, f32 => f32, f32::sqrt;
        pub floor() = f32x4_floor, f32 => f32, f32::floor;
        pub ceil() = f32x4_ceil, f32 => f32, f32::ceil;
        pub trunc() = f32x4_trunc, f32 => f32, f32::trunc;
        pub round() = f32x4_nearest, f32 => f32, f32::round_ties_even;
        /// One instruction on x86, unlike a true minimum. A NaN in `self` stays, and one in `other` may be ignored.
        pub at_most(other) = lesser, f32 => f32, |a: f32, b| if b < a { b } else { a };
        /// As [`Vector::at_most`].
        pub at_least(other) = greater, f32 => f32, |a: f32, b| if a < b { b } else { a };
        /// Comparisons give all ones where they hold.
        pub equal(other) = f32x4_eq, f32 => i32, |a: f32, b| -i32::from(a == b);
        pub unequal(other) = f32x4_ne, f32 => i32, |a: f32, b| -i32::from(a != b);
        pub less(other) = f32x4_lt, f32 => i32, |a: f32, b| -i32::from(a < b);
        pub less_or_equal(other) = f32x4_le, f32 => i32, |a: f32, b| -i32::from(a <= b);
        /// Zero where the comparison result `other` holds.
        pub unless(other) = v128_andnot, u32 => u32, |a: u32, b: u32| a & !b;
        pub int_add(other) = i32x4_add, i32 => i32, i32::wrapping_add;
        pub int_sub(other) = i32x4_sub, i32 => i32, i32::wrapping_sub;
        pub int_to_float() = f32x4_convert_i32x4, i32 => f32, |a: i32| a as f32;
        /// Each lane holds two 16-bit integers; gives the sum of their two products.
        pub dot(other) = i32x4_dot_i16x8, [i16; 2] => i32, |a: [i16; 2], b: [i16; 2]| {
            (i32::from(a[0]) * i32::from(b[0])).wrapping_add(i32::from(a[1]) * i32::from(b[1]))
        };
    }

    #[inline(always)]
    pub fn splat(value: f32) -> Vector {
        #[cfg(target_feature = "simd128")]
        return Vector(f32x4_splat(value));
        #[cfg(not(target_feature = "simd128"))]
        Vector([value.to_bits(); 4])
    }

    #[inline(always)]
    pub fn splat_bits(bits: u32) -> Vector {
        #[cfg(target_feature = "simd128")]
        return Vector(u32x4_splat(bits));
        #[cfg(not(target_feature = "simd128"))]
        Vector([bits; 4])
    }

    #[inline(always)]
    pub fn zero() -> Vector {
        Vector::splat_bits(0)
    }

    /// Up to four floats, and `filler` in the other lanes.
    #[inline(always)]
    pub fn load_partial(floats: &[f32], filler: f32) -> Vector {
        Vector::load(&[0, 1, 2, 3].map(|lane| floats.get(lane).copied().unwrap_or(filler)))
    }

    /// Writes as many lanes as `floats` has, up to four.
    #[inline(always)]
    pub fn store_partial(self, floats: &mut [f32]) {
        match (floats, self.to::<[f32; 4]>()) {
            ([], _) => {}
            ([a], [first, ..]) => *a = first,
            ([a, b], [first, second, ..]) => (*a, *b) = (first, second),
            ([a, b, c], [first, second, third, _]) => (*a, *b, *c) = (first, second, third),
            (floats, lanes) => floats[..4].copy_from_slice(&lanes),
        }
    }

    /// From any sixteen bytes.
    #[inline(always)]
    pub fn load<T: bytemuck::Pod>(lanes: &T) -> Vector {
        bytemuck::must_cast(*lanes)
    }

    /// As any sixteen bytes.
    #[inline(always)]
    pub fn to<T: bytemuck::Pod>(self) -> T {
        bytemuck::must_cast(self)
    }

    /// `self * factor + addend`, in one rounding where the engine has that.
    #[inline(always)]
    pub fn mul_add(self, factor: Vector, addend: Vector) -> Vector {
        #[cfg(target_feature = "relaxed-simd")]
        return Vector(f32x4_relaxed_madd(self.0, factor.0, addend.0));
        #[cfg(not(target_feature = "relaxed-simd"))]
        {
            self * factor + addend
        }
    }

    /// Adds to each lane the four products of its bytes in `signed` and `other`. How the bytes of `other` are read
    /// depends on the processor. Only for builds with [`HAS_BYTE_DOT`].
    #[inline(always)]
    pub fn add_byte_dot(self, signed: Vector, other: Vector) -> Vector {
        #[cfg(target_feature = "relaxed-simd")]
        return Vector(i32x4_relaxed_dot_i8x16_i7x16_add(signed.0, other.0, self.0));
        #[cfg(all(target_feature = "simd128", not(target_feature = "relaxed-simd")))]
        {
            _ = (signed, other);
            unreachable!("plain SIMD has no byte dot product")
        }
        #[cfg(not(target_feature = "simd128"))]
        {
            let (a, b, engine) = (signed.to::<[i8; 16]>(), other.to::<[u8; 16]>(), IMITATED_BYTE_DOT.get());
            let product = |at: usize| match engine {
                ByteDot::Signed => i32::from(a[at]) * i32::from(b[at] as i8),
                _ => i32::from(a[at]) * i32::from(b[at]),
            };
            let pair = |at: usize| match product(at) + product(at + 1) {
                sum if engine == ByteDot::Saturating => sum.clamp(i16::MIN.into(), i16::MAX.into()),
                sum if engine == ByteDot::Signed => i32::from(sum as i16),
                sum => sum,
            };
            self.int_add(Vector::load(&[0, 4, 8, 12].map(|at| pair(at) + pair(at + 2))))
        }
    }

    /// Adds to each 16-bit lane the two products of its bytes in `signed` and `small`, whose top bits must be clear.
    /// Only for builds with [`HAS_BYTE_DOT`].
    #[inline(always)]
    pub fn add_short_byte_dot(self, signed: Vector, small: Vector) -> Vector {
        #[cfg(target_feature = "relaxed-simd")]
        return Vector(i16x8_add(self.0, i16x8_relaxed_dot_i8x16_i7x16(signed.0, small.0)));
        #[cfg(not(target_feature = "relaxed-simd"))]
        {
            let (sums, a, b) = (self.to::<[i16; 8]>(), signed.to::<[i8; 16]>(), small.to::<[i8; 16]>());
            let product = |at: usize| i16::from(a[at]) * i16::from(b[at]);
            Vector::load::<[i16; 8]>(&std::array::from_fn(|lane| {
                sums[lane] + product(2 * lane) + product(2 * lane + 1)
            }))
        }
    }

    /// Takes `then` where this comparison result holds.
    #[inline(always)]
    pub fn select(self, then: Vector, otherwise: Vector) -> Vector {
        #[cfg(target_feature = "simd128")]
        return Vector(v128_bitselect(then.0, otherwise.0, self.0));
        #[cfg(not(target_feature = "simd128"))]
        {
            ((then ^ otherwise) & self) ^ otherwise
        }
    }

    /// NaN if either side is.
    #[inline(always)]
    pub fn max(self, other: Vector) -> Vector {
        self.at_least(other) | other.unequal(other)
    }

    /// NaN if either side is.
    #[inline(always)]
    pub fn min(self, other: Vector) -> Vector {
        self.at_most(other) | other.unequal(other)
    }

    #[inline(always)]
    pub fn shift_left(self, bits: u32) -> Vector {
        #[cfg(target_feature = "simd128")]
        return Vector(i32x4_shl(self.0, bits));
        #[cfg(not(target_feature = "simd128"))]
        Vector(self.0.map(|lane| lane << bits))
    }

    /// Fills with zeros.
    #[inline(always)]
    pub fn shift_right(self, bits: u32) -> Vector {
        #[cfg(target_feature = "simd128")]
        return Vector(u32x4_shr(self.0, bits));
        #[cfg(not(target_feature = "simd128"))]
        Vector(self.0.map(|lane| lane >> bits))
    }

    /// Combines the four lanes.
    #[inline(always)]
    pub fn fold(self, combine: impl Fn(Vector, Vector) -> Vector) -> Vector {
        let [a, b, c, d] = self.to::<[u32; 4]>();
        let pairs = combine(self, Vector::load(&[c, d, a, b]));
        let [a, b, c, d] = pairs.to::<[u32; 4]>();
        combine(pairs, Vector::load(&[b, a, d, c]))
    }

    #[inline(always)]
    pub fn first(self) -> f32 {
        self.to::<[f32; 4]>()[0]
    }

    #[inline(always)]
    pub fn sum(self) -> f32 {
        self.fold(Vector::add).first()
    }
}

/// Moves between lanes and lane widths.
#[cfg(target_feature = "simd128")]
impl Vector {
    #[inline(always)]
    pub fn transpose([a, b, c, d]: [Vector; 4]) -> [Vector; 4] {
        let low = |a, b| i32x4_shuffle::<0, 4, 1, 5>(a, b);
        let high = |a, b| i32x4_shuffle::<2, 6, 3, 7>(a, b);
        let (ac, bd, ac_high, bd_high) = (low(a.0, c.0), low(b.0, d.0), high(a.0, c.0), high(b.0, d.0));
        [Vector(low(ac, bd)), Vector(high(ac, bd)), Vector(low(ac_high, bd_high)), Vector(high(ac_high, bd_high))]
    }

    /// Eight signed bytes as 16-bit lanes.
    #[inline(always)]
    pub fn widen_signed(bytes: &[u8; 8]) -> Vector {
        // SAFETY: the instruction reads these eight bytes, at any alignment.
        Vector(unsafe { i16x8_load_extend_i8x8(bytes.as_ptr().cast()) })
    }

    /// Eight unsigned bytes as 16-bit lanes.
    #[inline(always)]
    pub fn widen_unsigned(bytes: &[u8; 8]) -> Vector {
        // SAFETY: the instruction reads these eight bytes, at any alignment.
        Vector(unsafe { i16x8_load_extend_u8x8(bytes.as_ptr()) })
    }

    /// Eight signed 16-bit lanes as 32-bit ones.
    #[inline(always)]
    pub fn widen_shorts(self) -> [Vector; 2] {
        [Vector(i32x4_extend_low_i16x8(self.0)), Vector(i32x4_extend_high_i16x8(self.0))]
    }

    /// Eight 32-bit integers as signed 16-bit lanes, saturating.
    #[inline(always)]
    pub fn narrow_ints([low, high]: [Vector; 2]) -> Vector {
        Vector(i16x8_narrow_i32x4(low.0, high.0))
    }

    /// Sixteen signed 16-bit integers as unsigned bytes, saturating.
    #[inline(always)]
    pub fn narrow_shorts([low, high]: [Vector; 2]) -> Vector {
        Vector(u8x16_narrow_i16x8(low.0, high.0))
    }
}

#[cfg(not(target_feature = "simd128"))]
impl Vector {
    pub fn transpose(rows: [Vector; 4]) -> [Vector; 4] {
        [0, 1, 2, 3].map(|lane| Vector(rows.map(|row| row.0[lane])))
    }

    pub fn widen_signed(bytes: &[u8; 8]) -> Vector {
        Vector::load(&bytes.map(|byte| i16::from(byte as i8)))
    }

    pub fn widen_unsigned(bytes: &[u8; 8]) -> Vector {
        Vector::load(&bytes.map(i16::from))
    }

    pub fn widen_shorts(self) -> [Vector; 2] {
        bytemuck::cast(self.to::<[i16; 8]>().map(i32::from))
    }

    pub fn narrow_ints(ints: [Vector; 2]) -> Vector {
        Vector::load(&bytemuck::cast::<_, [i32; 8]>(ints).map(|int| int.clamp(-32768, 32767) as i16))
    }

    pub fn narrow_shorts(shorts: [Vector; 2]) -> Vector {
        Vector::load(&bytemuck::cast::<_, [i16; 16]>(shorts).map(|short| short.clamp(0, 255) as u8))
    }
}

/// The ways in which processors compute [`Vector::add_byte_dot`]: x86 with VNNI, Arm, and other x86.
#[cfg(not(target_feature = "simd128"))]
#[derive(Clone, Copy, PartialEq)]
pub enum ByteDot {
    Unsigned,
    Signed,
    Saturating,
}

#[cfg(not(target_feature = "simd128"))]
thread_local! {
    /// Lets native tests try each of them.
    pub static IMITATED_BYTE_DOT: std::cell::Cell<ByteDot> = const { std::cell::Cell::new(ByteDot::Unsigned) };
}
