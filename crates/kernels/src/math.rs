//! Transcendental functions on four floats at once, good to a few units in the last place.
//!
//! The polynomials are minimax fits on the stated intervals, or Taylor series where those are short enough.

use crate::simd::Vector;
use std::f32::consts::{FRAC_1_PI, FRAC_1_SQRT_2, FRAC_2_SQRT_PI, FRAC_PI_4, LN_2, LOG2_E, SQRT_2};

/// A constant vector, as a load. V8 would otherwise build it from two scalars each time round a loop.
macro_rules! constant {
    ($value:expr) => {
        $crate::math::fetch(const { &$crate::math::Lanes([$value; 4]) })
    };
}
pub(crate) use constant;

#[repr(C, align(16))]
pub struct Lanes(pub [f32; 4]);

#[inline(always)]
pub fn fetch(lanes: &'static Lanes) -> Vector {
    // SAFETY: the reference is to sixteen readable bytes, aligned as a vector is.
    unsafe { std::ptr::from_ref(lanes).cast::<Vector>().read_volatile() }
}

/// Coefficients from the constant term up.
macro_rules! polynomial {
    ($x:expr; $last:expr) => { constant!($last) };
    ($x:expr; $first:expr, $($rest:expr),+) => { polynomial!($x; $($rest),+).mul_add($x, constant!($first)) };
}

/// Adding this rounds a small float to a whole number, and leaves that number in the lowest bits.
const ROUNDER: f32 = 12_582_912.0;
/// `ln 2` in two parts, the first so short that its multiples are exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = -2.121_944_4e-4;

/// `e^x / 2^HALVED`, for `x` from -86.5 to 88 + `HALVED`.
#[inline(always)]
fn exp_in_range<const HALVED: bool>(x: Vector) -> Vector {
    // With the exponent's bias in the rounder, a shift turns the rounded number into the power of two.
    let rounder = constant!(ROUNDER + if HALVED { 126.0 } else { 127.0 });
    let rounded = x.mul_add(constant!(LOG2_E), rounder);
    let turns = rounded - rounder;
    let rest = turns.mul_add(constant!(-LN_2_LOW), turns.mul_add(constant!(-LN_2_HIGH), x));
    polynomial!(rest; 1.0, 0.999_999_7, 0.499_991_5, 0.166_676_37, 0.041_898_005, 0.008_290_318)
        * rounded.shift_left(23)
}

/// For `x` that is not positive. Results near the smallest normal float become zero, as subnormal ones are slow.
#[inline(always)]
pub fn exp_of_negative(x: Vector) -> Vector {
    exp_in_range::<false>(x.at_least(constant!(-86.5))).unless(x.less(constant!(-86.5)))
}

#[inline(always)]
pub fn exp(x: Vector) -> Vector {
    let half = exp_in_range::<true>(x.at_least(constant!(-86.5)).at_most(constant!(89.0)));
    (half + half).unless(x.less(constant!(-86.5)))
}

/// A positive number as a power of two, and a factor between the root of a half and the root of two.
#[inline(always)]
fn split_octaves(x: Vector) -> [Vector; 2] {
    let is_tiny = x.less(constant!(f32::MIN_POSITIVE));
    let normal = is_tiny.select(x * constant!(8_388_608.0), x);
    let shifted = normal.int_add(constant!(f32::from_bits(1f32.to_bits() - FRAC_1_SQRT_2.to_bits())));
    let power = shifted.shift_right(23).int_to_float() - constant!(127.0) - (is_tiny & constant!(23.0));
    [power, (shifted & constant!(f32::from_bits(0x007f_ffff))).int_add(constant!(FRAC_1_SQRT_2))]
}

#[inline(always)]
pub fn log(x: Vector) -> Vector {
    let [power, factor] = split_octaves(x);
    let ratio = (factor - constant!(1.0)) / (factor + constant!(1.0));
    let square = ratio * ratio;
    let finite = power.mul_add(constant!(LN_2), ratio * polynomial!(square; 2.0, 2.0 / 3.0, 0.4, 2.0 / 7.0, 2.0 / 9.0));
    // The root is already right for negative numbers, NaN and infinity.
    let special = x.equal(Vector::zero()).select(constant!(f32::NEG_INFINITY), x.sqrt());
    (Vector::zero().less(x) & x.less(constant!(f32::INFINITY))).select(finite, special)
}

#[inline(always)]
pub fn sigmoid(x: Vector) -> Vector {
    constant!(1.0) / (constant!(1.0) + exp(x.negated()))
}

#[inline(always)]
fn with_sign_of(magnitude: Vector, x: Vector) -> Vector {
    magnitude | (x & constant!(-0.0))
}

