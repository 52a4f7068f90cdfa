//! Mixtures of experts: each token goes through the few feed-forward networks that its router ranks highest.

use super::blocked::unpack;
use super::op;
use crate::families::basic::activation::swish;
use crate::families::common::{gather, widened};
use crate::families::network::tools::{
    Size, cast_like, clamp, combine, flip, keep_where, of_rank, only, reshape, reshape_like, slice,
};
use crate::{Node, Operator};
use weft_graph::{Binary, BlockFormat, Builder, DType, Fact, Prim, Reduction, Result, Unary, Value, bail, ensure};

pub const OPERATORS: &[Operator] = &[op("MoE", plain), op("QMoE", quantized)];

/// Takes which of the three projections to apply, its rows, and their experts.
type Projection<'a> = &'a dyn Fn(&mut Builder, usize, Value, Value) -> Result<Value>;

fn plain(node: &Node, b: &mut Builder) -> Result<Value> {
    let biases = [3, 5, 7].map(|input| node.optional(input));
    let (ids, shares) = route(node, b, node.get("normalize_routing_weights", false)?)?;
    mix(node, b, [ids, shares], node.optional(6).is_some(), biases, &|b, layer, rows, ids| {
        // Early exports declare the last two axes the other way round, with the same bytes.
        let weights = node.input(2 + 2 * layer)?;
        let depth = Size::Of(if b.fact(rows).dim(2).size().is_some() { rows } else { weights }, 2);
        let weights = reshape(b, weights, &[Size::Of(weights, 0), Size::Is(-1), depth])?;
        let rows = cast_like(b, rows, weights)?;
        b.add(Prim::GroupedMatMul(None), &[rows, weights, ids])
    })
}

fn quantized(node: &Node, b: &mut Builder) -> Result<Value> {
    node.choice("quant_type", &[("int", ())])?;
    ensure!(node.get("weights_prepacked", -1i64)? <= 0, "the weights are prepacked for CUDA");
    let (block, may_round) = (node.get("block_size", 0usize)?, node.get("accuracy_level", 0i64)? == 4);
    let mut bits = [node.get("expert_weight_bits", 4usize)?; 3];
    for (layer, bits) in (1..).zip(&mut bits) {
        *bits = node.get(&format!("fc{layer}_expert_weight_bits"), *bits)?;
        ensure!(matches!(bits, 2 | 4 | 8), "weights have {bits} bits; 2, 4 and 8 are supported");
    }
    // As on ONNX Runtime's CPU, the router's own shares add up to one whatever the attribute says.
    let (ids, mut shares) = route(node, b, true)?;
    let normalizes = node.get("normalize_routing_weights", false)?;
    if let Some(given) = node.optional(14) {
        shares = b.add(Prim::GatherElements { axis: 1 }, &[given, ids])?;
        shares = widened(b, shares)?;
        if normalizes {
            let totals = b.reduce(Reduction::Sum, shares, &[1], true)?;
            let is_nonzero = b.cast(totals, DType::Bool)?;
            let divisors = keep_where(b, is_nonzero, totals, 1.0)?;
            shares = b.binary(Binary::Div, shares, divisors)?;
        }
    }
    let biases = [4, 7, 10].map(|input| node.optional(input));
    mix(node, b, [ids, shares], node.optional(8).is_some(), biases, &|b, layer, rows, ids| {
        let (codes, scales) = (node.input(2 + 3 * layer)?, node.input(3 + 3 * layer)?);
        let rows = cast_like(b, rows, scales)?;
        let inputs = Vec::from_iter([rows, codes, ids, scales].into_iter().chain(node.optional(11 + layer)));
        let format = BlockFormat { bits: bits[layer], block, may_round };
        if depth(b, &inputs, format).is_some() && b.fact(scales).sizes().is_some() {
            return packed_product(b, &inputs, format);
        }
        let later = move |b: &mut Builder, inputs: &[Value]| Ok(vec![packed_product(b, inputs, format)?]);
        Ok(b.deferred(&inputs, vec![Fact::ranked(b.dtype(rows), 3)], later)?[0])
    })
}

