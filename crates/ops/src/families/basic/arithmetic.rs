//! Elementwise maths, comparisons and logic.

use crate::families::common::{along, in_floats, is_empty, widened, with_ranks};
use crate::table::op;
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, DType, Result, Unary, Value, ensure, error};

pub const OPERATORS: &[Operator] = &[
    op("Abs", 1, |node, b| unary(node, b, Unary::Abs)),
    op("Acos", 7, |node, b| unary(node, b, Unary::Acos)),
    op("Acosh", 9, |node, b| unary(node, b, Unary::Acosh)),
    op("Add", 1, |node, b| binary(node, b, Binary::Add)),
    op("And", 1, |node, b| binary(node, b, Binary::And)),
    op("Asin", 7, |node, b| unary(node, b, Unary::Asin)),
    op("Asinh", 9, |node, b| unary(node, b, Unary::Asinh)),
    op("Atan", 7, |node, b| unary(node, b, Unary::Atan)),
    op("Atanh", 9, |node, b| unary(node, b, Unary::Atanh)),
    op("BitShift", 11, bit_shift),
    op("BitwiseAnd", 18, |node, b| binary(node, b, Binary::And)),
    op("BitwiseNot", 18, |node, b| unary(node, b, Unary::Not)),
    op("BitwiseOr", 18, |node, b| binary(node, b, Binary::Or)),
    op("BitwiseXor", 18, |node, b| binary(node, b, Binary::Xor)),
    op("Ceil", 1, |node, b| unary(node, b, Unary::Ceil)),
    op("Clip", 1, clip),
    op("Cos", 7, |node, b| unary(node, b, Unary::Cos)),
    op("Cosh", 9, |node, b| unary(node, b, Unary::Cosh)),
    op("Div", 1, |node, b| binary(node, b, Binary::Div)),
    op("Equal", 1, |node, b| binary(node, b, Binary::Equal)),
    op("Erf", 9, |node, b| in_floats_if_integer(b, node.input(0)?, Unary::Erf)),
    op("Exp", 1, |node, b| unary(node, b, Unary::Exp)),
    op("Expm1", 29, |node, b| in_floats(b, node.input(0)?, &expm1)),
    op("Floor", 1, |node, b| unary(node, b, Unary::Floor)),
    op("Greater", 1, |node, b| mirrored(node, b, Binary::Less)),
    op("GreaterOrEqual", 12, |node, b| mirrored(node, b, Binary::LessOrEqual)),
    op("IsInf", 10, is_inf),
    op("IsNaN", 9, is_nan),
    op("Less", 1, |node, b| binary(node, b, Binary::Less)),
    op("LessOrEqual", 12, |node, b| binary(node, b, Binary::LessOrEqual)),
    op("Log", 1, |node, b| unary(node, b, Unary::Log)),
    op("Log1p", 29, |node, b| in_floats(b, node.input(0)?, &log1p)),
    op("Max", 1, |node, b| fold(b, Binary::Max, &node.variadic(0)?)),
    op("Mean", 1, |node, b| sum(node, b, true)),
    op("Min", 1, |node, b| fold(b, Binary::Min, &node.variadic(0)?)),
    op("Mod", 10, |node, b| binary(node, b, if node.get("fmod", false)? { Binary::Fmod } else { Binary::Mod })),
    op("Mul", 1, |node, b| binary(node, b, Binary::Mul)),
    op("Neg", 1, |node, b| unary(node, b, Unary::Neg)),
    op("Not", 1, |node, b| unary(node, b, Unary::Not)),
    op("Or", 1, |node, b| binary(node, b, Binary::Or)),
    op("Pow", 1, pow),
    op("Reciprocal", 1, |node, b| unary(node, b, Unary::Reciprocal)),
    op("Round", 11, |node, b| unary(node, b, Unary::Round)),
    op("Sign", 9, |node, b| unary(node, b, Unary::Sign)),
    op("Sin", 7, |node, b| unary(node, b, Unary::Sin)),
    op("Sinh", 9, |node, b| unary(node, b, Unary::Sinh)),
    op("Sqrt", 1, |node, b| unary(node, b, Unary::Sqrt)),
    op("Sub", 1, |node, b| binary(node, b, Binary::Sub)),
    op("Sum", 1, |node, b| sum(node, b, false)),
    op("Tan", 7, |node, b| unary(node, b, Unary::Tan)),
    op("Tanh", 1, |node, b| unary(node, b, Unary::Tanh)),
    op("Where", 9, |node, b| b.select(node.input(0)?, node.input(1)?, node.input(2)?)),
    op("Xor", 1, |node, b| binary(node, b, Binary::Xor)),
];

pub fn unary(node: &Node, b: &mut Builder, op: Unary) -> Result<Value> {
    b.unary(op, node.input(0)?)
}

fn in_floats_if_integer(b: &mut Builder, x: Value, op: Unary) -> Result<Value> {
    if b.dtype(x).is_integer() { in_floats(b, x, &|b, x| b.unary(op, x)) } else { b.unary(op, x) }
}

