//! Recognises `softmax(softcap(scale * q kᵀ) + mask) v`, so that the scores need never be written out whole.

use super::pass::Pass;
use super::pattern::{is_half, same_dims, swapping};
use crate::{Attention, Binary, DType, Dim, Prim, Term, Unary, Value};

/// How many scales, caps, masks and reshapes may lie between the product and the softmax.
const MAX_STEPS: usize = 10;
/// Adding any real score to a number this low leaves it as it is, so filling with it and adding it are the same.
const ABSORBING: f64 = -1e30;
/// Some models give their probabilities as outputs too. From this many scores a head, which no cache holds, it pays to
/// fuse all the same: the written-out form is then computed as well, but only by a run that asks for those outputs.
const HUGE_SCORES: i64 = 1 << 18;

enum Mask {
    Added(Value),
    /// The operands of a `Select`, with zero standing for the scores.
    Filled(Value, [Option<Value>; 2]),
}

struct Scores {
    product: Value,
    scale: f64,
    /// If there is one, the scores are `cap * tanh(scale * product)`.
    cap: Option<f64>,
    masks: Vec<Mask>,
    /// The scores with their leading axes split, if that is how the masks meet them.
    regrouped: Option<Value>,
}

pub fn fuse(p: &mut Pass, y: Value) -> Option<Value> {
    let &[weights, v] = p.as_prim(y, &Prim::MatMul)? else { return None };
    let &[.., queries, keys] = p.dims(weights)? else { return None };
    let is_huge = queries.times(keys).value().is_some_and(|count| count >= HUGE_SCORES);
    if (if is_huge { p.working_readers(weights) } else { p.readers(weights) }) > 1 {
        return None;
    }
    let (probabilities, zero_masked_rows) = without_nan_guard(p, weights);
    let scores = softmax_input(p, probabilities)?;
    let Scores { product, mut scale, cap, masks, regrouped } = as_scores(p, scores, MAX_STEPS)?;
    let &[q, keys] = p.as_prim(product, &Prim::MatMul)? else { return None };
    // Constant keys are a layer's weights, which a product packs once.
    if p.tensor(keys).is_some() || [q, keys, v].iter().any(|&operand| p.rank(operand).is_none_or(|rank| rank < 2)) {
        return None;
    }
    p.credit(probabilities);
    let (q, keys) = (unscaled(p, q, &mut scale), unscaled(p, keys, &mut scale));
    let rank = p.rank(keys)?;
    let k = p.transpose(keys, swapping(rank, rank - 2, rank - 1))?;
    let mut operands = vec![q, unscaled(p, k, &mut scale), v];
    let (softcap, has_mask) = (cap.unwrap_or(0.0) as f32, !masks.is_empty());
    let scale = (scale * cap.unwrap_or(1.0)) as f32;
    if !scale.is_normal() || cap.is_some() && !(softcap.is_normal() && softcap > 0.0) {
        return None;
    }
    let prim = Prim::Attention(Attention { scale, softcap, zero_masked_rows, has_mask, ..Attention::default() });
    if let Some(regrouped) = regrouped {
        regroup(p, &mut operands, regrouped)?;
    }
    if has_mask {
        operands.push(total_mask(p, masks, p.dtype(y))?);
    }
    let result = match share_heads(p, &operands) {
        Some(grouped) => attend_grouped(p, prim, grouped)?,
        None => attend(p, prim, operands)?,
    };
    if regrouped.is_none() {
        return Some(result);
    }
    let (rank, split_rank) = (p.rank(q)?, p.rank(result)?);
    let shape = [p.sizes(q, 0, rank - 1)?, p.sizes(result, split_rank - 1, split_rank)?];
    p.reshape(result, &shape)
}

/// `p` in `where(is_nan(p), 0, p)`, by which exporters give zeros for a row that is wholly masked.
fn without_nan_guard(p: &Pass, weights: Value) -> (Value, bool) {
    let guarded = || {
        let [is_nan, zero, probabilities] = p.as_select(weights)?;
        let compared = p.as_binary(p.as_unary(is_nan, Unary::Not)?, Binary::Equal)?;
        let is_guard = compared == [probabilities; 2] && p.fact(zero).scalar()? == 0.0;
        (is_guard && p.same_shape(probabilities, weights) && p.readers(probabilities) == 3).then_some(probabilities)
    };
    guarded().map_or((weights, false), |probabilities| (probabilities, true))
}

