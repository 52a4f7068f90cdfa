//! What each elementwise function means, on widened elements.

use crate::element::{Wide, float, widen};
use crate::{Binary, DType, Unary};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + libm::exp(-x))
}

impl Unary {
    /// The function on a float. It gives NaN for NaN, except where ONNX's formula says otherwise.
    pub fn apply(self, x: f64) -> f64 {
        let negative_part = |value: f64| if x < 0.0 { value } else { x };
        match self {
            Unary::Abs => x.abs(),
            Unary::Neg => -x,
            Unary::Sign if x == 0.0 => 0.0,
            Unary::Sign => x.signum(),
            Unary::Not => (x == 0.0).into(),
            Unary::Floor => x.floor(),
            Unary::Ceil => x.ceil(),
            Unary::Round => x.round_ties_even(),
            Unary::Reciprocal => 1.0 / x,
            Unary::Sqrt => x.sqrt(),
            Unary::Exp => libm::exp(x),
            Unary::Log => libm::log(x),
            Unary::Erf => libm::erf(x),
            Unary::Sin => libm::sin(x),
            Unary::Cos => libm::cos(x),
            Unary::Tan => libm::tan(x),
            Unary::Asin => libm::asin(x),
            Unary::Acos => libm::acos(x),
            Unary::Atan => libm::atan(x),
            Unary::Sinh => libm::sinh(x),
            Unary::Cosh => libm::cosh(x),
            Unary::Tanh => libm::tanh(x),
            Unary::Asinh => libm::asinh(x),
            Unary::Acosh if x < 1.0 => f64::NAN,
            Unary::Acosh => libm::acosh(x),
            Unary::Atanh => libm::atanh(x),
            Unary::Relu => negative_part(0.0),
            Unary::Sigmoid => sigmoid(x),
            Unary::Softplus => negative_part(0.0) + libm::log1p(libm::exp(-x.abs())),
            Unary::Softsign => x / (1.0 + x.abs()),
            Unary::Gelu => 0.5 * x * (1.0 + libm::erf(x * FRAC_1_SQRT_2)),
            Unary::GeluTanh => {
                0.5 * x * (1.0 + libm::tanh(FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x * x * x)))
            }
            Unary::Silu => x * sigmoid(x),
            Unary::HardSwish => x * (x / 6.0 + 0.5).clamp(0.0, 1.0),
            Unary::LeakyRelu(alpha) => negative_part(f64::from(alpha) * x),
            Unary::Elu(alpha) => negative_part(f64::from(alpha) * libm::expm1(x)),
            Unary::ThresholdedRelu(alpha) if x > alpha.into() => x,
            Unary::ThresholdedRelu(_) => 0.0,
            Unary::HardSigmoid(alpha, beta) => (f64::from(alpha) * x + f64::from(beta)).clamp(0.0, 1.0),
            Unary::Affine(a, b) => f64::from(a) * x + f64::from(b),
            Unary::ScaledTanh(a, b) => f64::from(a) * libm::tanh(f64::from(b) * x),
        }
    }
}

pub fn unary(op: Unary, dtype: DType, x: Wide) -> Wide {
    match op {
        _ if dtype.is_float() => widen(op.apply(float(x))),
        Unary::Not if dtype == DType::Bool => x ^ 1,
        Unary::Not => !x,
        Unary::Neg => x.wrapping_neg(),
        Unary::Sign if dtype == DType::U64 => (x != 0).into(),
        Unary::Sign => x.signum(),
        _ if dtype == DType::U64 => x,
        Unary::Abs => x.wrapping_abs(),
        _ => x.max(0),
    }
}

pub type Function = fn(Wide, Wide) -> Wide;

/// Dividing an integer by zero gives zero here; whoever can meet that case checks for it first.
pub fn binary(op: Binary, dtype: DType) -> Function {
    match dtype {
        DType::U64 => on_unsigned(op),
        _ if dtype.is_float() => on_floats(op),
        _ => on_integers(op),
    }
}

