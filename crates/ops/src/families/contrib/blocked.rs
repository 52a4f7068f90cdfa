//! Weights of a few bits, with a scale for each block of them.

use super::op;
use crate::families::common::{along, gather};
use crate::families::network::quantize::{dequantize, spread_blocks};
use crate::families::network::tools::{
    Size, cast_like, check_size, clamp, combine, keep_where, only, pad_to, positive, reshape, slice, swap_last,
};
use crate::{Node, Operator};
use weft_graph::{
    Binary, Builder, Compact, DType, Dim, Levels, Prim, Result, Tensor, Value, bail, checked_count, ensure, error,
    geometry,
};

pub const OPERATORS: &[Operator] =
    &[op("MatMulNBits", matmul_bits), op("MatMulBnb4", matmul_levels), op("GatherBlockQuantized", gather_blocks)];

fn code_bits(node: &Node) -> Result<usize> {
    let bits = node.get("bits", 4)?;
    ensure!(matches!(bits, 2 | 4 | 8), "weights have {bits} bits; 2, 4 and 8 are supported");
    Ok(bits)
}

/// Cuts each byte into codes at these shifts, which lengthens the last axis.
fn split_bytes(b: &mut Builder, bytes: Value, bits: usize, shifts: &[u8]) -> Result<Value> {
    ensure!(b.dtype(bytes) == DType::U8, "packed codes must be uint8, not {}", b.dtype(bytes));
    let (column, listed) = (b.unsqueeze(bytes, &[-1])?, Tensor::from_slice(DType::U8, &[shifts.len()], shifts)?);
    let listed = b.constant(listed);
    let shifted = b.binary(Binary::ShiftRight, column, listed)?;
    let codes = b.binary_scalar(Binary::And, shifted, f64::from(u8::MAX >> (8 - bits)))?;
    let (shape, length) = (b.shape(bytes)?, b.dim(bytes, -1)?);
    let (leading, length) = (b.slice(shape, 0, 0, -1)?, b.binary_scalar(Binary::Mul, length, shifts.len() as f64)?);
    reshape(b, codes, &[Size::List(leading), Size::List(length)])
}

/// The codes of the last axis, which has them lowest bits first. No more than `count` are kept.
pub fn unpack(b: &mut Builder, bytes: Value, bits: usize, count: Size) -> Result<Value> {
    let codes = split_bytes(b, bytes, bits, &Vec::from_iter((0..8).step_by(bits)))?;
    slice(b, codes, -1, Size::Is(0), count)
}

fn matmul_bits(node: &Node, b: &mut Builder) -> Result<Value> {
    // A level allows a less exact product, and does not ask for one. Level 4 is int8.
    let may_round = node.get("accuracy_level", 0i64)? == 4;
    only(node, &[("weight_prepacked", 0)])?;
    let (depth, columns): (usize, usize) = (node.required("K")?, node.required("N")?);
    let (bits, block, [a, codes, scales]) = (code_bits(node)?, positive(node, "block_size")?, node.inputs()?);
    check_size(b, a, -1, depth, "K")?;
    let (columns, blocks) = (columns as i64, depth.div_ceil(block) as i64);
    let codes = b.reshape_to(codes, &[columns, blocks, (block / (8 / bits)) as i64])?;
    let mut tables = vec![b.reshape_to(scales, &[columns, blocks])?];
    if let Some(given) = node.optional(3) {
        let rows = b.reshape_to(given, &[columns, -1])?;
        let zeros = if b.dtype(rows) == DType::U8 { unpack(b, rows, bits, Size::Is(blocks))? } else { rows };
        tables.push(cast_like(b, zeros, a)?);
    }
    let y = match node.optional(4) {
        None => b.add(Prim::BlockMatMul { bits, block, may_round }, &[&[a, codes], &tables[..]].concat())?,
        // Each input feature names its own block, so the blocks are scattered and the weights must be decoded.
        Some(groups) => {
            let (groups, rows) = (b.slice(groups, 0, 0, depth as i64)?, b.reshape_to(codes, &[columns, -1])?);
            let (codes, scales) = (unpack(b, rows, bits, Size::Is(depth as i64))?, gather(b, tables[0], groups, 1)?);
            let zeros = tables.get(1).map(|&zeros| gather(b, zeros, groups, 1));
            let zeros = zeros.unwrap_or_else(|| b.scalar(DType::F32, f64::from(1 << (bits - 1))))?;
            let weights = dequantize(b, codes, scales, Some(zeros))?;
            let weights = swap_last(b, weights)?;
            let weights = cast_like(b, weights, a)?;
            b.add(Prim::MatMul, &[a, weights])?
        }
    };
    combine(b, Binary::Add, y, node.optional(5))
}

/// The magnitudes of bitsandbytes' FP4, in twelfths. The top bit is the sign.
const FP4_TWELFTHS: [f64; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];

/// Its NF4: quantiles of the normal distribution.
#[rustfmt::skip]
const NF4: [f64; 16] = [
    -1.0, -0.696_192_8, -0.525_073_05, -0.394_917_49, -0.284_441_38, -0.184_773_43, -0.091_050_036, 0.0,
    0.079_580_3, 0.160_930_2, 0.246_112_3, 0.337_915_24, 0.440_709_83, 0.562_617, 0.722_956_84, 1.0,
];