/// The input of a softmax along the last axis, which a half-precision model may compute in float32.
fn softmax_input(p: &Pass, probabilities: Value) -> Option<Value> {
    let wide = p.as_cast(probabilities).filter(|&wide| is_half(p.dtype(probabilities)) && p.dtype(wide) == DType::F32);
    let node = p.producer(wide.map_or(Some(probabilities), |wide| p.sole(wide))?)?;
    let Prim::Softmax { axis, log: false } = node.prim else { return None };
    let scores = node.inputs[0];
    let scores = if wide.is_some() { p.as_cast(p.sole(scores)?)? } else { scores };
    let is_last = axis == -1 || axis + 1 == p.rank(scores)? as i64;
    (is_last && p.dtype(scores) == p.dtype(probabilities)).then_some(scores)
}

fn as_scores(p: &Pass, value: Value, steps: usize) -> Option<Scores> {
    let value = p.sole(value)?;
    if p.as_prim(value, &Prim::MatMul).is_some() {
        return Some(Scores { product: value, scale: 1.0, cap: None, masks: Vec::new(), regrouped: None });
    }
    let steps = steps.checked_sub(1)?;
    let masked = |scores: Value, mask: Mask| {
        let mut scores = as_scores(p, scores, steps)?;
        scores.masks.push(mask);
        Some(scores)
    };
    let unmasked = |inner: Value| as_scores(p, inner, steps).filter(|scores| scores.masks.is_empty());
    if let Some((inner, factor)) = p.as_scaled(value) {
        let scores = unmasked(inner)?;
        return Some(match scores.cap {
            Some(cap) => Scores { cap: Some(cap * factor), ..scores },
            None => Scores { scale: scores.scale * factor, ..scores },
        });
    }
    if let Some((inner, [cap, slope])) = as_tanh(p, value) {
        let scores = unmasked(inner).filter(|scores| scores.cap.is_none())?;
        return Some(Scores { scale: scores.scale * f64::from(slope), cap: Some(cap.into()), ..scores });
    }
    if let Some(orders) = p.as_either_order(value, Binary::Add) {
        return orders.into_iter().find_map(|[scores, mask]| masked(scores, Mask::Added(mask)));
    }
    if let Some([condition, a, b]) = p.as_select(value) {
        let absorbs = |fill: Value| p.fact(fill).scalar().is_some_and(|fill| fill <= ABSORBING);
        return match (absorbs(a), absorbs(b)) {
            (true, _) => masked(b, Mask::Filled(condition, [Some(a), None])),
            (_, true) => masked(a, Mask::Filled(condition, [None, Some(b)])),
            _ => None,
        };
    }
    as_regrouped(p, value, steps)
}

/// `x` and the two factors of `a * tanh(b * x)`.
fn as_tanh(p: &Pass, value: Value) -> Option<(Value, [f32; 2])> {
    match p.as_step(value)? {
        (Term::Unary(Unary::Tanh, _), &[x]) => Some((x, [1.0; 2])),
        (Term::Unary(Unary::ScaledTanh(a, b), _), &[x]) => Some((x, [a, b])),
        _ => None,
    }
}

/// `reshape(reshape(scores, [batch, heads, L, S]) + mask, [batch * heads, L, S])`.
fn as_regrouped(p: &Pass, value: Value, steps: usize) -> Option<Scores> {
    let [split, mask] = p
        .as_either_order(p.sole(p.as_reshaped(value)?)?, Binary::Add)?
        .into_iter()
        .find(|[split, _]| p.as_reshaped(*split).is_some_and(|merged| p.same_shape(merged, value)))?;
    let scores = as_scores(p, p.as_reshaped(p.sole(split)?)?, steps).filter(|scores| scores.masks.is_empty())?;
    let keeps_matrices = same_dims(p.dims(split)?.last_chunk::<2>()?, p.dims(value)?.last_chunk::<2>()?);
    // Steps after this one would meet the scores in their first form.
    let is_last = steps + 1 == MAX_STEPS;
    (keeps_matrices && is_last).then(|| Scores { masks: vec![Mask::Added(mask)], regrouped: Some(split), ..scores })
}

/// `x` in `x * factor`, with the factor moved into `scale`.
fn unscaled(p: &Pass, operand: Value, scale: &mut f64) -> Value {
    let (x, factor) = p.as_scaled(operand).unwrap_or((operand, 1.0));
    *scale *= factor;
    x
}

