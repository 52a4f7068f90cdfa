//! What some exporters write where the standard lacked an operator. The first four were experimental in its first
//! opsets.

use super::op;
use crate::families::basic::{determinant::inverse, layout::pad, shape::trilu};
use crate::families::network::tools::{of_rank, scaled};
use crate::{Node, Operator, table};
use weft_graph::{Binary, Builder, Prim, Reduction, Result, Unary, Value, bail};

pub const OPERATORS: &[Operator] = &[
    table::op("Crop", 1, crop),
    table::op("DynamicSlice", 1, |node, b| b.add(Prim::Slice, &node.variadic(0)?)),
    table::op("ParametricSoftplus", 1, |node, b| {
        let x = scaled(b, node.input(0)?, node.required("beta")?)?;
        let y = b.unary(Unary::Softplus, x)?;
        scaled(b, y, node.required("alpha")?)
    }),
    table::op("Scale", 1, |node, b| scaled(b, node.input(0)?, node.get("scale", 1.0)?)),
    op("CDist", distances),
    op("ExpandDims", |node, b| {
        let axes = b.reshape_to(node.input(1)?, &[1])?;
        b.add(Prim::Unsqueeze, &[node.input(0)?, axes])
    }),
    op("GatherND", |node, b| b.add(Prim::GatherNd { batch_dims: 0 }, &node.inputs::<2>()?)),
    op("Inverse", inverse),
    op("Pad", pad),
    op("Range", |node, b| {
        let [start, limit] = node.inputs()?;
        let delta = node.optional(2).map_or_else(|| b.scalar_like(start, 1.0), Ok)?;
        b.add(Prim::Range, &[start, limit, delta])
    }),
    op("Trilu", trilu),
];

fn crop(node: &Node, b: &mut Builder) -> Result<Value> {
    let (border, scale) = (node.required::<Vec<usize>>("border")?, node.get("scale", Vec::<usize>::new())?);
    let [left, top, right, bottom] = border[..] else { bail!("border must have four entries") };
    let ends = match scale[..] {
        [] => [bottom, right].map(|margin| if margin == 0 { i64::MAX } else { -(margin as i64) }),
        [height, width] => [(top + height) as i64, (left + width) as i64],
        _ => bail!("scale must have two entries"),
    };
    let x = of_rank(b, node.input(0)?, 4, "the input")?;
    let inputs = [x, b.ints(&[top as i64, left as i64])?, b.ints(&ends)?, b.ints(&[2, 3])?];
    b.add(Prim::Slice, &inputs)
}

/// As `|a|² - 2 a·b + |b|²`, since the differences themselves would take memory for every feature of every pair.
fn distances(node: &Node, b: &mut Builder) -> Result<Value> {
    let rows = of_rank(b, node.input(0)?, 2, "A")?;
    let columns = b.transpose(node.input(1)?, &[1, 0])?;
    let products = b.add(Prim::MatMul, &[rows, columns])?;
    let mut sums = scaled(b, products, -2.0)?;
    for (vectors, axis) in [(rows, 1), (columns, 0)] {
        let squares = b.binary(Binary::Mul, vectors, vectors)?;
        let lengths = b.reduce(Reduction::Sum, squares, &[axis], true)?;
        sums = b.binary(Binary::Add, sums, lengths)?;
    }
    let squared = b.unary(Unary::Relu, sums)?;
    let takes_root = node.choice("metric", &[("sqeuclidean", false), ("euclidean", true)])?;
    if takes_root { b.unary(Unary::Sqrt, squared) } else { Ok(squared) }
}