/// Before opset 7, an attribute says at which axis of the first operand the second one starts.
fn operands(node: &Node, b: &mut Builder) -> Result<[Value; 2]> {
    let [left, right] = node.inputs()?;
    if node.opset >= 7 {
        return Ok([left, right]);
    }
    let (true, Some(axis)) = (node.get("broadcast", false)?, node.maybe::<i64>("axis")?) else {
        return Ok([left, right]);
    };
    let aligned = with_ranks(b, &[left, right], b.dtype(right), move |b, inputs, ranks| {
        let trailing = (ranks[0] - weft_graph::geometry::axis(axis, ranks[0])?).checked_sub(ranks[1]);
        along(b, inputs[1], trailing.ok_or_else(|| error!("the second input does not fit at axis {axis}"))?)
    })?;
    Ok([left, aligned])
}

fn binary(node: &Node, b: &mut Builder, op: Binary) -> Result<Value> {
    let [left, right] = operands(node, b)?;
    b.binary(op, left, right)
}

fn mirrored(node: &Node, b: &mut Builder, op: Binary) -> Result<Value> {
    let [left, right] = operands(node, b)?;
    b.binary(op, right, left)
}

fn bit_shift(node: &Node, b: &mut Builder) -> Result<Value> {
    node.required::<&str>("direction")?;
    binary(node, b, node.choice("direction", &[("LEFT", Binary::ShiftLeft), ("RIGHT", Binary::ShiftRight)])?)
}

/// The exponent may have any type; the result has the base's.
fn pow(node: &Node, b: &mut Builder) -> Result<Value> {
    let [base, exponent] = operands(node, b)?;
    let (dtype, exponent_type) = (b.dtype(base), b.dtype(exponent));
    let common = match (dtype.is_float(), exponent_type.is_float()) {
        _ if dtype == exponent_type => dtype,
        (true, _) if dtype.bits() <= 32 => DType::F32,
        (false, false) => DType::I64,
        _ => DType::F64,
    };
    let (base, exponent) = (b.cast(base, common)?, b.cast(exponent, common)?);
    let power = b.binary(Binary::Pow, base, exponent)?;
    b.cast(power, dtype)
}

fn fold(b: &mut Builder, op: Binary, inputs: &[Value]) -> Result<Value> {
    let (&first, rest) = inputs.split_first().ok_or_else(|| error!("it has no inputs"))?;
    rest.iter().try_fold(first, |result, &input| b.binary(op, result, input))
}

fn sum(node: &Node, b: &mut Builder, average: bool) -> Result<Value> {
    let dtype = b.dtype(node.input(0)?);
    let inputs = node.variadic(0)?.into_iter().map(|input| widened(b, input)).collect::<Result<Vec<_>>>()?;
    let mut total = fold(b, Binary::Add, &inputs)?;
    if average {
        total = b.binary_scalar(Binary::Div, total, inputs.len() as f64)?;
    }
    b.cast(total, dtype)
}

/// The bounds are attributes before opset 11. Where they cross, the upper one wins.
fn clip(node: &Node, b: &mut Builder) -> Result<Value> {
    let mut x = node.input(0)?;
    for (name, input, op) in [("min", 1, Binary::Max), ("max", 2, Binary::Min)] {
        if let Some(bound) = node.maybe::<f32>(name)? {
            x = b.binary_scalar(op, x, bound.into())?;
        } else if let Some(bound) = node.optional(input).filter(|&bound| !is_empty(b, bound)) {
            let bound = b.reshape_to(bound, &[])?;
            x = b.binary(op, x, bound)?;
        }
    }
    Ok(x)
}

fn is_nan(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let is_number = b.binary(Binary::Equal, x, x)?;
    b.unary(Unary::Not, is_number)
}

fn is_inf(node: &Node, b: &mut Builder) -> Result<Value> {
    // Some 8-bit floats have no infinity to compare with.
    let x = widened(b, node.input(0)?)?;
    ensure!(b.dtype(x).is_float(), "it takes floats, not {}", b.dtype(x));
    let (x, sought) = match (node.get("detect_positive", true)?, node.get("detect_negative", true)?) {
        (true, true) => (b.unary(Unary::Abs, x)?, f64::INFINITY),
        (true, false) => (x, f64::INFINITY),
        (false, true) => (x, f64::NEG_INFINITY),
        (false, false) => (x, f64::NAN),
    };
    b.binary_scalar(Binary::Equal, x, sought)
}

/// `tanh(x / 2) * (exp(x) + 1)`, in which nothing cancels near zero.
fn expm1(b: &mut Builder, x: Value) -> Result<Value> {
    let half = b.binary_scalar(Binary::Mul, x, 0.5)?;
    let (ratio, exp) = (b.unary(Unary::Tanh, half)?, b.unary(Unary::Exp, x)?);
    let above = b.binary_scalar(Binary::Add, exp, 1.0)?;
    b.binary(Binary::Mul, ratio, above)
}

/// `2 * atanh(x / (x + 2))` near zero, where `1 + x` would lose the digits of `x`.
fn log1p(b: &mut Builder, x: Value) -> Result<Value> {
    let divisor = b.binary_scalar(Binary::Add, x, 2.0)?;
    let ratio = b.binary(Binary::Div, x, divisor)?;
    let half = b.unary(Unary::Atanh, ratio)?;
    let near = b.binary(Binary::Add, half, half)?;
    let shifted = b.binary_scalar(Binary::Add, x, 1.0)?;
    let far = b.unary(Unary::Log, shifted)?;
    let magnitude = b.unary(Unary::Abs, x)?;
    let is_near = b.binary_scalar(Binary::Less, magnitude, 0.5)?;
    b.select(is_near, near, far)
}
