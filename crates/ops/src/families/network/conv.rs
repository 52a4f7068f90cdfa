//! Convolutions, and the window attributes that they share with pools.

use super::tools::{Size, check_size, of_rank, reshape, slice, zeros};
use crate::table::{multi, op};
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, Fact, Padding, Prim, Result, Unary, Value, Window, ensure};

pub const OPERATORS: &[Operator] = &[
    op("Conv", 1, conv),
    op("ConvTranspose", 1, conv_transpose),
    multi("CausalConvWithState", 27, |node, b| causal(node, b, node.input(0)?, node.optional(3))),
];

/// `auto_pad` wins over `pads`, which some exporters write beside it.
pub fn window(node: &Node) -> Result<Window> {
    let pads: Vec<usize> = node.get("pads", Vec::new())?;
    ensure!(pads.len().is_multiple_of(2), "pads has {} entries, but needs two for each axis", pads.len());
    let (before, after) = pads.split_at(pads.len() / 2);
    let explicit = Padding::Explicit(before.iter().zip(after).map(|(&before, &after)| [before, after]).collect());
    let paddings = [
        ("NOTSET", &explicit),
        ("VALID", &Padding::default()),
        ("SAME_UPPER", &Padding::SameUpper),
        ("SAME_LOWER", &Padding::SameLower),
    ];
    let is_blank = node.maybe::<&str>("auto_pad")? == Some("");
    let padding = if is_blank { &explicit } else { node.choice("auto_pad", &paddings)? }.clone();
    Ok(Window { strides: node.get("strides", Vec::new())?, dilations: node.get("dilations", Vec::new())?, padding })
}

/// The window and the number of groups. The kernel's shape is that of the weights.
pub fn conv_settings(node: &Node, b: &Builder, weights: Value) -> Result<(Window, usize)> {
    for (axis, size) in (2..).zip(node.get("kernel_shape", Vec::<usize>::new())?) {
        check_size(b, weights, axis, size, "an entry of kernel_shape")?;
    }
    Ok((window(node)?, node.get("group", 1)?))
}

fn operands(node: &Node) -> Result<Vec<Value>> {
    Ok(node.inputs::<2>()?.into_iter().chain(node.optional(2)).collect())
}

pub fn conv(node: &Node, b: &mut Builder) -> Result<Value> {
    let (window, groups) = conv_settings(node, b, node.input(1)?)?;
    b.add(Prim::Conv { window, groups, winograd: false }, &operands(node)?)
}

fn conv_transpose(node: &Node, b: &mut Builder) -> Result<Value> {
    let (window, groups) = conv_settings(node, b, node.input(1)?)?;
    let mut output_sizes: Vec<usize> = node.get("output_shape", Vec::new())?;
    // Some exporters list the batch and the channels too.
    if output_sizes.len() > 2 && b.fact(node.input(1)?).rank() == Some(output_sizes.len()) {
        output_sizes.drain(..2);
    }
    let output_padding = node.get("output_padding", Vec::new())?;
    b.add(Prim::ConvTranspose { window, groups, output_padding, output_sizes }, &operands(node)?)
}

/// A depthwise convolution that starts from the last samples of the call before.
pub fn causal(node: &Node, b: &mut Builder, x: Value, past: Option<Value>) -> Result<Vec<Value>> {
    let (x, weights) = (of_rank(b, x, 3, "the input")?, node.input(1)?);
    let dilation: usize = node.get("dilation", 1)?;
    let kernel = b.dim(weights, 2)?;
    let gaps = b.binary_scalar(Binary::Sub, kernel, 1.0)?;
    let history = Size::List(b.binary_scalar(Binary::Mul, gaps, dilation as f64)?);
    let past = match past {
        Some(past) => reshape(b, past, &[Size::Of(x, 0), Size::Of(x, 1), history])?,
        None => zeros(b, b.dtype(x), &[Size::Of(x, 0), Size::Of(x, 1), history])?,
    };
    let samples = b.concat(&[past, x], 2)?;
    let inputs: Vec<Value> = [samples, weights].into_iter().chain(node.optional(2)).collect();
    let depthwise = move |b: &mut Builder, inputs: &[Value]| {
        let groups = b.fact(inputs[1]).dim(0).size().unwrap_or(0);
        b.add_many(
            Prim::Conv { window: Window { dilations: vec![dilation], ..Window::default() }, groups, winograd: false },
            inputs,
        )
    };
    let mut y = match b.fact(weights).dim(0).size() {
        Some(_) => depthwise(b, &inputs)?[0],
        None => b.deferred(&inputs, vec![Fact::ranked(b.dtype(x), 3)], depthwise)?[0],
    };
    if node.choice("activation", &[("none", false), ("silu", true), ("swish", true)])? {
        y = b.unary(Unary::Silu, y)?;
    }
    Ok(vec![y, slice(b, samples, 2, Size::Of(x, 2), Size::Is(i64::MAX))?])
}
