//! What ONNX Runtime's optimiser makes of Stable Diffusion. Its images have their channels last.

use super::{multi, op};
use crate::families::common::{widened, with_ranks};
use crate::families::network::conv::conv_settings;
use crate::families::network::tools::{
    Size, cast_like, combine, of_rank, permute, positive, reshape, reshape_like, slice,
};
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, Prim, Result, Unary, Value};

pub const OPERATORS: &[Operator] = &[
    op("BiasAdd", |node, b| {
        let [x, bias, skip] = node.inputs()?;
        let biased = b.binary(Binary::Add, x, bias)?;
        b.binary(Binary::Add, biased, skip)
    }),
    op("BiasSplitGelu", split_gelu),
    multi("GroupNorm", |node, b| group_norm(node, b, None, None)),
    multi("SkipGroupNorm", |node, b| group_norm(node, b, Some(node.input(3)?), node.optional(4))),
    op("NhwcConv", conv),
];

fn channels_first(b: &mut Builder, x: Value) -> Result<Value> {
    permute(b, x, |axes| {
        if let [_, rest @ ..] = axes {
            rest.rotate_right(rest.len().min(1));
        }
    })
}

fn channels_last(b: &mut Builder, x: Value) -> Result<Value> {
    permute(b, x, |axes| {
        if let [_, rest @ ..] = axes {
            rest.rotate_left(rest.len().min(1));
        }
    })
}

fn split_gelu(node: &Node, b: &mut Builder) -> Result<Value> {
    let [x, bias] = node.inputs()?;
    let (sum, width) = (b.binary(Binary::Add, x, bias)?, b.dim(x, -1)?);
    let half = Size::List(b.binary_scalar(Binary::Div, width, 2.0)?);
    let (left, right) = (slice(b, sum, -1, Size::Is(0), half)?, slice(b, sum, -1, half, Size::List(width))?);
    let gate = b.unary(Unary::Gelu, right)?;
    let gate = reshape_like(b, gate, left)?;
    b.binary(Binary::Mul, left, gate)
}

/// Gives the result, and the sum that was normalised.
fn group_norm(node: &Node, b: &mut Builder, skip: Option<Value>, bias: Option<Value>) -> Result<Vec<Value>> {
    let ([input, scale, shift], is_last) = (node.inputs()?, node.get("channels_last", true)?);
    let per_channel = |b: &mut Builder, vector| b.reshape_to(vector, &[-1, 1, 1]);
    let image = move |b: &mut Builder, x| if is_last { channels_first(b, x) } else { Ok(x) };
    let x = of_rank(b, input, 4, "the input")?;
    let x = image(b, x)?;
    let mut sum = widened(b, x)?;
    if let Some(skip) = skip {
        let skip = with_ranks(b, &[skip], b.dtype(skip), move |b, skip, ranks| match ranks[0] {
            2 => b.unsqueeze(skip[0], &[2, 3]),
            _ => image(b, skip[0]),
        })?;
        sum = combine(b, Binary::Add, sum, skip)?;
    }
    let bias = bias.map(|bias| per_channel(b, bias)).transpose()?;
    let sum = combine(b, Binary::Add, sum, bias)?;
    let (groups, channels) = (positive(node, "groups")?, b.dim(x, 1)?);
    let members = Size::List(b.binary_scalar(Binary::Div, channels, groups as f64)?);
    let grouped = reshape(b, sum, &[Size::Of(x, 0), Size::Is(groups as i64), members, Size::Of(x, 2), Size::Of(x, 3)])?;
    let normed = b.add(Prim::Norm { axis: 2, epsilon: node.get("epsilon", 1e-5)?, center: true }, &[grouped])?;
    let mut y = reshape_like(b, normed, x)?;
    for (op, vector) in [(Binary::Mul, scale), (Binary::Add, shift)] {
        let vector = per_channel(b, vector)?;
        y = combine(b, op, y, vector)?;
    }
    if node.required("activation")? {
        y = b.unary(Unary::Silu, y)?;
    }
    let restore = |result| {
        let result = cast_like(b, result, input)?;
        if is_last { channels_last(b, result) } else { Ok(result) }
    };
    [y, sum].into_iter().take(1 + usize::from(skip.is_some())).map(restore).collect()
}

/// The weights have their channels last too.
fn conv(node: &Node, b: &mut Builder) -> Result<Value> {
    let (x, weights) = (channels_first(b, node.input(0)?)?, channels_first(b, node.input(1)?)?);
    let (window, groups) = conv_settings(node, b, weights)?;
    let y = b.add(
        Prim::Conv { window, groups, winograd: false },
        &Vec::from_iter([x, weights].into_iter().chain(node.optional(2))),
    )?;
    channels_last(b, y)
}
