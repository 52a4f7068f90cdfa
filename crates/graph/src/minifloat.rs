//! The floats narrower than 32 bits. One description serves them all, and rounds once, straight from `f64`.

use crate::DType;

/// A sign bit, an exponent and a mantissa.
#[derive(Clone, Copy)]
pub struct Minifloat {
    mantissa_bits: u32,
    bias: u64,
    sign: u16,
    /// The code of the largest finite number.
    largest: u16,
    specials: Specials,
}

#[derive(Clone, Copy, PartialEq)]
enum Specials {
    /// Infinity follows the largest number, and NaNs follow it.
    Ieee,
    /// NaN follows the largest number.
    OnlyNan,
    /// NaN takes the place of negative zero.
    UnsignedZero,
    None,
}

const F64_MANTISSA_BITS: u32 = 52;
const F64_BIAS: u64 = 1023;

fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((exponent + F64_BIAS as i64) as u64) << F64_MANTISSA_BITS)
}

impl Minifloat {
    /// The layout of a narrow float that has a sign.
    pub fn of(dtype: DType) -> Option<Minifloat> {
        let (mantissa_bits, bias, largest, specials) = match dtype {
            DType::F16 => (10, 15, 0x7bff, Specials::Ieee),
            DType::BF16 => (7, 127, 0x7f7f, Specials::Ieee),
            DType::F8E4M3FN => (3, 7, 0x7e, Specials::OnlyNan),
            DType::F8E4M3FNUZ => (3, 8, 0x7f, Specials::UnsignedZero),
            DType::F8E5M2 => (2, 15, 0x7b, Specials::Ieee),
            DType::F8E5M2FNUZ => (2, 16, 0x7f, Specials::UnsignedZero),
            DType::F6E2M3 => (3, 1, 0x1f, Specials::None),
            DType::F6E3M2 => (2, 3, 0x1f, Specials::None),
            DType::F4E2M1 => (1, 1, 0x7, Specials::None),
            _ => return None,
        };
        Some(Minifloat { mantissa_bits, bias, sign: 1 << (dtype.bits() - 1), largest, specials })
    }

    #[inline]
    pub fn decode(self, code: u16) -> f64 {
        let magnitude = code & (self.sign - 1);
        let value = if magnitude > self.largest {
            let is_infinite = self.specials == Specials::Ieee && magnitude == self.largest + 1;
            if is_infinite { f64::INFINITY } else { f64::NAN }
        } else if magnitude >> self.mantissa_bits != 0 {
            let aligned = u64::from(magnitude) << (F64_MANTISSA_BITS - self.mantissa_bits);
            f64::from_bits(aligned + ((F64_BIAS - self.bias) << F64_MANTISSA_BITS))
        } else if code == self.sign && self.specials == Specials::UnsignedZero {
            f64::NAN
        } else {
            f64::from(magnitude) * power_of_two(1 - self.bias as i64 - i64::from(self.mantissa_bits))
        };
        if code & self.sign == 0 { value } else { -value }
    }

    /// The nearest code, and the even one on a tie. `saturate` keeps overflow at the largest finite number.
    #[inline]
    pub fn encode(self, value: f64, saturate: bool) -> u16 {
        let sign = if value.is_sign_negative() { self.sign } else { 0 };
        let magnitude = self.nearest(value.abs());
        let overflows = magnitude > u64::from(self.largest);
        let is_special = value.is_nan() || overflows && !saturate;
        match self.specials {
            Specials::None if value.is_nan() => 0,
            Specials::UnsignedZero if is_special => self.sign,
            Specials::UnsignedZero if magnitude == 0 => 0,
            Specials::Ieee if value.is_nan() => sign | (self.largest + 1) | 1 << (self.mantissa_bits - 1),
            Specials::Ieee | Specials::OnlyNan if is_special => sign | (self.largest + 1),
            _ if overflows => sign | self.largest,
            _ => sign | magnitude as u16,
        }
    }

