//! Linear attention: a matrix of state for each head, updated a token at a time.

use super::heads::over_root_depth;
use super::tools::{
    Size, cast_like, combine, expand, for_each_position, of_rank, only, positive, reshape, scaled, swap_last, zeros,
};
use crate::families::common::gather;
use crate::import::Importer;
use crate::table::{MICROSOFT, nested};
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, DType, Prim, Result, Unary, Value, ensure};

pub const OPERATORS: &[Operator] = &[
    nested("LinearAttention", 27, linear_attention),
    nested("LinearAttention", 1, |node, importer| {
        only(node, &[("state_window", 0)])?;
        linear_attention(node, importer)
    })
    .of(MICROSOFT),
];

/// Each rule's name, and whether it takes a decay and a rate.
const RULES: [(&str, [bool; 2]); 4] =
    [("gated_delta", [true, true]), ("linear", [false, false]), ("gated", [true, false]), ("delta", [false, true])];

/// `[batch, length, ..]` as float32 `[batch, length, key heads, value heads of each, rows, columns]`.
fn matrices(b: &mut Builder, x: Value, [keys, values, rows, columns]: [i64; 4]) -> Result<Value> {
    let x = of_rank(b, x, 3, "each sequence input")?;
    let x = b.cast(x, DType::F32)?;
    b.reshape_to(x, &[0, 0, keys, values, rows, columns])
}

fn linear_attention<'m>(node: &Node<'m>, importer: &mut Importer<'m>) -> Result<Vec<Value>> {
    node.ignore(&["chunk_size"]);
    let (query_heads, key_heads) = (positive(node, "q_num_heads")? as i64, positive(node, "kv_num_heads")? as i64);
    let value_heads = Some(node.get("v_num_heads", 0usize)? as i64).filter(|&heads| heads > 0).unwrap_or(key_heads);
    let (readers, shared) = (query_heads / key_heads, value_heads / key_heads);
    let fits = query_heads % key_heads == 0 && value_heads % key_heads == 0 && (readers == 1 || shared == 1);
    ensure!(fits, "{query_heads} query heads and {value_heads} value heads cannot share {key_heads} key heads");
    let ([query, key, value], past) = (node.inputs()?, node.optional(3));
    let (decay, rate) = (node.optional(4), node.optional(5));
    let needs = node.choice("update_rule", &RULES)?;
    ensure!(needs == [decay.is_some(), rate.is_some()], "decay and beta do not suit the update_rule");

    let (level, b) = (importer.level(), importer.builder());
    let q = matrices(b, query, [key_heads, 1, readers, -1])?;
    let q = match node.get("scale", 0.0f32)? {
        0.0 => over_root_depth(b, q)?,
        scale => scaled(b, q, scale)?,
    };
    let (k, v) = (matrices(b, key, [key_heads, 1, 1, -1])?, matrices(b, value, [key_heads, shared, 1, -1])?);
    let decay = decay.map(|decay| matrices(b, decay, [key_heads, shared, -1, 1])).transpose()?;
    let decay = decay.map(|decay| b.unary(Unary::Exp, decay)).transpose()?;
    let rate = rate.map(|rate| expand(b, rate, &[Size::Is(value_heads)])).transpose()?;
    let rate = rate.map(|rate| matrices(b, rate, [key_heads, shared, 1, 1])).transpose()?;
    let [batch, length, rows, columns] = [Size::Of(q, 0), Size::Of(q, 1), Size::Of(k, 5), Size::Of(v, 5)];
    let state = past.map_or_else(|| zeros(b, DType::F32, &[batch, Size::Is(value_heads), rows, columns]), Ok)?;
    let state = reshape(b, state, &[batch, Size::Is(key_heads), Size::Is(shared), rows, columns])?;
    let state = b.cast(state, DType::F32)?;

    let results = for_each_position(importer, (q, 1), &[state], &|importer, turn, carried| {
        let mut now = |x| {
            let x = importer.capture(level, x);
            gather(importer.builder(), x, turn, 1)
        };
        let (q, k, mut update) = (now(q)?, now(k)?, now(v)?);
        let (decay, rate) = (decay.map(&mut now).transpose()?, rate.map(&mut now).transpose()?);
        let b = importer.builder();
        let state = combine(b, Binary::Mul, carried[0], decay)?;
        if let Some(rate) = rate {
            let recalled = b.add(Prim::MatMul, &[k, state])?;
            let surprise = b.binary(Binary::Sub, update, recalled)?;
            update = b.binary(Binary::Mul, surprise, rate)?;
        }
        let column = swap_last(b, k)?;
        let outer = b.binary(Binary::Mul, column, update)?;
        let state = b.binary(Binary::Add, state, outer)?;
        Ok([state, b.add(Prim::MatMul, &[q, state])?].into_iter().chain(node.wants(2).then_some(state)).collect())
    })?;

    let b = importer.builder();
    let state_type = b.dtype(past.unwrap_or(query));
    let mut unstack = |stacked, heads, rows| {
        let steps = reshape(b, stacked, &[length, batch, Size::Is(heads), rows, columns])?;
        b.transpose(steps, &[1, 0, 2, 3, 4])
    };
    let y = unstack(results[1], query_heads * shared, Size::Is(1))?;
    let history = results.get(2).map(|&states| unstack(states, value_heads, rows)).transpose()?;
    let y = b.reshape_to(y, &[0, 0, -1])?;
    let last = reshape(b, results[0], &[batch, Size::Is(value_heads), rows, columns])?;
    let mut outputs = vec![cast_like(b, y, query)?];
    for states in [last].into_iter().chain(history) {
        outputs.push(b.cast(states, state_type)?);
    }
    Ok(outputs)
}
