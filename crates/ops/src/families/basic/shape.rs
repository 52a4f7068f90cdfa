//! Operators that read shapes, change them without moving an element, or make a tensor from one.

use crate::families::common::{along, count_to, is_empty, list, positions, required_list, whole_number, with_ranks};
use crate::families::common::{gather, zero_like};
use crate::table::op;
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, DType, Fact, Prim, Reduction, Result, Tensor, Value, ensure, geometry};

pub const OPERATORS: &[Operator] = &[
    op("ConstantOfShape", 9, constant_of_shape),
    op("EyeLike", 9, eye_like),
    op("Flatten", 1, |node, b| b.add(Prim::Flatten { axis: node.get("axis", 1)? }, &[node.input(0)?])),
    op("OneHot", 9, one_hot),
    op("Range", 11, range),
    op("Reshape", 1, reshape),
    op("Shape", 1, shape),
    op("Size", 1, size),
    op("Squeeze", 1, squeeze),
    op("Trilu", 14, trilu),
    op("Unsqueeze", 1, unsqueeze),
];

fn shape(node: &Node, b: &mut Builder) -> Result<Value> {
    let shape = b.shape(node.input(0)?)?;
    match (node.get("start", 0)?, node.maybe("end")?) {
        (0, None) => Ok(shape),
        (start, end) => b.slice(shape, 0, start, end.unwrap_or(i64::MAX)),
    }
}

fn size(node: &Node, b: &mut Builder) -> Result<Value> {
    let shape = b.shape(node.input(0)?)?;
    b.add(Prim::Reduce { op: Reduction::Product, keep_dims: false }, &[shape])
}

fn reshape(node: &Node, b: &mut Builder) -> Result<Value> {
    let inputs = [node.input(0)?, required_list(node, b, "shape", 1)?];
    b.add(Prim::Reshape { allow_zero: node.get("allowzero", false)? }, &inputs)
}

fn squeeze(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    match list(node, b, "axes", 1)? {
        Some(axes) => squeeze_listed(b, &[x, axes]),
        None => b.add(Prim::Squeeze, &[x]),
    }
}

/// An empty list of axes means the same as none.
fn squeeze_listed(b: &mut Builder, inputs: &[Value]) -> Result<Value> {
    if b.fact(inputs[1]).count().value().is_none() {
        let result = vec![Fact::new(b.dtype(inputs[0]), None)];
        return Ok(b.deferred(inputs, result, |b, inputs| Ok(vec![squeeze_listed(b, inputs)?]))?[0]);
    }
    b.add(Prim::Squeeze, if is_empty(b, inputs[1]) { &inputs[..1] } else { inputs })
}

fn unsqueeze(node: &Node, b: &mut Builder) -> Result<Value> {
    let inputs = [node.input(0)?, required_list(node, b, "axes", 1)?];
    b.add(Prim::Unsqueeze, &inputs)
}

fn constant_of_shape(node: &Node, b: &mut Builder) -> Result<Value> {
    let value = node.tensor("value")?.map_or_else(|| Tensor::zeros(DType::F32, &[]), |value| value.reshaped(&[]))?;
    let inputs = [b.constant(value), node.input(0)?];
    b.add(Prim::Expand, &inputs)
}

fn range(node: &Node, b: &mut Builder) -> Result<Value> {
    // Each element is computed in float64 and rounded once, which is at least as exact as any stash type.
    node.ignore(&["stash_type"]);
    b.add(Prim::Range, &node.inputs::<3>()?)
}

/// For the matrices in `x`: a column of where diagonal `k` crosses each row, and a row of the column numbers.
fn diagonal(b: &mut Builder, x: Value, k: Value) -> Result<[Value; 2]> {
    let (rows, columns) = (positions(b, x, -2)?, positions(b, x, -1)?);
    // No matrix is wider than this, and the sum cannot overflow.
    let k = b.binary_scalar(Binary::Min, k, i32::MAX.into())?;
    let crossings = b.binary(Binary::Add, rows, k)?;
    Ok([along(b, crossings, 1)?, columns])
}

fn eye_like(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    ensure!(b.fact(x).rank().is_none_or(|rank| rank == 2), "it takes a matrix");
    let k = b.int(node.get("k", 0)?)?;
    let [crossings, columns] = diagonal(b, x, k)?;
    let is_on_diagonal = b.binary(Binary::Equal, crossings, columns)?;
    b.cast(is_on_diagonal, node.get("dtype", b.dtype(x))?)
}

pub fn trilu(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let k = match node.optional(1) {
        Some(k) => whole_number(b, k)?,
        None => b.int(0)?,
    };
    let [crossings, columns] = diagonal(b, x, k)?;
    let (low, high) = if node.get("upper", true)? { (crossings, columns) } else { (columns, crossings) };
    let (is_kept, zero) = (b.binary(Binary::LessOrEqual, low, high)?, zero_like(b, x)?);
    b.select(is_kept, x, zero)
}

fn one_hot(node: &Node, b: &mut Builder) -> Result<Value> {
    let ([indices, depth, values], axis) = (node.inputs()?, node.get("axis", -1)?);
    let (mut indices, depth) = (b.cast(indices, DType::I64)?, whole_number(b, depth)?);
    if node.opset >= 11 {
        let (is_negative, wrapped) =
            (b.binary_scalar(Binary::Less, indices, 0.0)?, b.binary(Binary::Add, indices, depth)?);
        indices = b.select(is_negative, wrapped, indices)?;
    }
    let inputs = [b.unsqueeze(indices, &[axis])?, count_to(b, depth)?];
    let is_hot = with_ranks(b, &inputs, DType::Bool, move |b, inputs, ranks| {
        let classes = along(b, inputs[1], ranks[0] - 1 - geometry::axis(axis, ranks[0])?)?;
        b.binary(Binary::Equal, inputs[0], classes)
    })?;
    let (values, off, on) = (b.reshape_to(values, &[2])?, b.int(0)?, b.int(1)?);
    let (off, on) = (gather(b, values, off, 0)?, gather(b, values, on, 0)?);
    b.select(is_hot, on, off)
}
