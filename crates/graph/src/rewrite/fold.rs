//! Computes at load the nodes whose inputs are large constants. The builder has done the small ones.

use super::pass::Pass;
use super::pattern::is_product;
use crate::{Fact, Node, Prim, Tensor, Value, reference};

/// Any result up to this size may be kept.
const SMALL_BYTES: u64 = 1 << 20;
/// A result that is larger than its inputs may be this large, if they are only being widened to another type.
const WIDENED_BYTES: u64 = 16 << 20;
/// The most that widening can multiply bytes by: from two codes in a byte to float32.
const MAX_WIDENING: u64 = 8;
/// What all folds together may add, besides widening the model's own constants or copying them.
pub const ALLOWANCE: u64 = 32 << 20;
/// The most multiplications in a fold. The reference evaluation is slow, so more are left to the kernels.
const MAX_WORK: u64 = 1 << 24;
/// How many times a lazy constant may be read for its slices.
const MAX_SLICES: u64 = 5;

fn count(fact: &Fact) -> Option<u64> {
    fact.count().value()?.try_into().ok()
}

fn bytes(p: &Pass, values: &[Value]) -> Option<u64> {
    let bytes = |&value: &Value| count(p.fact(value))?.checked_mul(p.dtype(value).width() as u64);
    values.iter().try_fold(0u64, |total, value| total.checked_add(bytes(value)?))
}

/// Whether the node takes time only in step with its data, or little time.
fn is_quick(p: &Pass, node: &Node) -> Option<bool> {
    let is_heavy = matches!(node.prim, Prim::Attention { .. } | Prim::Recurrent { .. } | Prim::Pool { .. });
    let depth = match node.prim {
        Prim::MatMul | Prim::IntMatMul | Prim::BlockMatMul { .. } => p.fact(node.inputs[0]).dim(-1).value()? as u64,
        Prim::GroupedMatMul(_) | Prim::LinearAttention { .. } => p.fact(node.inputs[0]).dim(-1).value()? as u64,
        _ if is_heavy || is_product(&node.prim) => count(p.fact(node.inputs[0]))?,
        _ => return Some(true),
    };
    Some(count(p.fact(node.outputs[0]))?.saturating_mul(depth) <= MAX_WORK)
}

pub fn fold(p: &mut Pass, y: Value) -> Option<Value> {
    let node = p.producer(y).filter(|node| node.prim.is_foldable())?;
    let inputs = node.inputs.iter().map(|&input| p.tensor(input).cloned()).collect::<Option<Vec<Tensor>>>()?;
    let (read, made) = (bytes(p, &node.inputs)?, bytes(p, &node.outputs)?);
    let is_widened = made <= WIDENED_BYTES && made <= read.saturating_mul(MAX_WIDENING);
    if !(made <= read.max(SMALL_BYTES) || is_widened) || !p.dtype(y).is_plain() || !is_quick(p, node)? {
        return None;
    }
    let freed: Vec<Value> = node.inputs.iter().filter_map(|&input| p.sole(input)).collect();
    let freed = bytes(p, &freed)?;
    let allowance = p.context.allowance.checked_sub(made.saturating_sub(freed.saturating_mul(MAX_WIDENING)))?;
    let can_wait = match node.prim {
        Prim::Transpose { .. } | Prim::Concat { .. } => true,
        // Each of many small slices would read the whole.
        Prim::Slice => made >= read / MAX_SLICES,
        Prim::Map(_) => p.dtype(y).is_float() && inputs.iter().all(|input| input.dtype().is_plain()),
        _ => false,
    };
    let shape = p.fact(y).sizes().filter(|_| can_wait);
    let output = match shape.and_then(|shape| Tensor::deferred(&node.prim, &inputs, p.dtype(y), &shape)) {
        Some(deferred) => deferred,
        None => {
            // A node that fails is left for the runs that reach it.
            inputs.iter().try_for_each(Tensor::pin).ok()?;
            let position = node.outputs.iter().position(|&output| output == y)?;
            reference::evaluate(&node.prim, inputs).ok()?.swap_remove(position)
        }
    };
    p.context.allowance = allowance;
    Some(p.constant(output))
}