/// The length of the summed axis. The rows come first, as early exports misstate the shape of the codes.
fn depth(b: &Builder, inputs: &[Value], format: BlockFormat) -> Option<usize> {
    b.fact(inputs[0]).dim(2).size().or(b.fact(inputs[1]).dim(2).times((8 / format.bits).into()).size())
}

/// `inputs` are in the primitive's order and the operator's shapes. The depth and the scales' shape are known.
fn packed_product(b: &mut Builder, inputs: &[Value], mut format: BlockFormat) -> Result<Value> {
    let shape = b.fact(inputs[3]).sizes().unwrap_or_default();
    let table = match shape[..] {
        [experts, columns] => [experts, columns, 1],
        [experts, columns, blocks] => [experts, columns, blocks],
        _ => bail!("the scales must have rank 2 or 3, not {}", shape.len()),
    }
    .map(|size| size as i64);
    if shape.len() == 2 || format.block == 0 {
        format.block = depth(b, inputs, format).unwrap_or(0);
    }
    let mut operands = inputs.to_vec();
    operands[1] =
        b.reshape_to(inputs[1], &[table[0], table[1], table[2], (format.block / (8 / format.bits)) as i64])?;
    operands[3] = b.reshape_to(inputs[3], &table)?;
    if let Some(&packed) = inputs.get(4) {
        let (count, dtype) = (Size::Is(shape[shape.len() - 1] as i64), b.dtype(inputs[3]));
        let decode = |b: &mut Builder, packed: &[Value]| {
            let zeros = unpack(b, packed[0], format.bits, count)?;
            let zeros = b.reshape_to(zeros, &table)?;
            Ok(vec![b.cast(zeros, dtype)?])
        };
        // Too large for the constant folder, which would leave every run to decode those of every expert.
        operands[4] = match b.fact(packed).constant.clone() {
            Some(tensor) => b.constant(Builder::evaluate(vec![tensor], &decode)?.remove(0)),
            None => decode(b, &[packed])?[0],
        };
    }
    b.add(Prim::GroupedMatMul(Some(format)), &operands)
}

/// Each token's experts, and their shares of a softmax: over the chosen ones if `normalizes`, and otherwise over all.
fn route(node: &Node, b: &mut Builder, normalizes: bool) -> Result<(Value, Value)> {
    only(node, &[("use_sparse_mixer", 0)])?;
    let softmax = Prim::Softmax { axis: 1, log: false };
    let logits = of_rank(b, node.input(1)?, 2, "router_probs")?;
    let logits = reshape(b, logits, &[Size::Of(logits, 0), Size::Of(node.input(2)?, 0)])?;
    let logits = widened(b, logits)?;
    let scores = if normalizes { logits } else { b.add(softmax.clone(), &[logits])? };
    // Float16 scores often tie, and ONNX Runtime then takes the later expert.
    let inputs = [flip(b, scores, 1)?, b.ints(&[node.get("k", 1)?])?];
    let top = b.add_many(Prim::TopK { axis: 1, largest: true }, &inputs)?;
    let experts = b.dim(logits, 1)?;
    let last = b.binary_scalar(Binary::Sub, experts, 1.0)?;
    // Devices are slow at 64-bit integers, or lack them.
    let (last, places) = (b.cast(last, DType::I32)?, b.cast(top[1], DType::I32)?);
    Ok((b.binary(Binary::Sub, last, places)?, if normalizes { b.add(softmax, &top[..1])? } else { top[0] }))
}

