//! Recognises functions that older opsets could only write out, and gives them their names.

use super::pass::Pass;
use super::pattern::{is_half, swapping};
use crate::{Binary, DType, Node, Prim, Reduction, Term, Unary, Value, geometry};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

/// The coefficients of `1, x, x², x³`.
type Cubic = [f64; 4];

const X: Cubic = [0.0, 1.0, 0.0, 0.0];
const GELU_ERF: Cubic = [0.0, FRAC_1_SQRT_2, 0.0, 0.0];
const GELU_TANH: Cubic = [0.0, FRAC_1_SQRT_2 * FRAC_2_SQRT_PI, 0.0, FRAC_1_SQRT_2 * FRAC_2_SQRT_PI * 0.044715];
/// How many steps deep a polynomial may be written.
const MAX_DEPTH: usize = 6;

pub fn recognize(p: &mut Pass, y: Value) -> Option<Value> {
    // Named functions have float32 settings, which would lose a float64 formula's precision.
    let (Term::Binary(op, ..), _) = p.as_step(y).filter(|_| p.dtype(y) == DType::F32 || is_half(p.dtype(y)))? else {
        return None;
    };
    match op {
        Binary::Min | Binary::Max => hard_sigmoid(p, y),
        Binary::Add => distributed_norm(p, y),
        Binary::Mul | Binary::Div => {
            [norm, softmax, gated, rescaled_activation].into_iter().find_map(|formula| formula(p, y))
        }
        _ => None,
    }
}

/// Whether a constant is `exact`, but for the digits that an exporter or `dtype` drops.
fn is_near(written: f64, exact: f64, dtype: DType) -> bool {
    let tolerance = match dtype {
        DType::F16 => 1e-3,
        DType::BF16 => 8e-3,
        _ => 2e-5,
    };
    (written - exact).abs() <= tolerance * exact.abs()
}

/// `a / b`, or `a * (1 / b)`.
fn as_quotient(p: &Pass, y: Value) -> Option<[Value; 2]> {
    let by_reciprocal = |[a, b]: [Value; 2]| Some([a, p.as_unary(b, Unary::Reciprocal)?]);
    p.as_binary(y, Binary::Div).or_else(|| p.as_either_order(y, Binary::Mul)?.into_iter().find_map(by_reciprocal))
}

/// The input of a reduction that keeps its axes, and which of them it reduces.
fn as_reduced(p: &Pass, y: Value, op: Reduction) -> Option<(Value, Vec<bool>)> {
    let &[x, axes] = p.as_prim(y, &Prim::Reduce { op, keep_dims: true })? else { return None };
    Some((x, geometry::axis_mask(Some(&p.fact(axes).ints()?), p.rank(x)?).ok()?))
}

/// `x` in `x - op(x)`, or else the value itself.
fn without_shift(p: &Pass, shifted: Value, op: Reduction, axes: &[bool]) -> Value {
    let is_shift = |&[x, shift]: &[Value; 2]| as_reduced(p, shift, op).is_some_and(|(of, at)| of == x && at == axes);
    p.as_binary(shifted, Binary::Sub).filter(is_shift).map_or(shifted, |[x, _]| x)
}

/// `d / sqrt(mean(d²) + epsilon)`, where `d` is `x` or `x - mean(x)`.
fn norm(p: &mut Pass, y: Value) -> Option<Value> {
    let [d, root] = as_quotient(p, y)?;
    norm_of(p, d, root)
}

/// `d / root` as a `Norm`, if it is one.
fn norm_of(p: &mut Pass, d: Value, root: Value) -> Option<Value> {
    let padded = p.as_unary(root, Unary::Sqrt)?;
    let (variance, epsilon) = p.as_with_number(padded, Binary::Add).unwrap_or((padded, 0.0));
    let (squares, axes) = as_reduced(p, variance, Reduction::Mean)?;
    p.as_binary(squares, Binary::Mul).filter(|&factors| factors == [d, d])?;
    let x = without_shift(p, d, Reduction::Mean, &axes);
    let norm = |axis: usize| Prim::Norm { axis: axis as i64, epsilon: epsilon as f32, center: x != d };
    let (first, last) = (axes.iter().position(|&reduced| reduced)?, axes.len() - 1);
    p.credit(variance);
    if !axes[first..].contains(&false) {
        return p.add(norm(first), &[x]);
    }
    if axes[first + 1..].contains(&true) {
        return None;
    }
    let rows = p.transpose(x, swapping(axes.len(), first, last))?;
    let rows = p.add(norm(last), &[rows])?;
    p.transpose(rows, swapping(axes.len(), first, last))
}