fn on_floats(op: Binary) -> Function {
    match op {
        Binary::Add => |a, b| widen(float(a) + float(b)),
        Binary::Sub => |a, b| widen(float(a) - float(b)),
        Binary::Mul => |a, b| widen(float(a) * float(b)),
        Binary::Div => |a, b| widen(float(a) / float(b)),
        Binary::Fmod => |a, b| widen(float(a) % float(b)),
        Binary::Mod => |a, b| {
            let (remainder, b) = (float(a) % float(b), float(b));
            let is_opposite = remainder != 0.0 && (remainder < 0.0) != (b < 0.0);
            widen(if is_opposite { remainder + b } else { remainder.copysign(b) })
        },
        Binary::Pow => |a, b| widen(libm::pow(float(a), float(b))),
        Binary::Min => |a, b| if float(a) <= float(b) || float(a).is_nan() { a } else { b },
        Binary::Max => |a, b| if float(a) >= float(b) || float(a).is_nan() { a } else { b },
        Binary::Equal => |a, b| (float(a) == float(b)).into(),
        Binary::Less => |a, b| (float(a) < float(b)).into(),
        Binary::LessOrEqual => |a, b| (float(a) <= float(b)).into(),
        _ => on_integers(op),
    }
}

fn on_integers(op: Binary) -> Function {
    match op {
        Binary::Add => Wide::wrapping_add,
        Binary::Sub => Wide::wrapping_sub,
        Binary::Mul => Wide::wrapping_mul,
        Binary::Div => |a, b| if b == 0 { 0 } else { a.wrapping_div(b) },
        Binary::Fmod => |a, b| a.checked_rem(b).unwrap_or(0),
        Binary::Mod => |a, b| {
            let remainder = a.checked_rem(b).unwrap_or(0);
            if remainder != 0 && (remainder < 0) != (b < 0) { remainder + b } else { remainder }
        },
        // Only 1 and -1 have whole reciprocals, and each is its own.
        Binary::Pow => |a, b| if b < 0 && a.unsigned_abs() != 1 { 0 } else { power(a, b.unsigned_abs()) },
        Binary::Min => Wide::min,
        Binary::Max => Wide::max,
        Binary::And => |a, b| a & b,
        Binary::Or => |a, b| a | b,
        Binary::Xor => |a, b| a ^ b,
        Binary::ShiftLeft => |a, b| if (0..64).contains(&b) { a << b } else { 0 },
        Binary::ShiftRight => |a, b| a >> (b as u64).min(63),
        Binary::Equal => |a, b| (a == b).into(),
        Binary::Less => |a, b| (a < b).into(),
        Binary::LessOrEqual => |a, b| (a <= b).into(),
    }
}

/// `uint64` is the one integer type whose values an `i64` does not hold.
fn on_unsigned(op: Binary) -> Function {
    match op {
        Binary::Div => |a, b| (a as u64).checked_div(b as u64).unwrap_or(0) as Wide,
        Binary::Mod | Binary::Fmod => |a, b| (a as u64).checked_rem(b as u64).unwrap_or(0) as Wide,
        Binary::Pow => |a, b| power(a, b as u64),
        Binary::Min => |a, b| (a as u64).min(b as u64) as Wide,
        Binary::Max => |a, b| (a as u64).max(b as u64) as Wide,
        Binary::ShiftRight => |a, b| if (0..64).contains(&b) { (a as u64 >> b) as Wide } else { 0 },
        Binary::Less => |a, b| ((a as u64) < b as u64).into(),
        Binary::LessOrEqual => |a, b| (a as u64 <= b as u64).into(),
        _ => on_integers(op),
    }
}

fn power(mut base: Wide, mut exponent: u64) -> Wide {
    let mut result: Wide = 1;
    while exponent != 0 {
        if exponent % 2 == 1 {
            result = result.wrapping_mul(base);
        }
        (base, exponent) = (base.wrapping_mul(base), exponent / 2);
    }
    result
}
