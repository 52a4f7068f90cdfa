//! Products of 8-bit operands that ONNX Runtime's quantiser and optimiser write.

use super::op;
use crate::families::network::quantize::{as_matrices, dequantize, int_matmul, product_scale, requantize};
use crate::families::network::tools::{cast_like, combine, of_rank, scaled};
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, Prim, Result, Value};

pub const OPERATORS: &[Operator] = &[
    op("DynamicQuantizeMatMul", |node, b| {
        let [x, weights, scale] = node.inputs()?;
        let y = dynamic_product(b, x, weights, scale, node.optional(3))?;
        combine(b, Binary::Add, y, node.optional(4))
    }),
    op("MatMulIntegerToFloat", |node, b| {
        let [left, right, left_scale, right_scale] = node.inputs()?;
        let y = rescaled_product(b, [left, right], [left_scale, right_scale], [node.optional(4), node.optional(5)])?;
        let y = combine(b, Binary::Add, y, node.optional(6))?;
        cast_like(b, y, left_scale)
    }),
    op("QGemm", gemm),
];

/// The float32 product of two quantised operands.
pub fn rescaled_product(
    b: &mut Builder,
    operands: [Value; 2],
    scales: [Value; 2],
    zeros: [Option<Value>; 2],
) -> Result<Value> {
    let (sums, unit) = (int_matmul(b, operands, zeros)?, product_scale(b, scales[0], scales[1])?);
    as_matrices(b, sums, operands[1], &|b, sums| dequantize(b, sums, unit, None))
}

/// Quantises `x` by its own range, and multiplies it by quantised weights.
pub fn dynamic_product(b: &mut Builder, x: Value, weights: Value, scale: Value, zero: Option<Value>) -> Result<Value> {
    let quantized = b.add_many(Prim::DynamicQuantize, &[x])?;
    rescaled_product(b, [quantized[0], weights], [quantized[1], scale], [Some(quantized[2]), zero])
}

fn gemm(node: &Node, b: &mut Builder) -> Result<Value> {
    let mut operands = [node.input(0)?, node.input(3)?];
    for (operand, name) in operands.iter_mut().zip(["transA", "transB"]) {
        if node.get(name, false)? {
            *operand = b.transpose(*operand, &[1, 0])?;
        }
    }
    let operands = [of_rank(b, operands[0], 2, "A")?, of_rank(b, operands[1], 2, "B")?];
    let sums = int_matmul(b, operands, [node.optional(2), node.optional(5)])?;
    let sums = combine(b, Binary::Add, sums, node.optional(6))?;
    let left_scale = scaled(b, node.input(1)?, node.get("alpha", 1.0)?)?;
    let unit = product_scale(b, left_scale, node.input(4)?)?;
    match node.optional(7) {
        Some(scale) => requantize(b, sums, unit, scale, node.input(8)?),
        None => dequantize(b, sums, unit, None),
    }
}