/// The weights as one constant that a backend may keep packed, if they are stored and each column is whole blocks.
fn stored_levels(b: &Builder, inputs: [Value; 2], levels: &Tensor, block: usize, shape: [usize; 2]) -> Option<Levels> {
    let [codes, scales] = inputs.map(|input| b.fact(input).constant.clone());
    let (codes, scales, count) = (codes?, scales?, shape[0] * shape[1]);
    let fits = codes.dtype() == DType::U8 && codes.count() == count / 2 && scales.count() == count / block;
    let levels = std::array::from_fn(|code| levels.float_at(code) as f32);
    (fits && scales.dtype().is_float() && block.is_multiple_of(2) && shape[0].is_multiple_of(block)).then_some(Levels {
        levels,
        codes,
        scales,
        block,
        shape,
    })
}

/// The codes stand for uneven levels, so this is an ordinary product with the decoded weights.
fn matmul_levels(node: &Node, b: &mut Builder) -> Result<Value> {
    node.ignore(&["training_mode"]);
    let (depth, columns): (usize, usize) = (node.required("K")?, node.required("N")?);
    let (block, [a, bytes, scales]) = (positive(node, "block_size")? as i64, node.inputs()?);
    let levels = match node.required::<i64>("quant_type")? {
        0 => std::array::from_fn(|code| FP4_TWELFTHS[code % 8] / if code < 8 { 12.0 } else { -12.0 }),
        1 => NF4,
        other => bail!("quant_type is {other}, but must be 0 or 1"),
    };
    let levels = Tensor::from_floats(b.dtype(a), &[16], &levels)?;
    let (count, is_transposed) = (checked_count(&[columns, depth], 1)? as i64, node.get("transB", true)?);
    if is_transposed && let Some(stored) = stored_levels(b, [bytes, scales], &levels, block as usize, [depth, columns])
    {
        let weights = b.constant(Tensor::from_compact(Compact::Levels(stored))?);
        let weights = cast_like(b, weights, a)?;
        return b.add(Prim::MatMul, &[a, weights]);
    }
    let levels = b.constant(levels);
    let (bytes, scales) = (b.reshape_to(bytes, &[-1])?, b.reshape_to(scales, &[-1, 1])?);
    let codes = split_bytes(b, bytes, 4, &[4, 0])?;
    let codes = pad_to(b, codes, 0, Size::Is((count + block - 1) / block * block), 0.0)?;
    let codes = b.reshape_to(codes, &[-1, block])?;
    let blocks = gather(b, levels, codes, 0)?;
    let blocks = combine(b, Binary::Mul, blocks, scales)?;
    let flat = b.reshape_to(blocks, &[-1])?;
    let flat = b.slice(flat, 0, 0, count)?;
    let rows = b.reshape_to(flat, &[columns as i64, depth as i64])?;
    let weights = if is_transposed { swap_last(b, rows)? } else { rows };
    b.add(Prim::MatMul, &[a, weights])
}

/// Gathers the codes and their scales, and decodes only those. An index that is out of range gives zeros.
fn gather_blocks(node: &Node, b: &mut Builder) -> Result<Value> {
    let [data, indices, scales] = node.inputs()?;
    let shape = b.fact(data).sizes().ok_or_else(|| error!("the data's shape must be fixed"))?;
    let axis = geometry::axis(node.get("gather_axis", 0)?, shape.len())?;
    let blocked = geometry::axis(node.get("quantize_axis", 1)?, shape.len())?;
    let bits = code_bits(node)?;
    let is_packed = b.dtype(data) == DType::U8 && bits < 8;
    ensure!(!is_packed || axis + 1 < shape.len(), "it cannot gather along the axis that codes are packed along");
    let block = Some(node.get("block_size", 128)?).filter(|&size| size > 0).unwrap_or(shape[blocked].max(1));

    let (indices, size) = (b.cast(indices, DType::I64)?, shape[axis] as f64);
    let nearest = clamp(b, indices, [-size, size - 1.0])?;
    let (is_valid, rows) = (b.binary(Binary::Equal, indices, nearest)?, b.binary_scalar(Binary::Mod, nearest, size)?);
    let mut codes = gather(b, data, rows, axis as i64)?;
    if is_packed {
        codes = unpack(b, codes, bits, Size::Is(i64::MAX))?;
    }
    let rows_per_entry = match b.fact(scales).dim(axis as i64) {
        Dim::ONE => size,
        _ if axis == blocked => block as f64,
        _ => 1.0,
    };
    let entries = b.binary_scalar(Binary::Div, rows, rows_per_entry)?;
    // The indices may have any rank, so an axis after them counts from the end.
    let blocked_after = blocked as i64 - if blocked > axis { shape.len() as i64 } else { 0 };
    let look_up = |b: &mut Builder, table, is_packed| {
        let mut table = gather(b, table, entries, axis as i64)?;
        if is_packed {
            table = unpack(b, table, bits, Size::Of(scales, -1))?;
        }
        if axis == blocked { Ok(table) } else { spread_blocks(b, table, codes, blocked_after, block) }
    };
    let zeros = match node.optional(3) {
        Some(zeros) => look_up(b, zeros, is_packed)?,
        None => b.scalar(DType::F32, if b.dtype(data) == DType::U8 { f64::from(1 << (bits - 1)) } else { 0.0 })?,
    };
    let factors = look_up(b, scales, false)?;
    let (y, is_valid) = (dequantize(b, codes, factors, Some(zeros))?, along(b, is_valid, shape.len() - 1 - axis)?);
    let y = keep_where(b, is_valid, y, 0.0)?;
    cast_like(b, y, scales)
}
