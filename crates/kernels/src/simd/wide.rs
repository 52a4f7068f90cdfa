//! The instructions on 32-bit integers and on 64-bit lanes.

use super::*;

/// As `lanewise`, for two 64-bit lanes.
macro_rules! pairwise {
    ($($name:ident = $wasm:path, $lane:ty, $meaning:expr;)*) => {$(
        #[inline(always)]
        pub fn $name(self, other: Vector) -> Vector {
            #[cfg(target_feature = "simd128")]
            return Vector($wasm(self.0, other.0));
            #[cfg(not(target_feature = "simd128"))]
            {
                let (a, b) = (self.to::<[$lane; 2]>(), other.to::<[$lane; 2]>());
                Vector::load(&[$meaning(a[0], b[0]), $meaning(a[1], b[1])])
            }
        }
    )*};
}

impl Vector {
    lanewise! {
        pub int_mul(other) = i32x4_mul, i32 => i32, i32::wrapping_mul;
        pub int_min(other) = i32x4_min, i32 => i32, i32::min;
        pub int_max(other) = i32x4_max, i32 => i32, i32::max;
        pub int_equal(other) = i32x4_eq, i32 => i32, |a: i32, b| -i32::from(a == b);
        pub int_less(other) = i32x4_lt, i32 => i32, |a: i32, b| -i32::from(a < b);
        /// Truncates and saturates.
        pub float_to_int() = i32x4_trunc_sat_f32x4, f32 => i32, |a: f32| a as i32;
    }

    pairwise! {
        long_add = i64x2_add, i64, i64::wrapping_add;
        long_sub = i64x2_sub, i64, i64::wrapping_sub;
        double_add = f64x2_add, f64, f64::add;
        double_sub = f64x2_sub, f64, f64::sub;
        double_mul = f64x2_mul, f64, f64::mul;
        double_div = f64x2_div, f64, f64::div;
    }

    /// Whether any bit is set.
    #[inline(always)]
    pub fn any(self) -> bool {
        #[cfg(target_feature = "simd128")]
        return v128_any_true(self.0);
        #[cfg(not(target_feature = "simd128"))]
        {
            self.0 != [0; 4]
        }
    }

    #[inline(always)]
    pub fn to_doubles(self) -> [Vector; 2] {
        #[cfg(target_feature = "simd128")]
        return [self.0, i64x2_shuffle::<1, 1>(self.0, self.0)].map(|low| Vector(f64x2_promote_low_f32x4(low)));
        #[cfg(not(target_feature = "simd128"))]
        bytemuck::cast(self.to::<[f32; 4]>().map(f64::from))
    }

    #[inline(always)]
    pub fn from_doubles([low, high]: [Vector; 2]) -> Vector {
        #[cfg(target_feature = "simd128")]
        return Vector(i64x2_shuffle::<0, 2>(f32x4_demote_f64x2_zero(low.0), f32x4_demote_f64x2_zero(high.0)));
        #[cfg(not(target_feature = "simd128"))]
        Vector::load(&bytemuck::cast::<_, [f64; 4]>([low, high]).map(|double| double as f32))
    }
}