fn mix(
    node: &Node,
    b: &mut Builder,
    [ids, shares]: [Value; 2],
    has_third: bool,
    biases: [Option<Value>; 3],
    product: Projection,
) -> Result<Value> {
    let project = |b: &mut Builder, layer: usize, rows| {
        let y = product(b, layer, rows, ids)?;
        let (y, bias) = (widened(b, y)?, biases[layer].map(|bias| gather(b, bias, ids, 0)).transpose()?);
        combine(b, Binary::Add, y, bias)
    };
    let x = node.input(0)?;
    let tokens = reshape(b, x, &[Size::Of(ids, 0), Size::Is(1), Size::Of(x, -1)])?;
    let (first, third) = (project(b, 0, tokens)?, has_third.then(|| project(b, 2, tokens)).transpose()?);
    let hidden = activate(node, b, first, third)?;
    let (results, shares) = (project(b, 1, hidden)?, b.unsqueeze(shares, &[2])?);
    let weighted = combine(b, Binary::Mul, results, shares)?;
    let y = b.reduce(Reduction::Sum, weighted, &[1], false)?;
    let y = cast_like(b, y, x)?;
    reshape_like(b, y, x)
}

#[derive(Clone, Copy, PartialEq)]
enum Activation {
    Plain(Option<Unary>),
    SquaredRelu,
    SwiGlu,
    GeGlu,
}

const ACTIVATIONS: [(&str, Activation); 7] = [
    ("relu", Activation::Plain(Some(Unary::Relu))),
    ("gelu", Activation::Plain(Some(Unary::GeluTanh))),
    ("silu", Activation::Plain(Some(Unary::Silu))),
    ("identity", Activation::Plain(None)),
    ("relu2", Activation::SquaredRelu),
    ("swiglu", Activation::SwiGlu),
    ("geglu", Activation::GeGlu),
];

/// The activation of `gate`, times `up`. A gated activation with no `up` finds both in `gate`.
fn activate(node: &Node, b: &mut Builder, mut gate: Value, mut up: Option<Value>) -> Result<Value> {
    let (activation, fusion) = (node.choice("activation_type", &ACTIVATIONS)?, node.get("swiglu_fusion", 0usize)?);
    let (alpha, beta) = (node.get("activation_alpha", 1.0)?, node.get("activation_beta", 0.0f32)?);
    let limit = node.maybe::<f32>("swiglu_limit")?.map(f64::from).filter(|limit| limit.is_finite());
    let limits_late = node.get("swiglu_limit_after_activation", false)?;
    ensure!(fusion <= 2, "swiglu_fusion is {fusion}, but must be 0, 1 or 2");
    if matches!(activation, Activation::SwiGlu | Activation::GeGlu) {
        ensure!(fusion == 0 || up.is_none(), "swiglu_fusion leaves no room for a third projection");
        if up.is_none() {
            let (both, width) = (gate, b.dim(gate, 2)?);
            let half = b.binary_scalar(Binary::Div, width, 2.0)?;
            let mut part = |side: usize| match fusion {
                2 if side == 0 => slice(b, both, 2, Size::Is(0), Size::List(half)),
                2 => slice(b, both, 2, Size::List(half), Size::List(width)),
                // Exports from before the attribute existed are interleaved too.
                _ => {
                    let inputs = [both, b.ints(&[side as i64])?, width, b.ints(&[2])?, b.ints(&[2])?];
                    b.add(Prim::Slice, &inputs)
                }
            };
            (gate, up) = (part(0)?, Some(part(1)?));
        }
    }
    let opened = match (activation, up) {
        (Activation::SwiGlu, Some(linear)) => {
            let cap = |b: &mut Builder, x, is_due: bool| match limit {
                Some(limit) if is_due => b.binary_scalar(Binary::Min, x, limit),
                _ => Ok(x),
            };
            let linear = limit.map_or(Ok(linear), |limit| clamp(b, linear, [-limit, limit]))?;
            up = Some(if beta == 0.0 { linear } else { b.binary_scalar(Binary::Add, linear, beta.into())? });
            let gate = cap(b, gate, !limits_late)?;
            let opened = swish(b, gate, alpha)?;
            cap(b, opened, limits_late)?
        }
        (Activation::Plain(function), _) => function.map_or(Ok(gate), |function| b.unary(function, gate))?,
        (Activation::SquaredRelu, _) => {
            let rectified = b.unary(Unary::Relu, gate)?;
            b.binary(Binary::Mul, rectified, rectified)?
        }
        _ => b.unary(Unary::GeluTanh, gate)?,
    };
    combine(b, Binary::Mul, opened, up)
}