/// `x * k + (bias - mean(x) * k)`, where `k` is `gain / sqrt(variance + epsilon)`: TensorFlow's layer normalisation.
fn distributed_norm(p: &mut Pass, y: Value) -> Option<Value> {
    let as_terms = |[scaled, offset]: [Value; 2]| {
        p.as_either_order(scaled, Binary::Mul)?.into_iter().find_map(|[x, k]| {
            let (mean, bias) = as_offset(p, offset, k)?;
            let (root, gain) = as_gain_over_root(p, k)?;
            let padded = p.as_unary(root, Unary::Sqrt)?;
            let variance = p.as_with_number(padded, Binary::Add).map_or(padded, |(variance, _)| variance);
            let [d, _] = p.as_binary(as_reduced(p, variance, Reduction::Mean)?.0, Binary::Mul)?;
            (p.as_binary(d, Binary::Sub)? == [x, mean]).then_some((d, root, gain, bias))
        })
    };
    let (d, root, gain, bias) = p.as_either_order(y, Binary::Add)?.into_iter().find_map(as_terms)?;
    let mut y = norm_of(p, d, root)?;
    for (op, operand) in [(Binary::Mul, gain), (Binary::Add, bias)] {
        y = operand.map_or(Some(y), |operand| p.binary(op, y, operand))?;
    }
    Some(y)
}

/// `mean` and `bias` in `bias - mean * k`, or in `-mean * k + bias` with or without the bias.
fn as_offset(p: &Pass, offset: Value, k: Value) -> Option<(Value, Option<Value>)> {
    let other_factor = |product: Value| Some(p.as_either_order(product, Binary::Mul)?.iter().find(|by| by[1] == k)?[0]);
    let negated = |product: Value| p.as_unary(other_factor(product)?, Unary::Neg);
    if let Some([bias, product]) = p.as_binary(offset, Binary::Sub) {
        return Some((other_factor(product)?, Some(bias)));
    }
    match p.as_either_order(offset, Binary::Add) {
        Some(orders) => orders.into_iter().find_map(|[product, bias]| Some((negated(product)?, Some(bias)))),
        None => Some((negated(offset)?, None)),
    }
}

/// `root` and `gain` in `gain / root`, or in `1 / root`.
fn as_gain_over_root(p: &Pass, k: Value) -> Option<(Value, Option<Value>)> {
    let with_gain = as_quotient(p, k).map(|[gain, root]| (root, Some(gain)));
    with_gain.or_else(|| Some((p.as_unary(k, Unary::Reciprocal)?, None)))
}

/// `e / sum(e)`, where `e` is `exp(x)` or `exp(x - max(x))`.
fn softmax(p: &mut Pass, y: Value) -> Option<Value> {
    let [e, total] = as_quotient(p, y)?;
    let (_, axes) = as_reduced(p, total, Reduction::Sum).filter(|(summed, _)| *summed == e)?;
    let axis = axes.iter().position(|&reduced| reduced).filter(|&axis| !axes[axis + 1..].contains(&true))?;
    let x = without_shift(p, p.as_unary(e, Unary::Exp)?, Reduction::Max, &axes);
    p.add(Prim::Softmax { axis: axis as i64, log: false }, &[x])
}

/// `value` as `slope * x + offset`, for the earliest `x` that can be reached through values with no other reader.
fn as_line(p: &Pass, value: Value) -> (Value, f64, f64) {
    let (mut x, mut slope, mut offset) = (value, 1.0, 0.0);
    for _ in 0..MAX_DEPTH {
        match (p.sole(x), p.as_scaled(x), p.as_with_number(x, Binary::Add)) {
            (Some(_), Some((inner, factor)), _) => (x, slope) = (inner, slope * factor),
            (Some(_), _, Some((inner, added))) => (x, offset) = (inner, offset + slope * added),
            _ => break,
        }
    }
    (x, slope, offset)
}

