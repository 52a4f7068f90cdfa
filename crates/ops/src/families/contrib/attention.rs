//! The attention operators of BERT-like encoders and of decoders with a growing cache.

use super::integer::rescaled_product;
use super::multi;
use crate::families::common::{positions, with_ranks, zero_like};
use crate::families::network::heads::{
    Attention, Stage, after, key_bounds, merge_heads, per_entry, query_places, split_heads,
};
use crate::families::network::tools::{
    Size, cast_like, combine, keep_where, of_rank, only, pad_to, pick, positive, slice,
};
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, DType, Prim, Result, Value, ensure};

pub const OPERATORS: &[Operator] = &[
    multi("MultiHeadAttention", multi_head),
    multi("Attention", |node, b| {
        let projected = b.add(Prim::MatMul, &node.inputs::<2>()?)?;
        self_attention(node, b, projected, Extras::read(node, [3, 5]), node.optional(4))
    }),
    multi("QAttention", |node, b| {
        let [x, weights, _, x_scale, weight_scale] = node.inputs()?;
        let projected =
            rescaled_product(b, [x, weights], [x_scale, weight_scale], [node.optional(6), node.optional(7)])?;
        let projected = cast_like(b, projected, x_scale)?;
        self_attention(node, b, projected, Extras { padding: node.optional(5), bias: None }, node.optional(8))
    }),
];

/// What may be given to alter the scores.
struct Extras {
    padding: Option<Value>,
    bias: Option<Value>,
}

impl Extras {
    fn read(node: &Node, [padding, bias]: [usize; 2]) -> Extras {
        Extras { padding: node.optional(padding), bias: node.optional(bias) }
    }
}

/// A scale of zero stands for the default.
pub fn scale(node: &Node) -> Result<Option<f32>> {
    Ok(node.maybe("scale")?.filter(|&scale| scale != 0.0))
}

/// Which keys are not padding, from `mask`, `q` and the keys' positions. The mask has a flag for each key, or for each
/// query and key, or else where each sequence ends and then perhaps where each starts.
fn real_keys(b: &mut Builder, inputs: &[Value], ranks: &[usize]) -> Result<Value> {
    let (mask, q, keys) = (inputs[0], inputs[1], inputs[2]);
    if ranks[0] != 1 {
        ensure!(matches!(ranks[0], 2 | 3), "a padding mask of rank {} is not supported", ranks[0]);
        let (zero, mask) = (zero_like(b, mask)?, b.unsqueeze(mask, &[1, 2][..4 - ranks[0]])?);
        return b.binary(Binary::Less, zero, mask);
    }
    let (batch, length) = (b.dim(q, 0)?, b.dim(mask, 0)?);
    let twice = b.binary_scalar(Binary::Mul, batch, 2.0)?;
    let padded = pad_to(b, mask, 0, Size::List(twice), 0.0)?;
    let ends = slice(b, mask, 0, Size::Is(0), Size::List(batch))?;
    let starts = slice(b, padded, 0, Size::List(batch), Size::List(twice))?;
    let has_starts = b.binary(Binary::Equal, length, twice)?;
    let starts = keep_where(b, has_starts, starts, 0.0)?;
    let (starts, ends) = (per_entry(b, starts)?, per_entry(b, ends)?);
    let (has_started, has_not_ended) =
        (b.binary(Binary::LessOrEqual, starts, keys)?, b.binary(Binary::Less, keys, ends)?);
    b.binary(Binary::And, has_started, has_not_ended)
}

/// The keys up to each query's own, where the first query follows the `past`. As in ONNX Runtime, the last query sees
/// every key, even where there are more new keys than queries.
fn causal_bounds(b: &mut Builder, q: Value, k: Value, past: Option<Value>) -> Result<Option<Value>> {
    let (rows, queries, keys) = (query_places(b, q, None)?, b.dim(q, 2)?, b.dim(k, 2)?);
    let (last, first) = (b.binary_scalar(Binary::Sub, queries, 1.0)?, past.map(|past| b.dim(past, 2)).transpose()?);
    let (is_last, places) = (b.binary(Binary::Equal, rows, last)?, combine(b, Binary::Add, rows, first)?);
    let places = b.select(is_last, keys, places)?;
    key_bounds(b, places, [None, Some(0)], None)
}

