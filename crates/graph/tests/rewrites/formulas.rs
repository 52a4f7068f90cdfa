use crate::drafts::{Draft, fixed};
use crate::{becomes, becomes_in, has, lacks};
use std::f64::consts::{FRAC_1_SQRT_2, PI};
use weft_graph::{Binary::*, DType, Reduction, Unary, Value};

fn data(d: &Draft) -> Value {
    d.input(&[d.size(1..=3), d.size(3..=5), fixed(7)])
}

fn quotient(d: &Draft, a: Value, b: Value) -> Option<Value> {
    match d.between(0..=2) {
        0 => d.binary(Div, a, b),
        1 => d.times(a, d.unary(Unary::Reciprocal, b)?),
        _ => d.times(a, d.binary(Div, d.number(1.0), b)?),
    }
}

fn rms_norm(d: &Draft, x: Value, axes: &[i64]) -> Option<Value> {
    let squares = if d.one_in(2) { d.times(x, x) } else { d.binary(Pow, x, d.number(2.0)) }?;
    let variance = d.plus(d.reduce(Reduction::Mean, squares, axes)?, d.number(1e-2))?;
    if d.one_in(3) {
        return d.times(x, d.binary(Pow, variance, d.number(-0.5))?);
    }
    quotient(d, x, d.unary(Unary::Sqrt, variance)?)
}

fn centered(d: &Draft, x: Value, axes: &[i64]) -> Option<Value> {
    d.binary(Sub, x, d.reduce(Reduction::Mean, x, axes)?)
}

#[test]
fn norms() {
    for float in [DType::F32, DType::F16] {
        for axes in [&[-1][..], &[2, 1], &[1]] {
            becomes_in(float, "Norm", |d| rms_norm(d, data(d), axes));
            becomes_in(float, "Norm Mul+Add", |d| {
                d.plus(d.times(rms_norm(d, centered(d, data(d), axes)?, axes)?, d.weights(&[7]))?, d.weights(&[7]))
            });
        }
    }
}

/// As TensorFlow writes it, with the mean of `shifted` taken off.
fn distributed_norm(d: &Draft, x: Value, shifted: Value) -> Option<Value> {
    let (deviation, mean) = (centered(d, x, &[-1])?, d.reduce(Reduction::Mean, shifted, &[-1])?);
    let variance = d.reduce(Reduction::Mean, d.times(deviation, deviation)?, &[-1])?;
    let k = quotient(d, d.weights(&[7]), d.unary(Unary::Sqrt, d.plus(variance, d.number(1e-2))?)?)?;
    let offset = match d.one_in(2) {
        true => d.binary(Sub, d.weights(&[7]), d.times(mean, k)?),
        false => d.plus(d.times(d.unary(Unary::Neg, mean)?, k)?, d.weights(&[7])),
    };
    d.plus(d.times(x, k)?, offset?)
}

#[test]
fn a_norm_with_its_gain_distributed() {
    becomes("Norm Mul+Add", |d| Some(data(d)).and_then(|x| distributed_norm(d, x, x)));
    lacks("Norm", |d| Some(data(d)).and_then(|x| distributed_norm(d, x, d.unary(Unary::Abs, x)?)));
}

#[test]
fn near_misses_of_a_norm() {
    becomes("Reduce Sub Norm", |d| rms_norm(d, centered(d, data(d), &[1])?, &[2]));
    lacks("Norm", |d| rms_norm(d, data(d), &[0, 2]));
    lacks("Norm", |d| {
        let x = data(d);
        let variance = d.reduce(Reduction::Mean, d.times(x, x)?, &[-1])?;
        d.binary(Div, x, d.plus(d.unary(Unary::Sqrt, variance)?, d.number(0.1))?)
    });
    becomes_in(DType::F64, "Mul Reduce Sqrt Div", |d| {
        let x = data(d);
        d.binary(Div, x, d.unary(Unary::Sqrt, d.reduce(Reduction::Mean, d.times(x, x)?, &[-1])?)?)
    });
}

#[test]
fn a_norm_whose_steps_are_read_elsewhere_keeps_them() {
    has("Norm", true, |d| {
        let shifted = centered(d, data(d), &[-1])?;
        Some(vec![rms_norm(d, shifted, &[-1])?, shifted])
    });
}

