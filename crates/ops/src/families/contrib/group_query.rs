//! `GroupQueryAttention`: a whole decoder attention step, with its rotary embedding and its cache.
//!
//! The cache may be longer than what it holds, and by a different amount for each batch entry. So new rows are not
//! appended, but written at the positions that `seqlens_k` gives.

use super::attention::scale;
use super::multi;
use super::windowed_cache::WindowedCache;
use crate::families::common::{along, positions, zero_like};
use crate::families::network::heads::{
    Attention, Stage, key_bounds, merge_heads, per_entry, query_places, split_heads,
};
use crate::families::network::norm::Norm;
use crate::families::network::rotary::Angles;
use crate::families::network::tools::{Size, combine, of_rank, only, pad_to, positive, sizes, slice};
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, DType, Prim, Result, Value, bail, checked_count, ensure, error};

pub const OPERATORS: &[Operator] = &[multi("GroupQueryAttention", group_query)];

/// The queries, keys and values as `[batch, heads, length, depth]`.
fn operands(node: &Node, b: &mut Builder) -> Result<[Value; 3]> {
    let (heads, groups) = (positive(node, "num_heads")?, positive(node, "kv_num_heads")?);
    ensure!(heads % groups == 0, "num_heads is not a multiple of kv_num_heads");
    let query = node.input(0)?;
    if let Some(key) = node.optional(1) {
        return Ok([
            split_heads(b, query, heads)?,
            split_heads(b, key, groups)?,
            split_heads(b, node.input(2)?, groups)?,
        ]);
    }
    let all = split_heads(b, query, checked_count(&[heads / groups + 2, groups], 1)?)?;
    let (keys, values) = (heads as i64, (heads + groups) as i64);
    Ok([b.slice(all, 1, 0, keys)?, b.slice(all, 1, keys, values)?, b.slice(all, 1, values, i64::MAX)?])
}

/// Normalises and rotates the queries (`index` 0) or the keys (1), whose tokens are at `places [batch, 1, length, 1]`.
fn embed(node: &Node, b: &mut Builder, mut x: Value, index: usize, places: Value) -> Result<Value> {
    let epsilon = node.get(["q_norm_epsilon", "k_norm_epsilon"][index], node.get("qk_norm_epsilon", 1e-6)?)?;
    if let Some(scale) = node.optional(14 + index) {
        x = Norm { axis: -1, epsilon, center: false }.apply(b, x, scale, None)?;
    }
    let interleaved = node.get("rotary_interleaved", false)?;
    if !node.get("do_rotary", false)? {
        return Ok(x);
    }
    let places = node.optional(9).map_or_else(|| b.squeeze(places, &[1, 3]), Ok)?;
    let places = no_longer_than(b, places, 1, x)?;
    Angles::at(b, [node.input(7)?, node.input(8)?], places)?.rotate(b, x, interleaved)
}

/// A layer that shares another's cache brings queries but no keys.
fn no_longer_than(b: &mut Builder, places: Value, axis: i64, x: Value) -> Result<Value> {
    if b.fact(places).dim(axis).same(b.fact(x).dim(2)) {
        return Ok(places);
    }
    slice(b, places, axis, Size::Is(0), Size::Of(x, 2))
}

/// The batch entry, head and position of each row of `new`.
fn row_indices(b: &mut Builder, new: Value, places: Value) -> Result<Value> {
    let (entries, heads) = (positions(b, new, 0)?, positions(b, new, 1)?);
    let mut parts = [along(b, entries, 3)?, along(b, heads, 2)?, no_longer_than(b, places, 2, new)?];
    let shape = sizes(b, &[Size::Of(new, 0), Size::Of(new, 1), Size::Of(new, 2), Size::Is(1)])?;
    for part in &mut parts {
        *part = b.add(Prim::Expand, &[*part, shape])?;
    }
    b.concat(&parts, 3)
}

fn windowed_cache(
    node: &Node,
    b: &mut Builder,
    window: Option<i64>,
    [q, k]: [Value; 2],
    tokens: [Value; 2],
) -> Result<Option<WindowedCache>> {
    if !node.get("sliding_window_cache", false)? {
        return Ok(None);
    }
    let window = window.ok_or_else(|| error!("sliding_window_cache needs a positive local_window_size"))?;
    let past = node.optional(4).and(node.optional(3));
    let past = past.ok_or_else(|| error!("sliding_window_cache needs past_key and past_value"))?;
    ensure!(!b.fact(q).dim(2).differs(b.fact(k).dim(2)), "sliding_window_cache needs a key for each query");
    ensure!(!node.wants(3), "sliding_window_cache cannot be combined with qk_output");
    WindowedCache::new(b, window, [past, k], tokens).map(Some)
}