#[inline(always)]
pub fn tanh(x: Vector) -> Vector {
    let size = x.abs();
    let decay = exp_in_range::<false>(size.at_most(constant!(10.0)) * constant!(-2.0));
    let far = (constant!(1.0) - decay) / (constant!(1.0) + decay);
    let square = x * x;
    let near = size * polynomial!(square; 1.0, -1.0 / 3.0, 2.0 / 15.0, -17.0 / 315.0, 62.0 / 2835.0);
    with_sign_of(size.less(constant!(0.3)).select(near, far), x)
}

/// The chance that a standard normal variable exceeds `z`, for `z` from 0 to 6, to within 1e-7.
#[inline(always)]
fn normal_tail(z: Vector) -> Vector {
    let slope = polynomial!(z; -1.151_111_7, -0.459_136_25, -0.052_752_946, 0.007_477_556, -4.794_709_3e-4, -3.618_258e-5, 6.467_209_5e-6);
    let power = z * slope;
    let rounded = power + constant!(ROUNDER + 126.0);
    let rest = power - (rounded - constant!(ROUNDER + 126.0));
    polynomial!(rest; 1.0, 0.693_146_94, 0.240_222_42, 0.055_507_336, 0.009_671_522, 0.001_326_474_2)
        * rounded.shift_left(23)
}

#[inline(always)]
pub fn erf(x: Vector) -> Vector {
    let size = x.abs();
    let far = normal_tail((size * constant!(SQRT_2)).at_most(constant!(6.0))).mul_add(constant!(-2.0), constant!(1.0));
    let square = x * x;
    let near = size * constant!(FRAC_2_SQRT_PI) * polynomial!(square; 1.0, -1.0 / 3.0, 0.1, -1.0 / 42.0, 1.0 / 216.0);
    with_sign_of(size.less(constant!(0.4)).select(near, far), x)
}

#[inline(always)]
pub fn gelu(x: Vector) -> Vector {
    let size = x.abs().at_most(constant!(6.0));
    x.at_least(Vector::zero()) - size * normal_tail(size)
}

#[inline(always)]
pub fn gelu_tanh(x: Vector) -> Vector {
    const SLOPE: f32 = SQRT_2 * FRAC_2_SQRT_PI;
    x / (constant!(1.0) + exp(x * (x * x).mul_add(constant!(-SLOPE * 0.044_715), constant!(-SLOPE))))
}

#[inline(always)]
pub fn softplus(x: Vector) -> Vector {
    // `ln(1 + d)` as a series in `d / (2 + d)`, which keeps its precision when `d` is tiny.
    let decay = exp_of_negative(x.abs().negated());
    let ratio = decay / (constant!(2.0) + decay);
    let square = ratio * ratio;
    let series = polynomial!(square; 2.0, 2.0 / 3.0, 0.4, 2.0 / 7.0, 2.0 / 9.0, 2.0 / 11.0, 2.0 / 13.0);
    ratio.mul_add(series, x.at_least(Vector::zero()))
}

/// Beyond this, multiples of the parts of pi below are no longer exact.
pub const LARGEST_ANGLE: f32 = 10_000.0;

/// The sine, or with `SHIFTED` the cosine, up to [`LARGEST_ANGLE`].
#[inline(always)]
pub fn sine<const SHIFTED: bool>(x: Vector) -> Vector {
    let phase = constant!(if SHIFTED { 0.5 } else { 0.0 });
    let rounded = x.mul_add(constant!(FRAC_1_PI), phase) + constant!(ROUNDER);
    let turns = rounded - constant!(ROUNDER) - phase;
    let rest = turns.mul_add(constant!(-201.0 / 64.0), x);
    let rest = turns.mul_add(constant!(-2029.0 / 2_097_152.0), rest);
    let rest = turns.mul_add(constant!(-1.509_958e-7), rest);
    let square = rest * rest;
    let series = polynomial!(square; 1.0, -1.0 / 6.0, 1.0 / 120.0, -1.0 / 5040.0, 1.0 / 362_880.0, -1.0 / 39_916_800.0);
    (rest * series) ^ rounded.shift_left(31)
}

#[inline(always)]
pub fn atan(x: Vector) -> Vector {
    // Turning back by a quarter or a half of a right angle leaves a tangent under that of an eighth of a half turn.
    let (size, one) = (x.abs(), constant!(1.0));
    let (is_steep, is_turned) = (constant!(SQRT_2 + 1.0).less(size), constant!(SQRT_2 - 1.0).less(size));
    let rise = is_steep.select(constant!(-1.0), size - (is_turned & one));
    let rest = rise / is_steep.select(size, one + (is_turned & size));
    let square = rest * rest;
    let series = polynomial!(square; 1.0, -1.0 / 3.0, 0.2, -1.0 / 7.0, 1.0 / 9.0, -1.0 / 11.0, 1.0 / 13.0, -1.0 / 15.0);
    with_sign_of(rest.mul_add(series, (is_steep & constant!(FRAC_PI_4)) + (is_turned & constant!(FRAC_PI_4))), x)
}

