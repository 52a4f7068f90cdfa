//! Matrix products.

use super::tools::{cast_like, combine, of_rank, scaled, swap_last};
use crate::families::common::{gather, widened};
use crate::table::op;
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, DType, Prim, Result, Value};

pub const OPERATORS: &[Operator] = &[
    op("MatMul", 1, |node, b| b.add(Prim::MatMul, &node.inputs::<2>()?)),
    op("Gemm", 1, gemm),
    op("GroupedMatMul", 29, grouped),
];

/// `alpha * left * right`, left in a wide type: the product may overflow a narrow one before it is scaled down.
pub fn scaled_product(b: &mut Builder, left: Value, right: Value, alpha: f32) -> Result<Value> {
    let operands = if alpha == 1.0 { [left, right] } else { [widened(b, left)?, widened(b, right)?] };
    let product = b.add(Prim::MatMul, &operands)?;
    times(b, product, alpha)
}

/// Integers stay exact unless the factor is a fraction.
fn times(b: &mut Builder, x: Value, factor: f32) -> Result<Value> {
    let is_exact = b.dtype(x).is_float() || factor.fract() == 0.0;
    let x = if is_exact { x } else { b.cast(x, DType::F64)? };
    scaled(b, x, factor)
}

pub fn gemm(node: &Node, b: &mut Builder) -> Result<Value> {
    // Before opset 7 this allowed what is now always allowed.
    node.ignore(&["broadcast"]);
    let [mut left, right] = node.inputs()?;
    if node.opset < 29 {
        left = of_rank(b, left, 2, "A")?;
    }
    let mut right = of_rank(b, right, 2, "B")?;
    for (operand, name) in [(&mut left, "transA"), (&mut right, "transB")] {
        if node.get(name, false)? {
            *operand = swap_last(b, *operand)?;
        }
    }
    let mut y = scaled_product(b, left, right, node.get("alpha", 1.0)?)?;
    let beta = node.get("beta", 1.0)?;
    if let Some(bias) = node.optional(2).filter(|_| beta != 0.0) {
        let bias = times(b, bias, beta)?;
        if b.dtype(bias) == DType::F64 {
            y = b.cast(y, DType::F64)?;
        }
        y = combine(b, Binary::Add, y, bias)?;
    }
    cast_like(b, y, left)
}

fn grouped(node: &Node, b: &mut Builder) -> Result<Value> {
    let tokens = of_rank(b, node.input(0)?, 2, "the input")?;
    let weights = of_rank(b, node.input(1)?, 3, "the weights")?;
    let groups = of_rank(b, node.input(2)?, 2, "group_indices")?;
    let weights = if node.get("transB", false)? { weights } else { swap_last(b, weights)? };
    let rows = b.unsqueeze(tokens, &[1])?;
    let y = b.add(Prim::GroupedMatMul(None), &[rows, weights, groups])?;
    let bias = node.optional(3).map(|bias| gather(b, bias, groups, 0)).transpose()?;
    combine(b, Binary::Add, y, bias)
}
