//! The instructions on 16-bit lanes that 8-bit products and windows need.

use super::*;

impl Vector {
    lanewise! {
        pub add_shorts(other) = i16x8_add, [i16; 2] => [i16; 2], |a: [i16; 2], b: [i16; 2]| {
            [a[0].wrapping_add(b[0]), a[1].wrapping_add(b[1])]
        };
        pub sub_shorts(other) = i16x8_sub, [i16; 2] => [i16; 2], |a: [i16; 2], b: [i16; 2]| {
            [a[0].wrapping_sub(b[0]), a[1].wrapping_sub(b[1])]
        };
        pub max_shorts(other) = i16x8_max, [i16; 2] => [i16; 2], |a: [i16; 2], b: [i16; 2]| {
            [a[0].max(b[0]), a[1].max(b[1])]
        };
        pub sub_bytes(other) = i8x16_sub, [u8; 4] => [u8; 4], |a: [u8; 4], b: [u8; 4]| {
            [0, 1, 2, 3].map(|at| a[at].wrapping_sub(b[at]))
        };
    }

    /// Gives each 16-bit lane the two products of its bytes, which are signed in `self`. Where
    /// [`Vector::add_byte_dot`] reads `other` as unsigned, so does this, and it saturates.
    #[inline(always)]
    pub fn byte_pairs(self, other: Vector) -> Vector {
        #[cfg(target_feature = "relaxed-simd")]
        return Vector(i16x8_relaxed_dot_i8x16_i7x16(self.0, other.0));
        #[cfg(all(target_feature = "simd128", not(target_feature = "relaxed-simd")))]
        {
            _ = other;
            unreachable!("plain SIMD has no byte dot product")
        }
        #[cfg(not(target_feature = "simd128"))]
        {
            let (a, b, is_signed) =
                (self.to::<[i8; 16]>(), other.to::<[u8; 16]>(), IMITATED_BYTE_DOT.get() == ByteDot::Signed);
            let product = |at: usize| i32::from(a[at]) * if is_signed { i32::from(b[at] as i8) } else { b[at].into() };
            Vector::load::<[i16; 8]>(&std::array::from_fn(|lane| {
                (product(2 * lane) + product(2 * lane + 1)).clamp(i16::MIN.into(), i16::MAX.into()) as i16
            }))
        }
    }

    /// Sixteen unsigned bytes as 32-bit lanes.
    #[inline(always)]
    pub fn widen_bytes(self) -> [Vector; 4] {
        #[cfg(target_feature = "simd128")]
        {
            let halves = [u16x8_extend_low_u8x16(self.0), u16x8_extend_high_u8x16(self.0)];
            bytemuck::must_cast(halves.map(|half| Vector(half).widen_shorts()))
        }
        #[cfg(not(target_feature = "simd128"))]
        bytemuck::must_cast(self.to::<[u8; 16]>().map(u32::from))
    }
}
