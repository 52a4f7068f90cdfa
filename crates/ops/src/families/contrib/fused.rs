//! Float operators that ONNX Runtime's optimiser makes out of standard ones.

use super::{multi, op};
use crate::families::basic::activation::swish;
use crate::families::common::{gather, positions, widened};
use crate::families::network::activation::named;
use crate::families::network::conv::{causal, conv};
use crate::families::network::norm::Norm;
use crate::families::network::product::{gemm, scaled_product};
use crate::families::network::quantize::dequantize;
use crate::families::network::tools::{
    Size, cast_like, clamp, combine, of_rank, only, permute, reshape, scaled, swap_last, trailing, zeros,
};
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, DType, Reduction, Result, Unary, Value};

pub const OPERATORS: &[Operator] = &[
    op("Gelu", |node, b| b.unary(Unary::Gelu, node.input(0)?)),
    op("BiasGelu", |node, b| biased(b, Unary::Gelu, node.input(0)?, Some(node.input(1)?))),
    op("FastGelu", |node, b| biased(b, Unary::GeluTanh, node.input(0)?, node.optional(1))),
    op("QuickGelu", |node, b| swish(b, node.input(0)?, node.get("alpha", 1.702)?)),
    op("FusedConv", fused_conv),
    op("FusedGemm", fused_gemm),
    op("FusedMatMul", fused_matmul),
    op("TransposeMatMul", fused_matmul),
    multi("SkipLayerNormalization", |node, b| skip_norm(node, b, true)),
    multi("SkipSimplifiedLayerNormalization", |node, b| skip_norm(node, b, false)),
    multi("EmbedLayerNormalization", |node, b| embed_norm(node, b, node.optional(8), &|_, _, rows| Ok(rows))),
    multi("QEmbedLayerNormalization", |node, b| {
        embed_norm(node, b, None, &|b, input, codes| {
            dequantize(b, codes, node.input(input + 6)?, node.optional(input + 11))
        })
    }),
    multi("CausalConvWithState", causal_conv),
];

const EPSILON: f32 = 1e-12;

fn biased(b: &mut Builder, activation: Unary, x: Value, bias: Option<Value>) -> Result<Value> {
    let sum = combine(b, Binary::Add, x, bias)?;
    b.unary(activation, sum)
}

/// Applies the node's `activation` with these parameters.
fn activate(node: &Node, b: &mut Builder, x: Value, parameters: &[f32]) -> Result<Value> {
    match (node.get("activation", "")?, parameters) {
        ("", _) => Ok(x),
        ("Clip", &[low, high]) => clamp(b, x, [low.into(), high.into()]),
        (name, _) => b.unary(named(name, &mut &parameters[..], &mut parameters.get(1..).unwrap_or_default())?, x),
    }
}

fn fused_conv(node: &Node, b: &mut Builder) -> Result<Value> {
    let y = conv(node, b)?;
    let y = combine(b, Binary::Add, y, node.optional(3))?;
    activate(node, b, y, node.get("activation_params", &[][..])?)
}

fn causal_conv(node: &Node, b: &mut Builder) -> Result<Vec<Value>> {
    // Any other value of these serves speculative decoding, and only on CUDA.
    only(node, &[("ndim", 1), ("state_window", 0), ("state_update_capacity", 0), ("state_length", 0)])?;
    only(node, &[("state_channels_last", -1), ("input_channel_offset", 0), ("input_channels", 0)])?;
    let (x, past) = (node.input(0)?, node.optional(3));
    if !node.get("channels_last", false)? {
        return causal(node, b, x, past);
    }
    let channels_first = |b: &mut Builder, x| {
        let flat = reshape(b, x, &[Size::Of(x, 0), Size::Of(x, 1), Size::Of(node.input(1)?, 0)])?;
        b.transpose(flat, &[0, 2, 1])
    };
    let (samples, past) = (channels_first(b, x)?, past.map(|past| channels_first(b, past)).transpose()?);
    let (results, channels) = (causal(node, b, samples, past)?, Size::List(trailing(b, x, 2)?));
    let restore = |result| {
        let flat = b.transpose(result, &[0, 2, 1])?;
        reshape(b, flat, &[Size::Of(flat, 0), Size::Of(flat, 1), channels])
    };
    results.into_iter().map(restore).collect()
}