/// `value` as a polynomial in `x`, however it is bracketed.
fn as_cubic(p: &Pass, value: Value, x: Value, depth: usize) -> Option<Cubic> {
    if value == x {
        return Some(X);
    }
    if let Some(number) = p.number(value) {
        return Some([number, 0.0, 0.0, 0.0]);
    }
    let (Term::Binary(op, ..), &[a, b]) = p.as_step(value).filter(|_| depth > 0)? else { return None };
    let (a, b) = (as_cubic(p, a, x, depth - 1)?, as_cubic(p, b, x, depth - 1)?);
    let degree = |cubic: Cubic| cubic.iter().rposition(|&coefficient| coefficient != 0.0).unwrap_or(0);
    let coefficient: &dyn Fn(usize) -> f64 = match op {
        Binary::Add => &|n| a[n] + b[n],
        Binary::Mul if degree(a) + degree(b) <= 3 => &|n| (0..=n).map(|i| a[i] * b[n - i]).sum(),
        Binary::Div if degree(b) == 0 => &|n| a[n] / b[0],
        _ => return None,
    };
    Some([0, 1, 2, 3].map(coefficient))
}

/// `clip(a * x + b, 0, top) = top * hard_sigmoid(x)`.
fn hard_sigmoid(p: &mut Pass, y: Value) -> Option<Value> {
    let bounds = |outer, inner| {
        let (rest, outer) = p.as_with_number(y, outer)?;
        let (line, inner) = p.as_with_number(rest, inner)?;
        Some((line, outer, inner))
    };
    let (line, top, bottom) = bounds(Binary::Min, Binary::Max)
        .or_else(|| bounds(Binary::Max, Binary::Min).map(|(line, bottom, top)| (line, top, bottom)))?;
    let (x, slope, offset) = as_line(p, line);
    // Only a ramp that is centred on zero: other clips are in quantisation, where each rounding counts.
    if bottom != 0.0 || top <= 0.0 || !is_near(offset / top, 0.5, p.dtype(y)) || !((slope / top) as f32).is_normal() {
        return None;
    }
    let ramp = p.unary(Unary::HardSigmoid((slope / top) as f32, (offset / top) as f32), x)?;
    p.times(ramp, top)
}

/// `x * gate(x)`, with constant factors on either side: Gelu, Silu and HardSwish.
fn gated(p: &mut Pass, y: Value) -> Option<Value> {
    for [side, gate] in p.as_either_order(y, Binary::Mul)? {
        for (x, factor) in [Some((side, 1.0)), p.as_scaled(side)].into_iter().flatten() {
            if let Some((activation, gain)) = as_gate(p, gate, x) {
                let activated = p.unary(activation, x)?;
                return p.times(activated, factor * gain);
            }
        }
    }
    None
}

/// The activation for which `x * gate = gain * activation(x)`, and that gain.
fn as_gate(p: &Pass, gate: Value, x: Value) -> Option<(Unary, f64)> {
    let (curve, slope, offset) = as_line(p, gate);
    let (Term::Unary(op, _), &[argument]) = p.as_step(curve)? else { return None };
    let near = |written: f64, exact: f64| is_near(written, exact, p.dtype(x));
    let argument = as_cubic(p, argument, x, MAX_DEPTH)?;
    let argument_is = |cubic: Cubic| argument.into_iter().zip(cubic).all(|(written, exact)| near(written, exact));
    match op {
        Unary::Erf if offset == slope && argument_is(GELU_ERF) => Some((Unary::Gelu, 2.0 * slope)),
        Unary::Tanh if offset == slope && argument_is(GELU_TANH) => Some((Unary::GeluTanh, 2.0 * slope)),
        _ if offset != 0.0 || argument != X => None,
        Unary::Sigmoid => Some((Unary::Silu, slope)),
        Unary::HardSigmoid(a, b) if near(a.into(), 1.0 / 6.0) && near(b.into(), 0.5) => Some((Unary::HardSwish, slope)),
        _ => None,
    }
}

/// `(activation(x) * a) * b`, which cancels the gain that the rules above leave for the last factor of a formula.
fn rescaled_activation(p: &mut Pass, y: Value) -> Option<Value> {
    let (scaled, outer) = p.as_scaled(y)?;
    let (activated, inner) = p.as_scaled(scaled)?;
    let Node { prim: Prim::Map(expr), .. } = p.producer(activated)? else { return None };
    use Unary::{Gelu, GeluTanh, HardSigmoid, HardSwish, Silu};
    let is_named = matches!(expr.as_single()?, Term::Unary(Gelu | GeluTanh | Silu | HardSwish | HardSigmoid(..), _));
    (is_named && is_near(inner * outer, 1.0, p.dtype(y))).then_some(activated)
}
