//! Softmax and its kin, and the losses built on them.

use super::tools::{Size, cast_like, combine, keep_where, on_axis, pad_to, reshape_like};
use crate::families::common::{gather, positions, widened};
use crate::table::{multi, op};
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, DType, Prim, Reduction, Result, Unary, Value, geometry};

pub const OPERATORS: &[Operator] = &[
    op("Softmax", 1, |node, b| standard(node, b, softmax)),
    op("LogSoftmax", 1, |node, b| standard(node, b, |b, x, axis| b.add(Prim::Softmax { axis, log: true }, &[x]))),
    op("Hardmax", 1, |node, b| standard(node, b, hardmax)),
    op("NegativeLogLikelihoodLoss", 12, |node, b| likelihood_loss(node, b, node.input(0)?)),
    multi("SoftmaxCrossEntropyLoss", 12, |node, b| {
        let logs = b.add(Prim::Softmax { axis: 1, log: true }, &[node.input(0)?])?;
        Ok(vec![likelihood_loss(node, b, logs)?, logs])
    }),
];

type AlongAxis = fn(&mut Builder, Value, i64) -> Result<Value>;

pub fn softmax(b: &mut Builder, x: Value, axis: i64) -> Result<Value> {
    b.add(Prim::Softmax { axis, log: false }, &[x])
}

fn hardmax(b: &mut Builder, x: Value, axis: i64) -> Result<Value> {
    // An empty axis has no largest element, but is no error here.
    let filled = pad_to(b, x, axis, Size::Is(1), 0.0)?;
    let best = b.add(Prim::ArgReduce { axis, largest: true, last_index: false, keep_dims: true }, &[filled])?;
    let places = positions(b, x, axis)?;
    let places = on_axis(b, places, x, axis)?;
    let is_best = b.binary(Binary::Equal, places, best)?;
    cast_like(b, is_best, x)
}

fn standard(node: &Node, b: &mut Builder, function: AlongAxis) -> Result<Value> {
    let axis = node.get("axis", if node.opset < 13 { 1 } else { -1 })?;
    over_axis(b, node.input(0)?, axis, node.opset, function)
}

/// Before opset 13, the axis stands for all axes from it on.
pub fn over_axis(b: &mut Builder, x: Value, axis: i64, opset: i64, function: AlongAxis) -> Result<Value> {
    let is_last = |rank| geometry::axis(axis, rank).is_ok_and(|axis| axis + 1 == rank);
    if opset >= 13 || axis == -1 || b.fact(x).rank().is_some_and(is_last) {
        return function(b, x, axis);
    }
    let rows = b.add(Prim::Flatten { axis }, &[x])?;
    let y = function(b, rows, -1)?;
    reshape_like(b, y, x)
}

fn likelihood_loss(node: &Node, b: &mut Builder, logs: Value) -> Result<Value> {
    let mut labels = b.cast(node.input(1)?, DType::I64)?;
    let counts = match node.maybe("ignore_index")? {
        Some(ignored) => {
            let ignored = b.int(ignored)?;
            let is_ignored = b.binary(Binary::Equal, labels, ignored)?;
            b.unary(Unary::Not, is_ignored)?
        }
        None => b.binary(Binary::Equal, labels, labels)?,
    };
    labels = keep_where(b, counts, labels, 0.0)?;
    let indices = b.unsqueeze(labels, &[1])?;
    let picked = b.add(Prim::GatherElements { axis: 1 }, &[logs, indices])?;
    let picked = b.squeeze(picked, &[1])?;
    let picked = widened(b, picked)?;
    let losses = b.unary(Unary::Neg, picked)?;
    let losses = keep_where(b, counts, losses, 0.0)?;
    let class_weights = node.optional(2).map(|weights| gather(b, weights, labels, 0)).transpose()?;
    let weights = cast_like(b, counts, losses)?;
    let weights = combine(b, Binary::Mul, weights, class_weights)?;
    let mut loss = b.binary(Binary::Mul, losses, weights)?;
    if let Some(is_mean) = node.choice("reduction", &[("mean", Some(true)), ("sum", Some(false)), ("none", None)])? {
        let sum = Prim::Reduce { op: Reduction::Sum, keep_dims: false };
        let (total, weight) = (b.add(sum.clone(), &[loss])?, b.add(sum, &[weights])?);
        loss = combine(b, Binary::Div, total, is_mean.then_some(weight))?;
    }
    cast_like(b, loss, logs)
}