/// Gives `q`, `k` and `v` the leading axes of `split`, which are those that they all have, split.
fn regroup(p: &mut Pass, operands: &mut [Value], split: Value) -> Option<()> {
    let rank = p.rank(operands[0])?;
    let merged = p.dims(operands[0])?[..rank - 2].to_vec();
    // The target, and not the shape, of the split scores: asking for that would keep them.
    let target = p.as_prim(split, &Prim::Reshape { allow_zero: false });
    let target = target.or(p.as_prim(split, &Prim::Reshape { allow_zero: true }))?[1];
    let count = p.rank(split)? - 2;
    if !same_dims(&p.fact(target).dims()?[..count], &p.dims(split)?[..count]) || p.rank(target)? != 1 {
        return None;
    }
    let leading = p.with_list(Prim::Gather { axis: 0 }, target, &(0..count as i64).collect::<Vec<_>>())?;
    for operand in operands {
        p.dims(*operand).filter(|dims| same_dims(&dims[..dims.len() - 2], &merged))?;
        let shape = [leading, p.sizes(*operand, rank - 2, rank)?];
        *operand = p.reshape(*operand, &shape)?;
    }
    Some(())
}

fn total_mask(p: &mut Pass, masks: Vec<Mask>, dtype: DType) -> Option<Value> {
    let mut total = p.scalar(dtype, 0.0)?;
    let zero = total;
    for mask in masks {
        let mask = match mask {
            Mask::Added(mask) => mask,
            Mask::Filled(condition, [a, b]) => {
                // A fill hides the masks before it.
                total = p.step(Term::Select(0, 1, 2), &[condition, a.unwrap_or(total), b.unwrap_or(total)])?;
                continue;
            }
        };
        total = if total == zero { mask } else { p.binary(Binary::Add, total, mask)? };
    }
    Some(total)
}

fn attend(p: &mut Pass, prim: Prim, mut operands: Vec<Value>) -> Option<Value> {
    if let Some(&mask) = operands.get(3) {
        // A mask may repeat a single query or key, which the primitive leaves to its caller.
        let rank = p.rank(mask)?;
        for (operand, axis) in (0..2).rev().zip((0..rank).rev()) {
            let (rows, masked) = (p.fact(operands[operand]).dim(-2), p.dims(mask)?[axis]);
            let has_all_values = operand == 1 && rows.same(p.fact(operands[2]).dim(-2));
            if !(masked == Dim::ONE || masked.same(rows) || rows.differs(Dim::ONE) || has_all_values) {
                let shape = [p.sizes(mask, axis, axis + 1)?, p.ints(&[1])?];
                let shape = p.joined(&shape)?;
                operands[operand] = p.add(Prim::Expand, &[operands[operand], shape])?;
            }
        }
    }
    p.emit(prim, &operands)
}

/// `x [B, groups, 1, S, D]` in `reshape(expand(x, [B, groups, copies, S, D]), [B, groups * copies, S, D])`, and those
/// two counts.
fn as_repeated_heads(p: &Pass, heads: Value) -> Option<(Value, [i64; 2])> {
    let expanded = p.as_reshaped(heads)?;
    let x = p.as_prim(expanded, &Prim::Expand)?[0];
    let &[batch, groups, copies, rows, width] = p.dims(expanded)? else { return None };
    let is_repeat = same_dims(p.dims(x)?, &[batch, groups, Dim::ONE, rows, width])
        && same_dims(p.dims(heads)?, &[batch, groups.times(copies), rows, width]);
    is_repeat.then_some((x, [groups.value()?, copies.value()?]))
}

/// The operands with five axes, where keys and values are not repeated for each head of their group, but broadcast.
fn share_heads(p: &mut Pass, operands: &[Value]) -> Option<Vec<Value>> {
    let (k, counts) = as_repeated_heads(p, operands[1])?;
    let (v, _) = as_repeated_heads(p, operands[2]).filter(|(_, same)| *same == counts)?;
    let heads = p.fact(operands[1]).dim(1);
    let mut split = |x: Value| {
        // Fewer than three axes broadcast over the heads as they are.
        let Some(axis) = p.rank(x)?.checked_sub(3) else { return Some(x) };
        let counts = match p.fact(x).dim(-3) {
            Dim::ONE => [1, 1],
            own => (own == heads).then_some(counts)?,
        };
        let shape = [p.sizes(x, 0, axis)?, p.ints(&counts)?, p.sizes(x, axis + 1, axis + 3)?];
        p.reshape(x, &shape).filter(|_| axis <= 1)
    };
    let mut shared = vec![split(operands[0])?, k, v];
    if let Some(&mask) = operands.get(3) {
        shared.push(split(mask)?);
    }
    Some(shared)
}

fn attend_grouped(p: &mut Pass, prim: Prim, operands: Vec<Value>) -> Option<Value> {
    let result = attend(p, prim, operands)?;
    let heads = Dim::product(&p.dims(result)?[1..3]).value()?;
    let shape = [p.sizes(result, 0, 1)?, p.ints(&[heads])?, p.sizes(result, 3, 5)?];
    p.reshape(result, &shape)
}
