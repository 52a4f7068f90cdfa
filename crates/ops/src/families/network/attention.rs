//! The standard's softmax attention operators.

use super::heads::{Attention, Stage, after, key_bounds, merge_heads, per_entry, query_places, split_heads};
use super::softmax::softmax;
use super::tools::{Size, cast_like, check_size, keep_where, of_rank, pad_to, positive};
use crate::families::common::zero_like;
use crate::import::Importer;
use crate::table::{multi, nested};
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, DType, Result, Value, ensure, error};

pub const OPERATORS: &[Operator] =
    &[multi("Attention", 23, attention), nested("FlexAttention", 1, flex).of("ai.onnx.preview")];

fn attention(node: &Node, b: &mut Builder) -> Result<Vec<Value>> {
    let mut operands: [Value; 3] = node.inputs()?;
    let has_counts = node.maybe::<usize>("q_num_heads")?.is_some();
    let is_merged = b.fact(operands[0]).rank().map_or(has_counts, |rank| rank == 3);
    for (operand, count) in operands.iter_mut().zip(["q_num_heads", "kv_num_heads", "kv_num_heads"]) {
        if is_merged {
            *operand = split_heads(b, *operand, positive(node, count)?)?;
        } else if let Some(heads) = node.maybe(count)? {
            check_size(b, *operand, 1, heads, count)?;
        }
        *operand = of_rank(b, *operand, 4, "each of Q, K and V")?;
    }
    let ([q, k, v], past_keys, past_values) = (operands, node.optional(4), node.optional(5));
    ensure!(past_keys.is_some() == past_values.is_some(), "past_key and past_value must be given together");
    let (k, v) = (after(b, past_keys, k)?, after(b, past_values, v)?);
    let stages = [Stage::Scaled, Stage::Capped, Stage::Masked, Stage::Normalized];
    let stage = stages.get(node.get("qk_matmul_output_mode", 0usize)?);
    let stage = *stage.ok_or_else(|| error!("qk_matmul_output_mode must be from 0 to 3"))?;
    let attention = Attention {
        bounds: bounds(node, b, q)?,
        softcap: node.get("softcap", 0.0f32)?.max(0.0),
        precision: node.maybe("softmax_precision")?,
        exposed: node.wants(3).then_some(stage),
        ..Attention::new([q, k, v], node.maybe("scale")?, mask(node, b, q, k)?)
    };
    let (y, scores) = attention.build(b)?;
    Ok([if is_merged { merge_heads(b, y)? } else { y }, k, v].into_iter().chain(scores).collect())
}

fn mask(node: &Node, b: &mut Builder, q: Value, k: Value) -> Result<Option<Value>> {
    let Some(given) = node.optional(3) else { return Ok(None) };
    let zero = zero_like(b, q)?;
    let is_flags = b.dtype(given) == DType::Bool;
    let mask = if is_flags { keep_where(b, given, zero, f64::NEG_INFINITY)? } else { cast_like(b, given, q)? };
    // From opset 24, a mask that is too short hides the keys that it does not reach.
    let may_be_short = node.opset >= 24 && !b.fact(given).dim(-1).same(b.fact(k).dim(2));
    Ok(Some(if may_be_short { pad_to(b, mask, -1, Size::Of(k, 2), f64::NEG_INFINITY)? } else { mask }))
}

fn bounds(node: &Node, b: &mut Builder, q: Value) -> Result<Option<Value>> {
    let mut first = node.optional(4).map(|past| b.dim(past, 2)).transpose()?;
    let ends = node.optional(6).map(|lengths| per_entry(b, lengths)).transpose()?;
    if let Some(ends) = ends {
        ensure!(first.is_none(), "nonpad_kv_seqlen cannot be given with a past");
        let queries = b.dim(q, 2)?;
        first = Some(b.binary(Binary::Sub, ends, queries)?);
    }
    let reach = |name| match node.get(name, -1i64)? {
        size @ ..-1 => Err(error!("{name} is {size}, but must be -1 or more")),
        size => Ok((size >= 0).then_some(size)),
    };
    let (left, right) = (reach("left_window_size")?, reach("right_window_size")?);
    let queries = query_places(b, q, first)?;
    key_bounds(b, queries, [left, if node.get("is_causal", false)? { Some(0) } else { right }], ends)
}

fn flex<'m>(node: &Node<'m>, importer: &mut Importer<'m>) -> Result<Vec<Value>> {
    let modifiers = [node.maybe("score_mod")?, node.maybe("prob_mod")?];
    let b = importer.builder();
    let mut operands: [Value; 3] = node.inputs()?;
    for operand in &mut operands {
        *operand = of_rank(b, *operand, 4, "each of Q, K and V")?;
    }
    let precision = node.maybe("softmax_precision")?;
    let attention = Attention { precision, ..Attention::new(operands, node.maybe("scale")?, None) };
    if modifiers.iter().all(Option::is_none) {
        return Ok(vec![attention.build(b)?.0]);
    }
    let modify = |importer: &mut Importer<'m>, index: usize, x| match modifiers[index] {
        Some(graph) => importer.inline(graph, &[x])?.pop().ok_or_else(|| error!("a modifier has no output")),
        None => Ok(x),
    };
    let scores = attention.scores(b)?;
    let scores = b.cast(scores, precision.unwrap_or(b.dtype(scores)))?;
    let scores = modify(importer, 0, scores)?;
    let weights = softmax(importer.builder(), scores, -1)?;
    let weights = modify(importer, 1, weights)?;
    Ok(vec![attention.mix(importer.builder(), weights)?])
}