/// `x * gate * factor`, bracketed in any way.
fn gated(d: &Draft, x: Value, gate: Value, factor: f64) -> Option<Value> {
    match d.between(0..=2) {
        0 => d.scaled(d.times(x, gate)?, factor),
        1 => d.times(d.scaled(x, factor)?, gate),
        _ => d.times(x, d.scaled(gate, factor)?),
    }
}

fn gelu(d: &Draft, x: Value, slope: f64) -> Option<Value> {
    gated(d, x, d.plus(d.unary(Unary::Erf, d.scaled(x, slope)?)?, d.number(1.0))?, 0.5)
}

fn tanh_gelu(d: &Draft, x: Value, cubic: f64) -> Option<Value> {
    let slope = (2.0 / PI).sqrt();
    let argument = match d.one_in(2) {
        true => d.scaled(d.plus(x, d.scaled(d.binary(Pow, x, d.number(3.0))?, cubic)?)?, slope),
        false => d.times(d.scaled(x, slope)?, d.plus(d.number(1.0), d.times(d.scaled(x, cubic)?, x)?)?),
    }?;
    gated(d, x, d.plus(d.unary(Unary::Tanh, argument)?, d.number(1.0))?, 0.5)
}

#[test]
fn gelus() {
    for float in [DType::F32, DType::F16] {
        becomes_in(float, "Gelu", |d| gelu(d, data(d), FRAC_1_SQRT_2));
        becomes_in(float, "GeluTanh", |d| tanh_gelu(d, data(d), 0.044715));
    }
    becomes("Mul+Gelu", |d| gelu(d, d.times(data(d), d.number(1.5))?, FRAC_1_SQRT_2));
    lacks("Gelu", |d| gelu(d, data(d), 0.7));
    lacks("GeluTanh", |d| tanh_gelu(d, data(d), 0.045));
}

#[test]
fn silu() {
    let silu = |d: &Draft, x, gate| d.times(x, d.unary(Unary::Sigmoid, gate)?);
    becomes("Silu", |d| Some(data(d)).and_then(|x| silu(d, x, x)));
    lacks("Silu", |d| Some(data(d)).and_then(|x| silu(d, x, d.scaled(x, 1.702)?)));
    lacks("Silu", |d| Some(data(d)).and_then(|x| silu(d, x, d.input(&d.sizes(x)))));
}

fn clip(d: &Draft, x: Value, low: f64, high: f64) -> Option<Value> {
    match d.one_in(2) {
        true => d.commuted(Min, d.commuted(Max, x, d.number(low))?, d.number(high)),
        false => d.commuted(Max, d.commuted(Min, x, d.number(high))?, d.number(low)),
    }
}

#[test]
fn hard_activations() {
    let wide = |d: &Draft| d.input(&[d.size(20..=30)]);
    let ramp = |d: &Draft, x, offset| clip(d, d.plus(x, d.number(offset))?, 0.0, 2.0 * offset);
    becomes("HardSigmoid", |d| d.scaled(ramp(d, wide(d), 1.5)?, 1.0 / 3.0));
    becomes("HardSwish", |d| Some(wide(d)).and_then(|x| gated(d, x, ramp(d, x, 3.0)?, 1.0 / 6.0)));
    becomes("HardSwish", |d| Some(wide(d)).and_then(|x| d.times(x, d.unary(Unary::HardSigmoid(1.0 / 6.0, 0.5), x)?)));
    lacks("HardSwish", |d| Some(wide(d)).and_then(|x| d.times(x, d.unary(Unary::HardSigmoid(0.2, 0.5), x)?)));
    lacks("HardSigmoid", |d| clip(d, wide(d), 0.0, 6.0));
    // Quantising to uint8 comes close to a centred ramp.
    lacks("HardSigmoid", |d| clip(d, d.plus(d.unary(Unary::Round, wide(d))?, d.number(127.0))?, 0.0, 255.0));
}

#[test]
fn softmax() {
    let softmax = |d: &Draft, shifted: i64, summed: &[i64]| {
        let x = data(d);
        let e = d.unary(Unary::Exp, d.binary(Sub, x, d.reduce(Reduction::Max, x, &[shifted])?)?)?;
        quotient(d, e, d.reduce(Reduction::Sum, e, summed)?)
    };
    becomes("Softmax", |d| softmax(d, -1, &[2]));
    becomes("Softmax", |d| softmax(d, 1, &[1]));
    becomes("Reduce Sub Softmax", |d| softmax(d, 0, &[2]));
    lacks("Softmax", |d| softmax(d, 1, &[1, 2]));
}
