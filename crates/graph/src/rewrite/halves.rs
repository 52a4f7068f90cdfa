//! Computes float16 and bfloat16 values in float32, for backends with no arithmetic of their own in those types.
//!
//! Each node becomes a float32 node and a cast back to the half type. A reader that is itself widened looks through
//! that cast, so in the end it is left only where the half value leaves the graph or is merely moved.

use super::pass::Pass;
use super::pattern::is_half;
use crate::{Compact, DType, Expr, Node, Prim, Tensor, Term, Value};

fn cast(p: &mut Pass, x: Value, to: DType) -> Option<Value> {
    p.emit(Prim::Map(Expr::single(Term::Cast { of: 0, to, saturate: true })), &[x])
}

/// The float32 value that a half value stands for. The model's own casts never look like this once they are widened.
fn as_narrowed(p: &Pass, value: Value) -> Option<Value> {
    p.as_cast(value).filter(|&wide| is_half(p.dtype(value)) && p.dtype(wide) == DType::F32)
}

fn widened(p: &mut Pass, value: Value) -> Option<Value> {
    if !is_half(p.dtype(value)) {
        return Some(value);
    }
    as_narrowed(p, value).or_else(|| cast(p, value, DType::F32))
}

/// Whether the node only moves data that is stored narrow, and so is cheaper as it is.
fn stays_narrow(p: &Pass, node: &Node) -> bool {
    let is_stored = |&input: &Value| as_narrowed(p, input).is_none() && p.tensor(input).is_none();
    match node.prim {
        Prim::Gather { .. } | Prim::GatherElements { .. } | Prim::GatherNd { .. } | Prim::Shape => {
            as_narrowed(p, node.inputs[0]).is_none()
        }
        Prim::Concat { .. } => node.inputs.iter().any(is_stored),
        Prim::Transpose { .. } | Prim::Slice | Prim::Expand => is_stored(&node.inputs[0]),
        Prim::Pad(_) | Prim::ScatterNd { combine: None } => is_stored(&node.inputs[0]),
        Prim::Host(_) | Prim::If { .. } | Prim::Loop { .. } => true,
        ref prim => prim.is_reshape() && is_stored(&node.inputs[0]),
    }
}

fn casts_to_half(prim: &Prim) -> bool {
    matches!(prim, Prim::Map(expr) if expr.0.iter().any(|term| matches!(term, Term::Cast { to, .. } if is_half(*to))))
}

/// The expression with each cast to a half followed by one back to float32, so that it still rounds.
fn rounding_only(Expr(terms): &Expr) -> Expr {
    let (mut wide, mut moved) = (Vec::new(), Vec::new());
    for term in terms {
        wide.push(term.renumbered(&moved));
        if matches!(term, Term::Cast { to, .. } if is_half(*to)) {
            wide.push(Term::Cast { of: wide.len() - 1, to: DType::F32, saturate: true });
        }
        moved.push(wide.len() - 1);
    }
    Expr(wide)
}

pub fn widen(p: &mut Pass, y: Value) -> Option<Value> {
    let node = p.producer(y)?;
    let has_halves = node.inputs.iter().any(|&input| is_half(p.dtype(input))) || casts_to_half(&node.prim);
    if !has_halves || stays_narrow(p, node) {
        return None;
    }
    let Node { prim, inputs, outputs, .. } = node.clone();
    let inputs = inputs.into_iter().map(|input| widened(p, input)).collect::<Option<Vec<_>>>()?;
    let prim = match prim {
        Prim::Map(expr) if expr.as_single() == Some(Term::Cast { of: 0, to: DType::F32, saturate: true }) => {
            return Some(inputs[0]);
        }
        Prim::Map(expr) => Prim::Map(rounding_only(&expr)),
        prim => prim,
    };
    let wide = p.emit_many(prim, &inputs).ok()?[outputs.iter().position(|&output| output == y)?];
    if is_half(p.dtype(y)) { cast(p, wide, p.dtype(y)) } else { Some(wide) }
}

/// Folds the cast of a half constant to float32, however large. A lazy one stays lazy.
pub fn widen_constant(p: &mut Pass, y: Value) -> Option<Value> {
    let narrow = p.tensor(p.as_cast(y)?).filter(|narrow| is_half(narrow.dtype()) && p.dtype(y) == DType::F32)?;
    let wide = Tensor::from_compact(Compact::Halves(narrow.clone())).ok()?;
    Some(p.constant(wide))
}
