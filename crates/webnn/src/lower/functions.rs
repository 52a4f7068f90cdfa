//! The elementwise functions, as ONNX defines them for every input.

use crate::recipe::{Arg, Bounds, Breach, Operand, Recipe};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2};
use weft_graph::{Binary, DType, Result, Unary, bail, ensure};

/// Past this, Chromium's sine leaves the range -1 to 1 altogether.
const LARGEST_ANGLE: f64 = 1e7;
/// The highest whole power that is multiplied out.
const HIGHEST_POWER: f64 = 16.0;

pub fn unary(r: &mut Recipe, op: Unary, x: Operand, dtype: DType) -> Result<Operand> {
    if !dtype.is_float() {
        return integer_unary(r, op, x, dtype);
    }
    let number = |name, value: f32| (name, Arg::Number(value.into()));
    let name = match op {
        Unary::Abs => "abs",
        Unary::Neg => "neg",
        Unary::Sign => "sign",
        Unary::Floor => "floor",
        Unary::Ceil => "ceil",
        Unary::Round => "roundEven",
        Unary::Reciprocal => "reciprocal",
        Unary::Erf => "erf",
        Unary::Tanh => "tanh",
        Unary::Relu => "relu",
        Unary::Sigmoid => "sigmoid",
        Unary::Softsign => "softsign",
        Unary::Gelu => "gelu",
        Unary::HardSwish => "hardSwish",
        Unary::Sin => return Ok(periodic(r, "sin", x)),
        Unary::Cos => return Ok(periodic(r, "cos", x)),
        Unary::Tan => return Ok(periodic(r, "tan", x)),
        Unary::Sqrt => return Ok(sqrt(r, x)),
        Unary::Exp => return Ok(exp(r, x)),
        Unary::Log => return Ok(log(r, x)),
        Unary::LeakyRelu(alpha) => return Ok(r.function("leakyRelu", x, &[number("alpha", alpha)])),
        Unary::Elu(alpha) => return Ok(r.function("elu", x, &[number("alpha", alpha)])),
        Unary::HardSigmoid(a, b) => return Ok(r.function("hardSigmoid", x, &[number("alpha", a), number("beta", b)])),
        Unary::Affine(a, b) => return Ok(r.linear(x, a.into(), b.into())),
        _ => return composed(r, op, x),
    };
    Ok(r.function(name, x, &[]))
}

fn composed(r: &mut Recipe, op: Unary, x: Operand) -> Result<Operand> {
    Ok(match op {
        Unary::Softplus => {
            // Browsers let the exponential overflow. From here on, the result rounds to `x`.
            let limit = if r.dtype(x) == DType::F16 { 10.0 } else { 20.0 };
            let soft = r.function("softplus", x, &[]);
            below(r, x, limit, soft, x)
        }
        Unary::Silu => {
            let gate = r.function("sigmoid", x, &[]);
            r.binary(Binary::Mul, x, gate)
        }
        Unary::GeluTanh => {
            let slope = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
            let square = r.binary(Binary::Mul, x, x);
            let factor = r.linear(square, 2.0 * slope * 0.044715, 2.0 * slope);
            let inner = r.binary(Binary::Mul, x, factor);
            // (1 + tanh(y)) / 2 = sigmoid(2y)
            let gate = r.function("sigmoid", inner, &[]);
            r.binary(Binary::Mul, x, gate)
        }
        Unary::ThresholdedRelu(alpha) => {
            let (threshold, zero) = (r.scalar_like(x, alpha.into()), r.scalar_like(x, 0.0));
            let passes = r.binary(Binary::Less, threshold, x);
            r.select(passes, x, zero)
        }
        Unary::ScaledTanh(a, b) => {
            let inner = r.linear(x, b.into(), 0.0);
            let curved = r.function("tanh", inner, &[]);
            r.linear(curved, a.into(), 0.0)
        }
        _ => bail!("WebNN has no inverse trigonometric or hyperbolic functions, apart from tanh"),
    })
}

/// `then` where `x` is less than `limit`, and `otherwise` elsewhere, NaN included.
fn below(r: &mut Recipe, x: Operand, limit: f64, then: Operand, otherwise: Operand) -> Operand {
    let is_below = r.with_number(Binary::Less, x, limit);
    r.select(is_below, then, otherwise)
}

// Chromium's `sqrt`, `exp` and `log` turn NaN and infinity into numbers, and go wrong in float32's top two binades.
// Each of the three keeps its argument or its result away from there, and passes NaN and infinity through.

fn sqrt(r: &mut Recipe, x: Operand) -> Operand {
    let root = r.function("sqrt", x, &[]);
    with_large(r, x, root, |r, quarter| {
        let half = r.function("sqrt", quarter, &[]);
        r.linear(half, 2.0, 0.0)
    })
}

pub fn log(r: &mut Recipe, x: Operand) -> Operand {
    let logarithm = r.function("log", x, &[]);
    with_large(r, x, logarithm, |r, quarter| {
        let less = r.function("log", quarter, &[]);
        r.linear(less, 1.0, 2.0 * LN_2)
    })
}

fn with_large(
    r: &mut Recipe,
    x: Operand,
    mut usual: Operand,
    from_quarter: fn(&mut Recipe, Operand) -> Operand,
) -> Operand {
    if r.dtype(x) == DType::F32 {
        let quarter = r.linear(x, 0.25, 0.0);
        let large = from_quarter(r, quarter);
        usual = below(r, x, 1e37, usual, large);
    }
    below(r, x, f64::INFINITY, usual, x)
}