/// Two float64 lanes of one constant.
macro_rules! double {
    ($value:expr) => {
        fetch(const { &Lanes(bytemuck::must_cast::<[f64; 2], _>([$value; 2])) })
    };
}

macro_rules! double_polynomial {
    ($x:expr; $last:expr) => { double!($last) };
    ($x:expr; $first:expr, $($rest:expr),+) => {
        double_polynomial!($x; $($rest),+).double_mul($x).double_add(double!($first))
    };
}

/// For a positive base, with both finite. The exponent magnifies the logarithm's error, so that is taken in float64.
#[inline(always)]
pub fn power(base: Vector, exponent: Vector) -> Vector {
    use std::f64::consts::{LN_2, LOG2_E};
    let ([octaves, factors], exponents) = (split_octaves(base).map(Vector::to_doubles), exponent.to_doubles());
    let log2 = |half: usize| {
        let ratio = factors[half].double_sub(double!(1.0)).double_div(factors[half].double_add(double!(1.0)));
        let square = ratio.double_mul(ratio);
        let series = double_polynomial!(square; 2.0, 2.0 / 3.0, 0.4, 2.0 / 7.0, 2.0 / 9.0, 2.0 / 11.0);
        ratio.double_mul(double!(LOG2_E)).double_mul(series).double_add(octaves[half]).double_mul(exponents[half])
    };
    let logs = [log2(0), log2(1)];
    let rough = Vector::from_doubles(logs);
    let whole = rough.at_least(constant!(-200.0)).at_most(constant!(200.0)).round();
    let wholes = whole.to_doubles();
    let fraction = |half: usize| {
        let rest = logs[half].double_sub(wholes[half]).double_mul(double!(LN_2));
        double_polynomial!(rest; 1.0, 1.0, 0.5, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0)
    };
    let fractions = Vector::from_doubles([fraction(0), fraction(1)]);
    // The power of two may be out of a float's range, so it is applied in two halves.
    let (low, two_to) = ((whole * constant!(0.5)).floor(), |x: Vector| (x + constant!(ROUNDER + 127.0)).shift_left(23));
    rough.abs().less(constant!(200.0)).select(fractions, constant!(1.0)) * two_to(low) * two_to(whole - low)
}

/// Float16 bits in the low half of each lane, as floats.
#[inline(always)]
pub fn from_half(bits: Vector) -> Vector {
    let moved = bits.shift_left(17).shift_right(4);
    let normal = moved.int_add(constant!(f32::from_bits(112 << 23)));
    // A subnormal half is rebuilt by subtraction, since multiplying a subnormal float is slow.
    let smallest_normal = constant!(1.0 / 16384.0);
    let subnormal = normal.int_add(constant!(f32::MIN_POSITIVE)) - smallest_normal;
    let special = constant!(65536.0).less_or_equal(normal) & constant!(f32::INFINITY);
    with_sign_of(normal.less(smallest_normal).select(subnormal, normal) | special, bits.shift_left(16))
}

/// The nearest float16, still as a float.
#[inline(always)]
pub fn round_to_half(x: Vector) -> Vector {
    let size = x.abs().at_most(constant!(65536.0));
    // A number this much larger has the half's spacing, so adding it rounds.
    let rounder = (size & constant!(f32::INFINITY)).at_least(constant!(1.0 / 16384.0)) * constant!(8192.0);
    let rounded = size + rounder - rounder;
    with_sign_of(constant!(65504.0).less(rounded).select(constant!(f32::INFINITY), rounded), x)
}

/// The float16 bits of floats that [`round_to_half`] gave, sign-extended.
#[inline(always)]
pub fn to_half(x: Vector) -> Vector {
    let (size, smallest_normal) = (x.abs(), constant!(1.0 / 16384.0));
    let normal = size.int_sub(constant!(f32::from_bits(112 << 23))).shift_right(13);
    let subnormal = (size + constant!(0.5)).int_sub(constant!(0.5));
    let special = constant!(f32::from_bits(0x7c00)) | (x.unequal(x) & constant!(f32::from_bits(0x0200)));
    let magnitude = size.less(constant!(65536.0)).select(size.less(smallest_normal).select(subnormal, normal), special);
    magnitude.int_sub(x.shift_right(31).shift_left(15))
}
