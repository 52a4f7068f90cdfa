//! Drops views that change nothing, merges chains of them, and keeps questions about sizes out of the way of fusion.

use super::pass::Pass;
use super::pattern::is_product;
use super::steps;
use crate::{Dim, Node, Prim, Value};

/// How many nodes back a size is followed.
const MAX_SIZE_TRAIL: usize = 16;

pub fn simplify(p: &mut Pass, y: Value) -> Option<Value> {
    let node = p.producer(y)?;
    let x = *node.inputs.first()?;
    match &node.prim {
        Prim::Map(_) => steps::simplify(p, y),
        Prim::Shape => shape(p, y, x),
        Prim::Transpose { .. } => transpose(p, y),
        Prim::Concat { .. } => (node.inputs.len() == 1).then_some(x),
        _ if keeps_order(p, node) && p.same_shape(x, y) => Some(x),
        Prim::Reshape { .. } => reshape(p, y),
        _ => None,
    }
}

/// Whether the node copies its input whenever it keeps that input's shape.
fn keeps_order(p: &Pass, node: &Node) -> bool {
    let all = |at: usize, is_plain: fn(&i64) -> bool| {
        node.inputs.get(at).is_none_or(|&list| p.fact(list).ints().is_some_and(|list| list.iter().all(is_plain)))
    };
    match node.prim {
        Prim::Slice => all(4, |&step| step > 0),
        Prim::Pad(_) => all(1, |&pad| pad == 0),
        Prim::Expand => true,
        ref prim => prim.is_reshape(),
    }
}

/// `reshape(reshape(x, a), b) = reshape(x, b)`, unless `b` copies sizes from `a`.
fn reshape(p: &mut Pass, y: Value) -> Option<Value> {
    let Node { prim, inputs, .. } = p.producer(y)?;
    let (x, target) = (p.as_reshaped(inputs[0])?, inputs[1]);
    if p.same_shape(x, y) {
        return Some(x);
    }
    let stands_alone = |dim: &Dim| !dim.is_unknown() && *dim != Dim::fixed(0);
    let prim_alone = Prim::Reshape { allow_zero: true };
    let is_free = *prim == prim_alone || p.fact(target).dims()?.iter().all(stands_alone);
    is_free.then(|| p.add(prim_alone, &[x, target]))?
}

fn transpose(p: &mut Pass, y: Value) -> Option<Value> {
    let (x, outer) = p.as_transposed(y)?;
    if outer.is_sorted() {
        return Some(x);
    }
    let (source, inner) = p.as_transposed(x)?;
    p.transpose(source, outer.iter().map(|&axis| inner[axis]).collect())
}

/// Asks for each size of `x` where the question does not keep a step from being fused with the next.
fn shape(p: &mut Pass, y: Value, x: Value) -> Option<Value> {
    let dims = p.dims(x)?.to_vec();
    let holder = |&dim: &Dim| if dim.value().is_some() { Some(None) } else { holder_of(p, x, dim).map(Some) };
    let holders = dims.iter().map(holder).collect::<Option<Vec<_>>>()?;
    if holders.contains(&Some(x)) {
        return None;
    }
    // Or else the list that is being replaced would be found as equal to the new one.
    p.forget(y);
    let mut sizes = Vec::new();
    for (dim, holder) in dims.into_iter().zip(holders) {
        sizes.push(match holder {
            Some(holder) => {
                let axis = p.dims(holder)?.iter().position(|&other| other == dim)?;
                p.sizes(holder, axis, axis + 1)?
            }
            None => p.ints(&[dim.value()?])?,
        });
    }
    p.joined(&sizes)
}

/// A value at or before `value` that has an axis of size `dim` and is computed in any case.
fn holder_of(p: &Pass, mut value: Value, dim: Dim) -> Option<Value> {
    for _ in 0..MAX_SIZE_TRAIL {
        let Some(Node { prim, inputs, .. }) = p.producer(value) else { return Some(value) };
        let passes_on =
            matches!(prim, Prim::Map(_) | Prim::Softmax { .. } | Prim::Norm { .. } | Prim::Transpose { .. });
        if !passes_on && !prim.is_reshape() && !is_product(prim) {
            return Some(value);
        }
        value = *inputs.iter().find(|&&input| p.dims(input).is_some_and(|dims| dims.contains(&dim)))?;
        if is_product(prim) && p.tensor(inputs[1]).is_some() {
            return Some(value);
        }
    }
    None
}