/// Gives the output, the two caches and, if it is wanted as output 3, the scores.
fn attend(
    node: &Node,
    b: &mut Builder,
    [q, k, v]: [Value; 3],
    extras: Extras,
    pasts: [Option<Value>; 2],
) -> Result<Vec<Value>> {
    let (k, v) = (after(b, pasts[0], k)?, after(b, pasts[1], v)?);
    let (keys, penalty) = (positions(b, k, 2)?, node.get("mask_filter_value", -10000.0f32)?);
    let mut mask = extras.bias;
    if let Some(padding) = extras.padding {
        let (is_real, zero) = (with_ranks(b, &[padding, q, keys], DType::Bool, real_keys)?, zero_like(b, q)?);
        let penalties = keep_where(b, is_real, zero, penalty.into())?;
        mask = Some(combine(b, Binary::Add, penalties, mask)?);
    }
    let attention = Attention {
        bounds: if node.get("unidirectional", false)? { causal_bounds(b, q, k, pasts[0])? } else { None },
        exposed: node.wants(3).then_some(Stage::Masked),
        ..Attention::new([q, k, v], scale(node)?, mask)
    };
    let (y, scores) = attention.build(b)?;
    Ok([merge_heads(b, y)?, k, v].into_iter().chain(scores).collect())
}

/// `projected` holds the queries, keys and values side by side, without their bias. `past` stacks both caches.
fn self_attention(
    node: &Node,
    b: &mut Builder,
    projected: Value,
    extras: Extras,
    past: Option<Value>,
) -> Result<Vec<Value>> {
    only(node, &[("do_rotary", 0), ("past_present_share_buffer", 0)])?;
    node.ignore(&["rotary_embedding_dim"]);
    let (heads, projected) = (positive(node, "num_heads")?, combine(b, Binary::Add, projected, node.optional(2))?);
    let widths: Vec<usize> = node.get("qkv_hidden_sizes", Vec::new())?;
    ensure!(matches!(widths.len(), 0 | 3), "qkv_hidden_sizes needs three entries");
    let (mut operands, mut start) = ([projected; 3], 0);
    for (index, operand) in operands.iter_mut().enumerate() {
        let own = match widths.get(index) {
            Some(&width) => {
                start += width as i64;
                b.slice(projected, 2, start - width as i64, start)?
            }
            None => {
                let thirds = b.reshape_to(projected, &[0, 0, 3, -1])?;
                pick(b, thirds, 2, index as i64)?
            }
        };
        *operand = split_heads(b, own, heads)?;
    }
    let pasts = match past {
        Some(past) => [Some(pick(b, past, 0, 0)?), Some(pick(b, past, 0, 1)?)],
        None => [None; 2],
    };
    let results = attend(node, b, operands, extras, pasts)?;
    let caches = [b.unsqueeze(results[1], &[0])?, b.unsqueeze(results[2], &[0])?];
    Ok([results[0]].into_iter().chain(node.wants(1).then(|| b.concat(&caches, 0)).transpose()?).collect())
}

fn multi_head(node: &Node, b: &mut Builder) -> Result<Vec<Value>> {
    let (heads, query) = (positive(node, "num_heads")?, node.input(0)?);
    // A packed input is `[batch, length, heads, operands, depth]`.
    let mut unpack = |packed, index| {
        let packed = of_rank(b, packed, 5, "a packed input")?;
        let part = pick(b, packed, 3, index)?;
        b.reshape_to(part, &[0, 0, -1])
    };
    let mut operands = match (node.optional(1), node.optional(2)) {
        (Some(key), Some(value)) => [query, key, value],
        (Some(packed), None) => [query, unpack(packed, 0)?, unpack(packed, 1)?],
        (None, _) => [unpack(query, 0)?, unpack(query, 1)?, unpack(query, 2)?],
    };
    let width = b.dim(operands[0], 2)?;
    let twice = b.binary_scalar(Binary::Mul, width, 2.0)?;
    let bounds = [Size::Is(0), Size::List(width), Size::List(twice), Size::Is(i64::MAX)];
    for (index, operand) in operands.iter_mut().enumerate() {
        let bias = node.optional(3).map(|bias| slice(b, bias, 0, bounds[index], bounds[index + 1])).transpose()?;
        let inputs = Vec::from_iter([*operand].into_iter().chain(bias));
        let split = with_ranks(b, &inputs, b.dtype(*operand), move |b, inputs, ranks| {
            // Keys and values that are already split come from a cache, and have their bias.
            if index > 0 && ranks[0] == 4 {
                return Ok(inputs[0]);
            }
            let biased = combine(b, Binary::Add, inputs[0], inputs.get(1).copied())?;
            split_heads(b, biased, heads)
        })?;
        *operand = of_rank(b, split, 4, "an input")?;
    }
    attend(node, b, operands, Extras::read(node, [4, 5]), [node.optional(6), node.optional(7)])
}
