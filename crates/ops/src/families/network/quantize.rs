//! Linear quantisation, and the products of quantised operands.

use super::conv::conv_settings;
use super::tools::{clamp, combine, on_axis, reshape_like};
use crate::families::common::{gather, positions, widened, with_ranks};
use crate::table::{multi, op};
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, DType, Dim, Expr, Prim, Result, Term, Unary, Value, ensure, error, geometry};

pub const OPERATORS: &[Operator] = &[
    op("QuantizeLinear", 10, quantize_linear),
    op("DequantizeLinear", 10, dequantize_linear),
    multi("DynamicQuantizeLinear", 11, |node, b| b.add_many(Prim::DynamicQuantize, &[node.input(0)?])),
    op("MatMulInteger", 10, |node, b| int_matmul(b, node.inputs()?, [node.optional(2), node.optional(3)])),
    op("ConvInteger", 10, |node, b| int_conv(node, b, node.inputs()?, [node.optional(2), node.optional(3)])),
    op("QLinearMatMul", 10, linear_matmul),
    op("QLinearConv", 10, |node, b| linear_conv(node, b, node.input(0)?)),
];

/// A scale or a zero point for a whole tensor comes with rank 0 or 1. This gives it rank 0.
fn simplified(b: &mut Builder, table: Value) -> Result<Value> {
    let fact = b.fact(table);
    if fact.count() == Dim::ONE && fact.rank() == Some(1) { b.reshape_to(table, &[]) } else { Ok(table) }
}

/// Repeats each entry of `table` along `axis`, once for each of `x`'s elements in its block.
pub fn spread_blocks(b: &mut Builder, table: Value, x: Value, axis: i64, block: usize) -> Result<Value> {
    let (entries, size) = (b.fact(table).dim(axis), b.fact(x).dim(axis));
    let fits = size.size().is_none_or(|size| !entries.differs(size.div_ceil(block).into()));
    ensure!(fits, "{entries:?} scales or zero points do not suit {size:?} elements in blocks of {block}");
    let places = positions(b, x, axis)?;
    let blocks = b.binary_scalar(Binary::Div, places, block as f64)?;
    gather(b, table, blocks, axis)
}

/// A table of one entry, where that was not known at load, may have more axes than `x`. It must not add them to `x`.
fn within_rank(b: &mut Builder, table: Value, x: Value) -> Result<Value> {
    if b.fact(table).rank().zip(b.fact(x).rank()).is_some_and(|(table, x)| table <= x) {
        return Ok(table);
    }
    let (shape, sizes_of_x) = (b.shape(table)?, b.shape(x)?);
    let (own, allowed) = (b.dim(shape, 0)?, b.dim(sizes_of_x, 0)?);
    let excess = b.binary(Binary::Sub, own, allowed)?;
    let inputs = [shape, b.binary_scalar(Binary::Max, excess, 0.0)?, own];
    let kept = b.add(Prim::Slice, &inputs)?;
    b.reshape(table, kept)
}

/// The node's scale and zero point, shaped to broadcast over its first input.
fn tables(node: &Node, b: &mut Builder) -> Result<(Value, Option<Value>)> {
    let (x, axis, block) = (node.input(0)?, node.get("axis", 1)?, node.get("block_size", 0)?);
    let mut shaped = |table| {
        let table = simplified(b, table)?;
        if b.fact(table).rank() == Some(0) {
            return Ok(table);
        }
        if let (Some(rank), Some(_)) = (b.fact(x).rank(), b.fact(table).count().value()) {
            geometry::axis(axis, rank)?;
        }
        if block > 0 {
            return spread_blocks(b, table, x, axis, block);
        }
        let table = on_axis(b, table, x, axis)?;
        within_rank(b, table, x)
    };
    Ok((shaped(node.input(1)?)?, node.optional(2).map(shaped).transpose()?))
}

/// A type attribute whose default is written as 0.
fn chosen_type(node: &Node, name: &str) -> Result<Option<DType>> {
    if node.get(name, 0i64)? == 0 { Ok(None) } else { node.maybe(name) }
}

/// Turns a number of steps into a code of `dtype`.
pub fn to_codes(b: &mut Builder, steps: Value, zero: Option<Value>, dtype: DType) -> Result<Value> {
    let range = dtype.integer_range().ok_or_else(|| error!("cannot quantise to {dtype}"))?;
    let rounded = b.unary(Unary::Round, steps)?;
    let shifted = combine(b, Binary::Add, rounded, zero)?;
    let clamped = clamp(b, shifted, range)?;
    b.cast(clamped, dtype)
}

pub fn quantize_linear(node: &Node, b: &mut Builder) -> Result<Value> {
    let ((scale, zero), saturate) = (tables(node, b)?, node.get("saturate", true)?);
    let (asked, implied) = (chosen_type(node, "output_dtype")?, zero.map(|zero| b.dtype(zero)));
    let dtype = asked.or(implied).unwrap_or(DType::U8);
    ensure!(implied.is_none_or(|implied| implied == dtype), "output_dtype is not the zero point's type");
    let is_half = matches!(b.dtype(scale), DType::F16 | DType::BF16);
    let default = if node.opset >= 23 && is_half { b.dtype(scale) } else { DType::F32 };
    let x = b.cast(node.input(0)?, chosen_type(node, "precision")?.unwrap_or(default))?;
    let steps = combine(b, Binary::Div, x, scale)?;
    let steps = widened(b, steps)?;
    if !dtype.is_float() {
        return to_codes(b, steps, zero, dtype);
    }
    let shifted = combine(b, Binary::Add, steps, zero)?;
    b.add(Prim::Map(Expr::single(Term::Cast { of: 0, to: dtype, saturate })), &[shifted])
}

