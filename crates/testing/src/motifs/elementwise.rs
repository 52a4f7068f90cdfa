//! Elementwise steps and reductions, alone and as the written-out formulas that rewrites look for.

use crate::grower::{Grower, Kind, Kind::*, Motif};
use std::f64::consts::FRAC_1_SQRT_2;
use weft_graph::{Binary, Binary::*, DType, Prim, Reduction, Unary, Unary::*, Value};

pub const MOTIFS: &[(Kind, Motif)] = &[
    (Smooth, activation),
    (Smooth, activation),
    (Smooth, arithmetic),
    (Smooth, arithmetic),
    (Smooth, arithmetic),
    (Smooth, positive),
    (Smooth, masked),
    (Smooth, written_activation),
    (Smooth, written_norm),
    (Smooth, reduction),
    (Smooth, running_sum),
    (Sharp, rounded),
    (Sharp, compared),
    (Sharp, integers),
    (Sharp, ranked),
];

pub fn activation(g: &Grower, x: Value) -> Option<Value> {
    let plain = [Abs, Neg, Exp, Erf, Sin, Cos, Atan, Tanh, Relu, Sigmoid, Softplus, Softsign, Gelu, GeluTanh, Silu];
    let set = [HardSwish, LeakyRelu(0.1), Elu(0.7), HardSigmoid(0.2, 0.5), Affine(0.8, -0.3), ScaledTanh(1.5, 0.5)];
    match g.pick(&[&plain[..], &set].concat()) {
        // A huge power's rounding error would be all that a sine after it saw.
        Exp => g.unary(Exp, g.times(g.unary(Atan, x)?, g.number(2.0))?),
        op => g.unary(op, x),
    }
}

pub fn arithmetic(g: &Grower, x: Value) -> Option<Value> {
    let mut sizes = g.within(&g.sizes(x));
    if g.one_in(10) {
        sizes = [vec![g.axis()], g.sizes(x)].concat();
    }
    let other = if g.one_in(8) { g.number(g.pick(&[0.0, 1.0, 2.0])) } else { g.partner(&sizes)? };
    g.commuted(g.pick(&[Add, Add, Sub, Mul, Mul, Min, Max]), x, other)
}

/// Steps that need an operand well above zero.
fn positive(g: &Grower, x: Value) -> Option<Value> {
    let raised = g.plus(g.unary(Abs, x)?, g.number(1.0))?;
    match g.between(0..=2) {
        0 => g.unary(g.pick(&[Sqrt, Log, Reciprocal]), raised),
        1 => g.binary(Pow, raised, g.number(g.pick(&[2.0, 3.0, 0.5, -0.5, -1.0, 1.3]))),
        _ => g.binary(Div, g.partner(&g.within(&g.sizes(x)))?, raised),
    }
}

fn masked(g: &Grower, x: Value) -> Option<Value> {
    let condition = g.operand_of(DType::Bool, &g.within(&g.sizes(x)))?;
    match g.between(0..=2) {
        0 => g.times(x, g.cast(condition, g.float)?),
        1 => g.select(g.unary(Not, condition)?, g.number(-3.0), x),
        _ => g.select(condition, x, g.partner(&g.within(&g.sizes(x)))?),
    }
}

fn written_activation(g: &Grower, x: Value) -> Option<Value> {
    let (gate, factor) = match g.between(0..=2) {
        0 => (g.plus(g.unary(Erf, g.scaled(x, FRAC_1_SQRT_2)?)?, g.number(1.0))?, 0.5),
        1 => (g.unary(Sigmoid, x)?, g.pick(&[1.0, 0.7])),
        _ => (g.binary(Min, g.binary(Max, g.plus(x, g.number(3.0))?, g.number(0.0))?, g.number(6.0))?, 1.0 / 6.0),
    };
    g.scaled(g.times(x, gate)?, factor)
}