fn group_query(node: &Node, b: &mut Builder) -> Result<Vec<Value>> {
    only(node, &[("kv_cache_bit_width", 0)])?;
    for name in ["k_quant_type", "v_quant_type"] {
        node.choice(name, &[("NONE", ())])?;
    }
    ensure!(node.optional(12).or(node.optional(13)).is_none(), "a quantised cache is not supported");
    let [q, k, v] = operands(node, b)?;
    let total = b.cast(node.input(6)?, DType::I64)?;
    let total = b.reshape_to(total, &[1])?;
    let lasts = per_entry(b, node.input(5)?)?;
    let ends = b.binary_scalar(Binary::Add, lasts, 1.0)?;
    let added = if let Some(counts) = node.optional(16) { per_entry(b, counts)? } else { b.dim(q, 2)? };
    let firsts = b.binary(Binary::Sub, ends, added)?;
    // A prompt that is padded on the right is longer than its sequence.
    let firsts = b.binary_scalar(Binary::Max, firsts, 0.0)?;
    let places = query_places(b, q, Some(firsts))?;
    let (q, k) = (embed(node, b, q, 0, places)?, embed(node, b, k, 1, places)?);

    let window = Some(node.get("local_window_size", -1i64)?).filter(|&size| size > 0);
    let windowed = windowed_cache(node, b, window, [q, k], [firsts, ends])?;
    // From here on, positions are rows of the cache.
    let origin = windowed.as_ref().map(|windowed| windowed.origin);
    let (places, ends) = (combine(b, Binary::Sub, places, origin)?, combine(b, Binary::Sub, ends, origin)?);
    let total = windowed.as_ref().map_or(total, |windowed| windowed.rows);
    let indices = row_indices(b, k, places)?;
    let (mut caches, mut filled) = ([k, v], [k, v]);
    for (index, new) in [k, v].into_iter().enumerate() {
        let room = pad_to(b, node.optional(3 + index).unwrap_or(new), 2, Size::List(total), 0.0)?;
        let room = of_rank(b, room, 4, "a cache")?;
        caches[index] = b.add(Prim::ScatterNd { combine: None }, &[room, indices, new])?;
        filled[index] = slice(b, caches[index], 2, Size::Is(0), Size::List(total))?;
        if let Some(windowed) = &windowed {
            caches[index] = windowed.present(b, caches[index])?;
        }
    }

    let smooth = (node.get("smooth_softmax", -1i64)? == 1).then(|| zero_like(b, q)).transpose()?;
    let exposed = match node.get("qk_output", 0i64)? {
        0 => None,
        1 => Some(Stage::Masked),
        2 => Some(Stage::Normalized),
        other => bail!("qk_output is {other}, but must be from 0 to 2"),
    };
    let bias = node.optional(10).map(|bias| match &windowed {
        Some(windowed) => windowed.bias(b, bias),
        None => slice(b, bias, -1, Size::Is(0), Size::List(total)),
    });
    let bias = bias.transpose()?;
    // The window counts the query's own token.
    let left = window.map(|size| size - 1);
    let attention = Attention {
        bounds: key_bounds(b, places, [left, node.get("causal", true)?.then_some(0)], Some(ends))?,
        softcap: node.get("softcap", 0.0f32)?.max(0.0),
        sinks: node.optional(11).or(smooth),
        exposed: exposed.filter(|_| node.wants(3)),
        ..Attention::new([q, filled[0], filled[1]], scale(node)?, bias)
    };
    let (y, mut scores) = attention.build(b)?;
    // A hidden key's score is reported as zero.
    if let Some(scores) = &mut scores {
        let (is_hidden, zero) = (b.binary_scalar(Binary::Equal, *scores, f64::NEG_INFINITY)?, zero_like(b, q)?);
        *scores = b.select(is_hidden, zero, *scores)?;
    }
    Ok([merge_heads(b, y)?, caches[0], caches[1]].into_iter().chain(scores).collect())
}
