//! Linear attention: a matrix of state for each head, updated a token at a time.

use super::heads::over_root_depth;
use super::tools::{Size, cast_like, expand, of_rank, only, positive, reshape, scaled, zeros};
use crate::table::{MICROSOFT, multi};
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, DType, Prim, Result, Unary, Value, ensure};

pub const OPERATORS: &[Operator] = &[
    multi("LinearAttention", 27, |node, b| {
        let (queries, keys) = (positive(node, "q_num_heads")?, positive(node, "kv_num_heads")?);
        let values = Some(node.get("v_num_heads", 0usize)?).filter(|&heads| heads > 0).unwrap_or(keys);
        let fits = queries % keys == 0 && values % keys == 0 && (queries == keys || values == keys);
        ensure!(fits, "{queries} query heads and {values} value heads cannot share {keys} key heads");
        linear_attention(node, b, queries, Some(keys), values)
    }),
    // Here the attribute counts only the value heads. The keys have as many as their width holds.
    multi("LinearAttention", 1, |node, b| {
        only(node, &[("state_window", 0)])?;
        linear_attention(node, b, positive(node, "q_num_heads")?, None, positive(node, "kv_num_heads")?)
    })
    .of(MICROSOFT),
];

/// Each rule's name, and whether it takes a decay and a rate.
const RULES: [(&str, [bool; 2]); 4] =
    [("gated_delta", [true, true]), ("linear", [false, false]), ("gated", [true, false]), ("delta", [false, true])];

/// `[batch, length, ..]` as float32 `[batch, length, heads, ..]`.
fn by_head(b: &mut Builder, x: Value, heads: Value) -> Result<Value> {
    let x = of_rank(b, x, 3, "each sequence input")?;
    let (x, width) = (b.cast(x, DType::F32)?, b.dim(x, 2)?);
    let each = b.binary(Binary::Div, width, heads)?;
    reshape(b, x, &[Size::Of(x, 0), Size::Of(x, 1), Size::List(heads), Size::List(each)])
}

fn linear_attention(
    node: &Node,
    b: &mut Builder,
    query_heads: usize,
    key_heads: Option<usize>,
    value_heads: usize,
) -> Result<Vec<Value>> {
    node.ignore(&["chunk_size"]);
    let ([query, key, value], past) = (node.inputs()?, node.optional(3));
    let (decay, rate) = (node.optional(4), node.optional(5));
    let needs = node.choice("update_rule", &RULES)?;
    ensure!(needs == [decay.is_some(), rate.is_some()], "decay and beta do not suit the update_rule");

    let (queries, heads) = (b.ints(&[query_heads as i64])?, b.ints(&[value_heads as i64])?);
    let q = by_head(b, query, queries)?;
    let q = match node.get("scale", 0.0f32)? {
        0.0 => over_root_depth(b, q)?,
        scale => scaled(b, q, scale)?,
    };
    let (key_width, depth) = (b.dim(key, -1)?, b.dim(q, 3)?);
    let keys = match key_heads {
        Some(count) => b.ints(&[count as i64])?,
        None => b.binary(Binary::Div, key_width, depth)?,
    };
    let (k, v) = (by_head(b, key, keys)?, by_head(b, value, heads)?);
    let [batch, length, each_head] = [Size::Of(q, 0), Size::Of(q, 1), Size::List(heads)];
    let state = match past {
        Some(past) => b.cast(past, DType::F32)?,
        None => zeros(b, DType::F32, &[batch, each_head, Size::List(depth), Size::Of(v, 3)])?,
    };
    let decay = match decay {
        Some(decay) => by_head(b, decay, heads)?,
        None => zeros(b, DType::F32, &[batch, length, each_head, Size::Is(1)])?,
    };
    let mut inputs = vec![q, k, v, state, b.unary(Unary::Exp, decay)?];
    if let Some(rate) = rate {
        let rate = b.cast(rate, DType::F32)?;
        inputs.push(expand(b, rate, &[each_head])?);
    }
    let mut outputs = b.add_many(Prim::LinearAttention { history: node.wants(2) }, &inputs)?;
    let width = b.dim(v, 3)?;
    let merged = b.binary_scalar(Binary::Mul, width, query_heads.max(value_heads) as f64)?;
    outputs[0] = reshape(b, outputs[0], &[batch, length, Size::List(merged)])?;
    for (index, output) in outputs.iter_mut().enumerate() {
        *output = cast_like(b, *output, past.filter(|_| index > 0).unwrap_or(query))?;
    }
    Ok(outputs)
}