fn some_axes(g: &Grower, x: Value) -> Option<Vec<i64>> {
    let mut axes = g.shuffled(g.sizes(x).len());
    axes.truncate(1 + g.any_axis(x)?.min(g.any_axis(x)?));
    Some(axes.into_iter().map(|axis| g.written(x, axis)).collect())
}

fn written_norm(g: &Grower, x: Value) -> Option<Value> {
    let axes = if g.one_in(2) { vec![-1] } else { some_axes(g, x)? };
    if g.one_in(3) {
        let e = g.unary(Exp, g.binary(Sub, x, g.reduce(Reduction::Max, x, &axes)?)?)?;
        return g.binary(Div, e, g.reduce(Reduction::Sum, e, &axes)?);
    }
    let x = if g.one_in(3) { x } else { g.binary(Sub, x, g.reduce(Reduction::Mean, x, &axes)?)? };
    let variance = g.reduce(Reduction::Mean, g.binary(Pow, x, g.number(2.0))?, &axes)?;
    g.binary(Div, x, g.unary(Sqrt, g.plus(variance, g.number(0.25))?)?)
}

fn reduction(g: &Grower, x: Value) -> Option<Value> {
    let op =
        g.pick(&[Reduction::Sum, Reduction::Mean, Reduction::Mean, Reduction::Min, Reduction::Max, Reduction::Product]);
    let x = if op == Reduction::Product { g.unary(Cos, x)? } else { x };
    let prim = Prim::Reduce { op, keep_dims: !g.one_in(3) };
    if g.one_in(10) { g.add(prim, &[x]) } else { g.with_list(prim, x, &some_axes(g, x)?) }
}

fn running_sum(g: &Grower, x: Value) -> Option<Value> {
    let prim = Prim::Accumulate { op: Add, exclusive: g.one_in(2), reverse: g.one_in(2) };
    g.add(prim, &[x, g.int(g.written(x, g.any_axis(x)?))])
}

fn rounded(g: &Grower, x: Value) -> Option<Value> {
    let ops: [Unary; 5] = [Floor, Ceil, Round, Sign, ThresholdedRelu(0.5)];
    if g.one_in(4) {
        g.cast(g.cast(x, g.pick(&[DType::F16, DType::BF16, DType::F64]))?, g.float)
    } else {
        g.unary(g.pick(&ops), x)
    }
}

fn compared(g: &Grower, x: Value) -> Option<Value> {
    let compare = || g.commuted(g.pick(&[Less, LessOrEqual, Equal]), x, g.operand(&g.within(&g.sizes(x)))?);
    g.select(g.binary(g.pick(&[And, Or, Xor]), compare()?, compare()?)?, x, g.number(0.5))
}

fn integers(g: &Grower, x: Value) -> Option<Value> {
    let dtype = g.pick(&[DType::I64, DType::I32, DType::I16, DType::I8, DType::U8]);
    let mut whole = g.cast(g.times(g.unary(Abs, x)?, g.number(4.0))?, dtype)?;
    for _ in 0..g.between(0..=2) {
        let ops: [Binary; 8] = [Add, Sub, Mul, Div, Mod, Min, Max, Xor];
        whole = g.commuted(g.pick(&ops), whole, g.operand_of(dtype, &g.within(&g.sizes(x)))?)?;
    }
    g.times(g.cast(whole, g.float)?, g.number(0.125))
}

fn ranked(g: &Grower, x: Value) -> Option<Value> {
    let (axis, largest) = (g.written(x, g.any_axis(x)?), g.one_in(2));
    let y = match g.one_in(2) {
        true => g.add(Prim::ArgReduce { axis, largest, last_index: g.one_in(2), keep_dims: g.one_in(2) }, &[x])?,
        false => g.pick(&g.add_many(Prim::TopK { axis, largest }, &[x, g.ints(&[g.between(1..=3) as i64])])?),
    };
    g.cast(y, g.float)
}
