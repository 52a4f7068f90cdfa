//! The standard's softmax attention operators.

use super::heads::{Attention, Mask, Stage, after, merge_heads, per_entry, query_places, split_heads};
use super::softmax::softmax;
use super::tools::{Size, check_size, of_rank, pad_to, positive};
use crate::families::common::positions;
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
        softcap: node.get("softcap", 0.0f32)?.max(0.0),
        precision: node.maybe("softmax_precision")?,
        exposed: node.wants(3).then_some(stage),
        ..Attention::new([q, k, v], node.maybe("scale")?, mask(node, b, q, k)?)
    };
    let (y, scores) = attention.build(b)?;
    Ok([if is_merged { merge_heads(b, y)? } else { y }, k, v].into_iter().chain(scores).collect())
}

fn mask(node: &Node, b: &mut Builder, q: Value, k: Value) -> Result<Option<Value>> {
    let keys = positions(b, k, 2)?;
    let mut mask = Mask::new(b, q, keys)?;
    if let Some(given) = node.optional(3) {
        if b.dtype(given) == DType::Bool { mask.allow(b, given) } else { mask.add(b, Some(given)) }?;
        // From opset 24, a mask that is too short hides the keys that it does not reach.
        let may_be_short = node.opset >= 24 && !b.fact(given).dim(-1).same(b.fact(k).dim(2));
        if let (Some(bias), true) = (mask.bias, may_be_short) {
            mask.bias = Some(pad_to(b, bias, -1, Size::Of(k, 2), f64::NEG_INFINITY)?);
        }
    }
    let mut first = node.optional(4).map(|past| b.dim(past, 2)).transpose()?;
    if let Some(lengths) = node.optional(6) {
        ensure!(first.is_none(), "nonpad_kv_seqlen cannot be given with a past");
        let (ends, queries) = (per_entry(b, lengths)?, b.dim(q, 2)?);
        let is_real = mask.is_before(b, ends)?;
        mask.allow(b, is_real)?;
        first = Some(b.binary(Binary::Sub, ends, queries)?);
    }
    let reach = |name| match node.get(name, -1i64)? {
        size @ ..-1 => Err(error!("{name} is {size}, but must be -1 or more")),
        size => Ok((size >= 0).then_some(size)),
    };
    let (left, right) = (reach("left_window_size")?, reach("right_window_size")?);
    let queries = query_places(b, q, first)?;
    mask.band(b, queries, left, if node.get("is_causal", false)? { Some(0) } else { right })?;
    Ok(mask.bias)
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
