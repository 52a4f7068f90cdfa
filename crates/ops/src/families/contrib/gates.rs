//! The gates around linear attention and shared experts, computed in at least float32.

use super::{multi, op};
use crate::families::common::widened;
use crate::families::network::norm::Norm;
use crate::families::network::tools::{Size, cast_like, combine, reshape, reshape_like};
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, Result, Unary, Value};

pub const OPERATORS: &[Operator] = &[
    multi("LinearAttentionGate", decay_and_beta),
    op("GatedRMSNorm", gated_norm),
    op("GatedAdd", |node, b| {
        let [x, y, gate] = node.inputs()?;
        let gated = b.binary(Binary::Mul, y, gate)?;
        b.binary(Binary::Add, x, gated)
    }),
];

fn decay_and_beta(node: &Node, b: &mut Builder) -> Result<Vec<Value>> {
    let [a, bias, scale] = node.inputs()?;
    let wide = widened(b, a)?;
    let sum = combine(b, Binary::Add, wide, bias)?;
    let step = b.unary(Unary::Softplus, sum)?;
    let decay = combine(b, Binary::Mul, step, scale)?;
    let mut outputs = vec![cast_like(b, decay, a)?];
    if node.optional(3).is_some() || node.wants(1) {
        outputs.push(b.unary(Unary::Sigmoid, node.input(3)?)?);
    }
    Ok(outputs)
}

/// Normalises each run of as many elements as the scale has.
fn gated_norm(node: &Node, b: &mut Builder) -> Result<Value> {
    let [x, scale, gate] = node.inputs()?;
    let activations = [("silu", Unary::Silu), ("swish", Unary::Silu), ("sigmoid", Unary::Sigmoid)];
    let (rows, scale) = (reshape(b, x, &[Size::Is(-1), Size::Of(scale, 0)])?, widened(b, scale)?);
    let (gate, rows) = (reshape_like(b, gate, rows)?, widened(b, rows)?);
    let gate = widened(b, gate)?;
    let gate = b.unary(node.choice("activation", &activations)?, gate)?;
    let normed = Norm { axis: -1, epsilon: node.get("epsilon", 1e-5)?, center: false }.apply(b, rows, scale, None)?;
    let y = b.binary(Binary::Mul, normed, gate)?;
    let y = cast_like(b, y, x)?;
    reshape_like(b, y, x)
}