pub fn exp(r: &mut Recipe, x: Operand) -> Operand {
    let mut power = r.function("exp", x, &[]);
    if r.dtype(x) == DType::F32 {
        let less = r.linear(x, 1.0, -1.0);
        let smaller = r.function("exp", less, &[]);
        let large = r.linear(smaller, std::f64::consts::E, 0.0);
        power = below(r, x, 88.0, power, large);
    }
    below(r, x, f64::INFINITY, power, x)
}

fn periodic(r: &mut Recipe, op: &'static str, x: Operand) -> Operand {
    if r.dtype(x) == DType::F32 && r.bounds(x).magnitude() > LARGEST_ANGLE {
        let (size, limit) = (r.function("abs", x, &[]), r.scalar_like(x, LARGEST_ANGLE));
        let (is_large, is_finite) =
            (r.binary(Binary::Less, limit, size), r.with_number(Binary::Less, size, f64::INFINITY));
        let is_beyond = r.binary(Binary::And, is_large, is_finite);
        r.assume_none(is_beyond, Breach::Unsupported("WebNN's sin, cos and tan are inexact for angles past 1e7"));
    }
    r.function(op, x, &[])
}

fn integer_unary(r: &mut Recipe, op: Unary, x: Operand, dtype: DType) -> Result<Operand> {
    if dtype == DType::Bool {
        return Ok(r.not(x));
    }
    let zero = r.scalar_like(x, 0.0);
    Ok(match op {
        Unary::Relu => r.binary(Binary::Max, x, zero),
        Unary::Sign => {
            let raised = r.with_number(Binary::Max, x, -1.0);
            r.with_number(Binary::Min, raised, 1.0)
        }
        Unary::Neg => r.wrapping(Binary::Sub, zero, x, dtype),
        Unary::Abs if r.bounds(x).0 >= 0.0 => x,
        Unary::Abs => {
            let negated = r.wrapping(Binary::Sub, zero, x, dtype);
            r.binary(Binary::Max, x, negated)
        }
        _ => {
            let all_ones =
                r.table(DType::I64, &[], &|_| if dtype.is_signed_integer() { -1.0 } else { Bounds::of(dtype).1 });
            ensure!(dtype != DType::U64, "WebNN has no bitwise operators");
            r.wrapping(Binary::Sub, all_ones, x, dtype)
        }
    })
}

pub fn binary(r: &mut Recipe, op: Binary, a: Operand, b: Operand, dtype: DType) -> Result<Operand> {
    Ok(match op {
        Binary::And | Binary::Or | Binary::Xor if dtype == DType::Bool => r.binary(op, a, b),
        Binary::And | Binary::Or | Binary::Xor | Binary::ShiftLeft | Binary::ShiftRight => {
            bail!("WebNN has no bitwise operators")
        }
        Binary::Pow => power(r, a, b, dtype)?,
        Binary::Mod | Binary::Fmod if dtype.is_float() => bail!("WebNN has no remainder of floats"),
        Binary::Div | Binary::Mod | Binary::Fmod if !dtype.is_float() => divide(r, op, a, b, dtype),
        Binary::Min | Binary::Max if dtype.is_float() => {
            // WebNN does not say which side wins against NaN.
            let extreme = r.binary(op, a, b);
            [a, b].into_iter().fold(extreme, |result, side| {
                let is_number = r.binary(Binary::Equal, side, side);
                r.select(is_number, result, side)
            })
        }
        _ => r.wrapping(op, a, b, dtype),
    })
}

/// Chromium's `pow` stops at the largest float where a whole power should overflow.
fn power(r: &mut Recipe, base: Operand, exponent: Operand, dtype: DType) -> Result<Operand> {
    let whole = r.number(exponent).filter(|power| power.fract() == 0.0 && (1.0..=HIGHEST_POWER).contains(power));
    if let Some(power) = whole {
        let product = (1..power as usize).fold(base, |product, _| r.wrapping(Binary::Mul, product, base, dtype));
        return Ok(r.expand(product, &r.broadcast(base, exponent)));
    }
    ensure!(dtype.is_float(), "WebNN's pow does not wrap integers as ONNX does");
    Ok(r.binary(Binary::Pow, base, exponent))
}

pub fn divide(r: &mut Recipe, op: Binary, a: Operand, mut b: Operand, dtype: DType) -> Operand {
    // That leaves out the one quotient that overflows, on which processors trap.
    let a = r.assume_small(a, i32::MAX.into());
    let Bounds(low, high) = r.bounds(b);
    if low <= 0.0 && 0.0 <= high {
        let (is_zero, one) = (r.with_number(Binary::Equal, b, 0.0), r.scalar_like(b, 1.0));
        r.assume_none(is_zero, Breach::DivisionByZero);
        b = r.select(is_zero, one, b);
    }
    let quotient = r.wrapping(Binary::Div, a, b, dtype);
    if op == Binary::Div {
        return quotient;
    }
    let whole = r.wrapping(Binary::Mul, quotient, b, dtype);
    let remainder = r.wrapping(Binary::Sub, a, whole, dtype);
    let most = r.bounds(b).magnitude();
    let remainder = r.bounded(remainder, Bounds(if r.bounds(a).0 < 0.0 { -most } else { 0.0 }, most));
    if op == Binary::Fmod || r.bounds(a).0 >= 0.0 && low >= 0.0 {
        return remainder;
    }
    let signs = [remainder, b].map(|x| r.with_number(Binary::Less, x, 0.0));
    let (differ, is_exact) = (r.binary(Binary::Xor, signs[0], signs[1]), r.with_number(Binary::Equal, remainder, 0.0));
    let moved = r.wrapping(Binary::Add, remainder, b, dtype);
    let floored = r.select(differ, moved, remainder);
    r.select(is_exact, remainder, floored)
}