fn fused_gemm(node: &Node, b: &mut Builder) -> Result<Value> {
    let y = gemm(node, b)?;
    let (alpha, beta) = (node.maybe("activation_alpha")?, node.maybe("activation_beta")?);
    match node.get("activation", "")? {
        "Selu" => {
            let y = b.unary(Unary::Elu(alpha.unwrap_or(1.673_263_2)), y)?;
            scaled(b, y, node.get("activation_gamma", 1.050_701)?)
        }
        name => b.unary(named(name, &mut alpha.as_slice(), &mut beta.as_slice())?, y),
    }
}

fn fused_matmul(node: &Node, b: &mut Builder) -> Result<Value> {
    let mut operands: [Value; 2] = node.inputs()?;
    for (operand, [batch, matrix]) in operands.iter_mut().zip([["transBatchA", "transA"], ["transBatchB", "transB"]]) {
        if node.get(batch, false)? {
            // The rows are on the first axis, before the batch.
            *operand = permute(b, *operand, |axes| {
                if let [leading @ .., _] = axes {
                    leading.rotate_left(leading.len().min(1));
                }
            })?;
        }
        if node.get(matrix, false)? {
            *operand = swap_last(b, *operand)?;
        }
    }
    let y = scaled_product(b, operands[0], operands[1], node.get("alpha", 1.0)?)?;
    cast_like(b, y, operands[0])
}

fn skip_norm(node: &Node, b: &mut Builder, center: bool) -> Result<Vec<Value>> {
    let [x, skip, scale] = node.inputs()?;
    let (shift, bias) = if center { (node.optional(3), node.optional(4)) } else { (None, node.optional(3)) };
    let wide = widened(b, x)?;
    let sum = combine(b, Binary::Add, wide, skip)?;
    let sum = combine(b, Binary::Add, sum, bias)?;
    let norm = Norm { axis: -1, epsilon: node.get("epsilon", EPSILON)?, center };
    let y = norm.apply(b, sum, scale, shift)?;
    let [mean, inverse] = if node.wants(1) || node.wants(2) { norm.statistics(b, sum, DType::F32)? } else { [y; 2] };
    Ok(vec![cast_like(b, y, x)?, mean, inverse, cast_like(b, sum, x)?])
}

/// Turns elements of the input with this index into floats.
type Decode<'a> = &'a dyn Fn(&mut Builder, usize, Value) -> Result<Value>;

fn embed_norm(node: &Node, b: &mut Builder, places: Option<Value>, decode: Decode) -> Result<Vec<Value>> {
    // It only says whether the second output is used.
    node.ignore(&["mask_index_type"]);
    let ids = of_rank(b, node.input(0)?, 2, "input_ids")?;
    let places = places.map_or_else(|| positions(b, ids, 1), Ok)?;
    let mut read = |input, rows: Option<Value>| {
        let table = node.input(input)?;
        let elements = rows.map_or(Ok(table), |rows| gather(b, table, rows, 0))?;
        decode(b, input, elements)
    };
    let (words, placed, scale, shift) = (read(2, Some(ids))?, read(3, Some(places))?, read(5, None)?, read(6, None)?);
    let segments = node.optional(1).map(|segment_ids| read(4, Some(segment_ids))).transpose()?;
    let sum = b.binary(Binary::Add, words, placed)?;
    let sum = combine(b, Binary::Add, sum, segments)?;
    let y =
        Norm { axis: -1, epsilon: node.get("epsilon", EPSILON)?, center: true }.apply(b, sum, scale, Some(shift))?;
    let lengths = match node.optional(7) {
        Some(mask) => {
            let is_token = b.binary_scalar(Binary::Equal, mask, 1.0)?;
            let ones = b.cast(is_token, DType::I32)?;
            b.reduce(Reduction::Sum, ones, &[1], false)?
        }
        None => zeros(b, DType::I32, &[Size::Of(ids, 0)])?,
    };
    Ok(vec![y, lengths, sum])
}
