//! Operators from codes to codes. Each decodes its inputs, applies the float operator and encodes the result.

use super::op;
use crate::families::network::pool::{average_pool, global, pool};
use crate::families::network::quantize::{dequantize, dequantize_linear, linear_conv, quantize_linear, to_codes};
use crate::families::network::softmax::{over_axis, softmax};
use crate::families::network::tools::{combine, permute};
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, Pooling, Reduction, Result, Unary, Value};

pub const OPERATORS: &[Operator] = &[
    op("QuantizeLinear", quantize_linear),
    op("DequantizeLinear", dequantize_linear),
    op("QLinearAdd", |node, b| binary(node, b, Binary::Add)),
    op("QLinearMul", |node, b| binary(node, b, Binary::Mul)),
    op("QLinearSigmoid", |node, b| unary(node, b, &|b, x| b.unary(Unary::Sigmoid, x))),
    op("QLinearLeakyRelu", |node, b| unary(node, b, &|b, x| b.unary(Unary::LeakyRelu(node.get("alpha", 0.01)?), x))),
    op("QLinearSoftmax", |node, b| {
        unary(node, b, &|b, x| over_axis(b, x, node.get("axis", -1)?, node.required("opset")?, softmax))
    }),
    op("QLinearAveragePool", |node, b| unary(node, b, &|b, x| on_image(node, b, x, &|b, x| average_pool(node, b, x)))),
    op("QLinearGlobalAveragePool", |node, b| {
        unary(node, b, &|b, x| on_image(node, b, x, &|b, x| global(b, Reduction::Mean, x)))
    }),
    op("QLinearConv", |node, b| on_image(node, b, node.input(0)?, &|b, x| linear_conv(node, b, x))),
    op("NhwcMaxPool", |node, b| channels_last(b, node.input(0)?, &|b, x| b.add(pool(node, Pooling::Max)?, &[x]))),
    op("QLinearConcat", concat),
    op("QLinearWhere", |node, b| {
        let (then, otherwise) = (decode(node, b, 1)?, decode(node, b, 4)?);
        let y = b.select(node.input(0)?, then, otherwise)?;
        encode(node, b, y, 7, node.input(1)?)
    }),
];

type Function<'a> = &'a dyn Fn(&mut Builder, Value) -> Result<Value>;

/// The scale at input `first` and the zero point after it, with rank 0.
fn parameters(node: &Node, b: &mut Builder, first: usize) -> Result<(Value, Option<Value>)> {
    let mut scalar = |value| b.reshape_to(value, &[]);
    Ok((scalar(node.input(first)?)?, node.optional(first + 1).map(scalar).transpose()?))
}

/// The codes at input `first`, under the scale and zero point that follow them.
fn decode(node: &Node, b: &mut Builder, first: usize) -> Result<Value> {
    let (scale, zero) = parameters(node, b, first + 1)?;
    dequantize(b, node.input(first)?, scale, zero)
}

/// Codes of the type of `like`, under the scale at input `first`.
fn encode(node: &Node, b: &mut Builder, y: Value, first: usize, like: Value) -> Result<Value> {
    let (scale, zero) = parameters(node, b, first)?;
    let steps = combine(b, Binary::Div, y, scale)?;
    to_codes(b, steps, zero, b.dtype(like))
}

fn unary(node: &Node, b: &mut Builder, function: Function) -> Result<Value> {
    let x = decode(node, b, 0)?;
    let y = function(b, x)?;
    encode(node, b, y, 3, node.input(0)?)
}

fn binary(node: &Node, b: &mut Builder, op: Binary) -> Result<Value> {
    let (left, right) = (decode(node, b, 0)?, decode(node, b, 3)?);
    let y = b.binary(op, left, right)?;
    encode(node, b, y, 6, node.input(0)?)
}

fn concat(node: &Node, b: &mut Builder) -> Result<Value> {
    let firsts = (2..2 + node.variadic(2)?.len()).step_by(3);
    let parts = firsts.map(|first| decode(node, b, first)).collect::<Result<Vec<_>>>()?;
    let y = b.concat(&parts, node.required("axis")?)?;
    encode(node, b, y, 0, node.input(2)?)
}

/// Applies a function of channels-first images to a channels-last one.
fn channels_last(b: &mut Builder, x: Value, function: Function) -> Result<Value> {
    let x = permute(b, x, |axes| {
        if let Some(after_batch @ [_, ..]) = axes.get_mut(1..) {
            after_batch.rotate_right(1);
        }
    })?;
    let y = function(b, x)?;
    permute(b, y, |axes| {
        if let Some(after_batch @ [_, ..]) = axes.get_mut(1..) {
            after_batch.rotate_left(1);
        }
    })
}

fn on_image(node: &Node, b: &mut Builder, x: Value, function: Function) -> Result<Value> {
    if node.get("channels_last", false)? { channels_last(b, x, function) } else { function(b, x) }
}