/// In float32.
pub fn dequantize(b: &mut Builder, codes: Value, scale: Value, zero: Option<Value>) -> Result<Value> {
    let codes = b.cast(codes, DType::F32)?;
    let steps = combine(b, Binary::Sub, codes, zero)?;
    combine(b, Binary::Mul, steps, scale)
}

pub fn dequantize_linear(node: &Node, b: &mut Builder) -> Result<Value> {
    let (scale, zero) = tables(node, b)?;
    let default = if b.dtype(scale) == DType::F8E8M0 { DType::F32 } else { b.dtype(scale) };
    let y = dequantize(b, node.input(0)?, scale, zero)?;
    b.cast(y, chosen_type(node, "output_dtype")?.unwrap_or(default))
}

/// A left operand's scale or zero point. A vector has an entry for each row.
fn per_row(b: &mut Builder, table: Value) -> Result<Value> {
    let table = simplified(b, table)?;
    with_ranks(
        b,
        &[table],
        b.dtype(table),
        |b, inputs, ranks| {
            if ranks[0] == 1 { b.unsqueeze(inputs[0], &[1]) } else { Ok(inputs[0]) }
        },
    )
}

fn zero_point(b: &mut Builder, zero: Option<Value>, operand: Value) -> Result<Value> {
    match zero {
        Some(zero) => simplified(b, zero),
        None => b.scalar_like(operand, 0.0),
    }
}

pub fn int_matmul(b: &mut Builder, [left, right]: [Value; 2], zeros: [Option<Value>; 2]) -> Result<Value> {
    let (left_zero, right_zero) = (zero_point(b, zeros[0], left)?, zero_point(b, zeros[1], right)?);
    let left_zero = per_row(b, left_zero)?;
    b.add(Prim::IntMatMul, &[left, right, left_zero, right_zero])
}

/// What one unit of an integer product is worth, in float32.
pub fn product_scale(b: &mut Builder, left: Value, right: Value) -> Result<Value> {
    let (left, right) = (per_row(b, left)?, simplified(b, right)?);
    let left = b.cast(left, DType::F32)?;
    combine(b, Binary::Mul, left, right)
}

/// Turns integer sums, each unit of which is worth `unit`, into codes. Dividing the scales first is what other
/// runtimes do, and decides which way a near tie rounds.
pub fn requantize(b: &mut Builder, sums: Value, unit: Value, scale: Value, zero: Value) -> Result<Value> {
    let (scale, zero) = (per_row(b, scale)?, per_row(b, zero)?);
    let factor = combine(b, Binary::Div, unit, scale)?;
    let steps = dequantize(b, sums, factor, None)?;
    to_codes(b, steps, Some(zero), b.dtype(zero))
}

/// Applies `rescale`, whose tables are shaped for matrices, to the `sums` of a product that may have vector operands.
pub fn as_matrices(
    b: &mut Builder,
    sums: Value,
    right: Value,
    rescale: &dyn Fn(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let matrices = if b.fact(right).rank() == Some(1) { b.unsqueeze(sums, &[-1])? } else { sums };
    let y = rescale(b, matrices)?;
    let rank = b.fact(y).rank();
    if rank.is_some() && rank == b.fact(sums).rank() { Ok(y) } else { reshape_like(b, y, sums) }
}

fn linear_matmul(node: &Node, b: &mut Builder) -> Result<Value> {
    let [left, left_scale, left_zero, right, right_scale, right_zero, scale, zero] = node.inputs()?;
    let sums = int_matmul(b, [left, right], [Some(left_zero), Some(right_zero)])?;
    let unit = product_scale(b, left_scale, right_scale)?;
    as_matrices(b, sums, right, &|b, sums| requantize(b, sums, unit, scale, zero))
}

fn int_conv(node: &Node, b: &mut Builder, [x, weights]: [Value; 2], zeros: [Option<Value>; 2]) -> Result<Value> {
    let (window, groups) = conv_settings(node, b, weights)?;
    let inputs = [x, weights, zero_point(b, zeros[0], x)?, zero_point(b, zeros[1], weights)?];
    b.add(Prim::IntConv { window, groups }, &inputs)
}

pub fn linear_conv(node: &Node, b: &mut Builder, x: Value) -> Result<Value> {
    let [_, x_scale, x_zero, weights, weight_scale, weight_zero, scale, zero] = node.inputs()?;
    let sums = int_conv(node, b, [x, weights], [Some(x_zero), Some(weight_zero)])?;
    let bias = node.optional(8).map(|bias| on_axis(b, bias, sums, 1)).transpose()?;
    let sums = combine(b, Binary::Add, sums, bias)?;
    let unit = product_scale(b, x_scale, weight_scale)?;
    let unit = on_axis(b, unit, sums, 1)?;
    requantize(b, sums, unit, scale, zero)
}
