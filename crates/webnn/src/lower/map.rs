//! Elementwise expressions, a term at a time. Terms that together have a name in WebNN get that name, since NPUs have
//! fast paths for those.

use super::{Site, functions, layout, quantized};
use crate::limits::natural;
use crate::recipe::{Arg, Bounds, Call, HALF_RANGE, Operand, Recipe, Source, count};
use weft_graph::{Binary, DType, Expr, Result, Term};

pub fn map(r: &mut Recipe, expr: &Expr, site: &Site) -> Result<Operand> {
    let (inputs, order) = layout::as_stored(r, &site.inputs, site.shape.len());
    let result = terms(r, expr, inputs, &site.types, site.is_wide)?;
    let result = order.restore(r, result);
    Ok(r.expand(result, &site.shape))
}

/// If `is_wide`, float16 values are held in float32.
pub fn terms(
    r: &mut Recipe,
    expr: &Expr,
    inputs: Vec<Operand>,
    input_types: &[DType],
    is_wide: bool,
) -> Result<Operand> {
    let types = expr.types(input_types)?;
    let mut values: Vec<Operand> = Vec::new();
    for &term in &expr.0 {
        values.push(match term {
            Term::Input(index) => inputs[index],
            Term::Unary(op, a) => functions::unary(r, op, values[a], types[a])?,
            Term::Binary(op, a, b) => match named(r, op, values[a], values[b]) {
                Some(result) => result,
                None => functions::binary(r, op, values[a], values[b], types[a])?,
            },
            Term::Select(condition, a, b) => select(r, values[condition], values[a], values[b]),
            Term::Cast { of, to: DType::F16, .. } if is_wide => {
                let rounded = if types[of].bits() <= 8 { values[of] } else { cast(r, values[of], DType::F16)? };
                r.cast(rounded, DType::F32)
            }
            Term::Cast { of, to, .. } => cast(r, values[of], to)?,
        });
    }
    Ok(values[values.len() - 1])
}

fn cast(r: &mut Recipe, x: Operand, to: DType) -> Result<Operand> {
    r.limits.check("input", "", r.limits.wire("input", to), 1)?;
    if to == DType::Bool && (r.dtype(x).is_float() || !r.bounds(x).fit(to)) {
        // A cast to uint8 would wrap.
        let is_zero = r.with_number(Binary::Equal, x, 0.0);
        return Ok(r.not(is_zero));
    }
    if to.is_float() {
        return Ok(r.cast(x, to));
    }
    if let Some(codes) = quantized::as_quantize(r, x, to) {
        return Ok(codes);
    }
    if r.dtype(x).is_float() && to.bits() >= 32 && r.limits.wire("input", to) != to {
        r.assume_small(x, HALF_RANGE);
    }
    // From a float, only a cast to a type that holds the value is defined, and narrow types should wrap.
    let is_narrow = to.bits() < 32 || r.bounds(x).fit(DType::I32);
    let whole = if r.dtype(x).is_float() { r.cast(x, if is_narrow { DType::I32 } else { to }) } else { x };
    Ok(if r.bounds(whole).fit(to) { whole } else { r.cast(whole, natural(to)) })
}

fn select(r: &mut Recipe, condition: Operand, then: Operand, otherwise: Operand) -> Operand {
    if let ([x, zero], [scaled, slope]) = (&r.operands_of(condition, "lesser")[..], &r.operands_of(then, "mul")[..])
        && [*x, *scaled] == [otherwise; 2]
        && r.number(*zero) == Some(0.0)
        && r.shape(then) == r.shape(otherwise)
        && r.limits.takes("prelu", "input", r.dtype(then))
    {
        return r.prelu(otherwise, *slope);
    }
    r.select(condition, then, otherwise)
}

/// `a op b` as part of the operator that gave one of them, where the other is constant.
fn named(r: &mut Recipe, op: Binary, a: Operand, b: Operand) -> Option<Operand> {
    let (x, constant) = if r.is_constant(a) && !r.is_constant(b) { (b, a) } else { (a, b) };
    if !r.dtype(x).is_float() || !r.is_constant(constant) || r.broadcast(x, constant) != *r.shape(x) {
        return None;
    }
    match op {
        Binary::Min | Binary::Max => Some(clamp(r, x, op, r.number(constant)?)),
        Binary::Mul => quantized::as_dequantize(r, x, constant).or_else(|| absorb(r, x, constant, "scale")),
        Binary::Add => absorb(r, x, constant, "bias"),
        _ => None,
    }
}

/// Unlike `min` and `max`, a clamp keeps NaN, and a convolution can apply it.
fn clamp(r: &mut Recipe, x: Operand, op: Binary, limit: f64) -> Operand {
    let bounds = if op == Binary::Max { Bounds(limit, f64::INFINITY) } else { Bounds(f64::NEG_INFINITY, limit) };
    let both = r.bounds(x).and(bounds);
    match r.operands_of(x, "clamp")[..] {
        [source] if both.0 <= both.1 => r.clamp(source, both),
        _ => r.clamp(x, bounds),
    }
}

/// Makes `constant` the scale or the bias of the normalisation or product that gave `x`.
fn absorb(r: &mut Recipe, x: Operand, constant: Operand, role: &'static str) -> Option<Operand> {
    let shape = r.shape(x);
    // A product is computed as a matrix, and then given its leading axes.
    let inner =
        r.operands_of(x, "reshape").first().copied().filter(|&inner| r.made_by(inner, "gemm").is_some()).unwrap_or(x);
    let Source::Call(Call { op, args, options }) = &r.step(inner).source else { return None };
    let (role, axes) = match (*op, options.first()) {
        ("gemm", _) if role == "bias" && r.shape(inner).last() == shape.last() => ("c", shape.len() - 1..shape.len()),
        ("layerNormalization", Some((_, Arg::Sizes(axes)))) => (role, axes[0]..shape.len()),
        ("instanceNormalization", Some((_, Arg::Word("nhwc")))) => (role, 3..4),
        ("instanceNormalization", _) => (role, 1..2),
        _ => return None,
    };
    // A scale comes before a bias, and each comes once.
    if options.iter().any(|(name, _)| *name == role || *name == "bias") {
        return None;
    }
    let (op, args, mut options) = (*op, args.clone(), options.clone());
    let aligned = r.ranked(constant, shape.len());
    if r.shape(aligned)[axes.clone()] != shape[axes.clone()] || r.count(constant) != count(&shape[axes.clone()]) {
        return None;
    }
    options.push((role, Arg::Operand(r.reshape(constant, &shape[axes]))));
    let result = r.call(op, &args, &options, r.dtype(x), &r.shape(inner));
    Some(r.reshape(result, &shape))
}