    /// The code that a positive number would have if the exponent had no upper bound.
    #[inline]
    fn nearest(self, value: f64) -> u64 {
        if value < power_of_two(1 - self.bias as i64) {
            let steps = value * power_of_two(self.bias as i64 - 1 + i64::from(self.mantissa_bits));
            return steps.round_ties_even() as u64;
        }
        let dropped = F64_MANTISSA_BITS - self.mantissa_bits;
        let bits = value.to_bits() - ((F64_BIAS - self.bias) << F64_MANTISSA_BITS);
        (bits + (1 << (dropped - 1)) - 1 + ((bits >> dropped) & 1)) >> dropped
    }
}

const E8M0_NAN: u8 = 255;
const E8M0_BIAS: i64 = 127;

/// `float8e8m0` is a bare exponent: it has no sign, zero or infinity.
pub fn decode_exponent(code: u8) -> f64 {
    if code == E8M0_NAN { f64::NAN } else { power_of_two(i64::from(code) - E8M0_BIAS) }
}

/// Rounds the magnitude up to a power of two, which is ONNX's default for `float8e8m0`.
pub fn encode_exponent(value: f64, saturate: bool) -> u8 {
    let exponent = value.abs().to_bits().div_ceil(1 << F64_MANTISSA_BITS) as i64 - F64_BIAS as i64;
    let clamped = exponent.clamp(-E8M0_BIAS, E8M0_BIAS);
    if value.is_nan() || clamped != exponent && !saturate { E8M0_NAN } else { (clamped + E8M0_BIAS) as u8 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use DType::*;

    #[test]
    fn every_code_survives_a_round_trip_and_ties_go_to_the_even_code() {
        for dtype in [F16, BF16, F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, F6E2M3, F6E3M2, F4E2M1] {
            let format = Minifloat::of(dtype).unwrap();
            for code in 0..format.largest {
                let (low, high) = (format.decode(code), format.decode(code + 1));
                let middle = (low + high) / 2.0;
                assert_eq!(format.encode(low, false), code);
                assert_eq!(format.encode(-high, false), (code + 1) | format.sign);
                assert_eq!(format.encode(middle, false), code + code % 2);
                assert_eq!(format.encode(middle.next_down(), false), code);
                assert_eq!(format.encode(middle.next_up(), false), code + 1);
            }
        }
    }

    #[test]
    fn sixteen_bit_codes_mean_what_they_do_in_the_half_crate() {
        let same = |a: f64, b: f64| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
        for code in 0..=u16::MAX {
            assert!(same(Minifloat::of(F16).unwrap().decode(code), half::f16::from_bits(code).to_f64()));
            assert!(same(Minifloat::of(BF16).unwrap().decode(code), half::bf16::from_bits(code).to_f64()));
        }
    }

    #[test]
    fn overflow_saturates_only_when_asked() {
        let round = |dtype, value, saturate| Minifloat::of(dtype).map(|f| f.decode(f.encode(value, saturate))).unwrap();
        for (dtype, largest) in [(F8E4M3FN, 448.0), (F8E4M3FNUZ, 240.0), (F8E5M2, 57344.0), (F8E5M2FNUZ, 57344.0)] {
            assert_eq!(round(dtype, f64::NEG_INFINITY, true), -largest);
            assert!(round(dtype, f64::NAN, true).is_nan());
            assert!(!round(dtype, 1e6, false).is_finite());
        }
        assert_eq!(round(F16, 65520.0, false), f64::INFINITY);
        assert_eq!(round(F4E2M1, 100.0, false), 6.0);
        assert_eq!(round(F8E4M3FNUZ, -1e-9, false), 0.0);
        assert_eq!([1.0, 1.1, 0.0].map(|value| encode_exponent(value, true)), [127, 128, 0]);
        assert!(decode_exponent(encode_exponent(1e60, false)).is_nan());
    }
}
