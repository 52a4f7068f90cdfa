//! Pools, and their inverse.

use super::conv::window;
use super::tools::{Size, axes_from, cast_like, zeros};
use crate::families::common::widened;
use crate::table::{multi, op};
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, Padding, Pooling, Prim, Reduction, Result, Unary, Value, bail, ensure};

pub const OPERATORS: &[Operator] = &[
    multi("MaxPool", 1, max_pool),
    op("AveragePool", 1, |node, b| average_pool(node, b, node.input(0)?)),
    op("LpPool", 1, |node, b| lp(node, b, &|b, powers| b.add(pool(node, Pooling::Sum)?, &[powers]))),
    op("GlobalMaxPool", 1, |node, b| global(b, Reduction::Max, node.input(0)?)),
    op("GlobalAveragePool", 1, |node, b| global(b, Reduction::Mean, node.input(0)?)),
    op("GlobalLpPool", 1, |node, b| lp(node, b, &|b, powers| global(b, Reduction::Sum, powers))),
    op("MaxUnpool", 9, unpool),
];

pub fn pool(node: &Node, op: Pooling) -> Result<Prim> {
    let kernel: Vec<usize> = node.required("kernel_shape")?;
    ensure!(!kernel.is_empty(), "kernel_shape is empty");
    Ok(Prim::Pool { op, kernel, window: window(node)?, ceil: node.get("ceil_mode", false)? })
}

fn max_pool(node: &Node, b: &mut Builder) -> Result<Vec<Value>> {
    let column_major = node.get("storage_order", false)?;
    let op = if node.wants(1) { Pooling::MaxWithIndices { column_major } } else { Pooling::Max };
    b.add_many(pool(node, op)?, &[node.input(0)?])
}

pub fn average_pool(node: &Node, b: &mut Builder, x: Value) -> Result<Value> {
    b.add(pool(node, Pooling::Average { count_padding: node.get("count_include_pad", false)? })?, &[x])
}

pub fn global(b: &mut Builder, op: Reduction, x: Value) -> Result<Value> {
    let axes = axes_from(b, x, 2)?;
    b.add(Prim::Reduce { op, keep_dims: true }, &[x, axes])
}

pub type Sum<'a> = &'a dyn Fn(&mut Builder, Value) -> Result<Value>;

/// The `p`-norms of the groups of elements that `sum` adds up.
pub fn lp_norms(b: &mut Builder, x: Value, p: f32, sum: Sum) -> Result<Value> {
    ensure!(p > 0.0, "p must be positive, not {p}");
    if p == 2.0 {
        let squares = b.binary(Binary::Mul, x, x)?;
        let sums = sum(b, squares)?;
        return b.unary(Unary::Sqrt, sums);
    }
    let raise = |b: &mut Builder, x, power| if p == 1.0 { Ok(x) } else { b.binary_scalar(Binary::Pow, x, power) };
    let magnitudes = b.unary(Unary::Abs, x)?;
    let powers = raise(b, magnitudes, f64::from(p))?;
    let sums = sum(b, powers)?;
    raise(b, sums, 1.0 / f64::from(p))
}

fn lp(node: &Node, b: &mut Builder, sum: Sum) -> Result<Value> {
    let x = node.input(0)?;
    let wide = widened(b, x)?;
    let norms = lp_norms(b, wide, node.get("p", 2.0)?, sum)?;
    cast_like(b, norms, x)
}

fn unpool(node: &Node, b: &mut Builder) -> Result<Value> {
    let [x, indices] = node.inputs()?;
    let (kernel, window): (Vec<usize>, _) = (node.required("kernel_shape")?, window(node)?);
    window.check(kernel.len())?;
    let (Padding::Explicit(pads), []) = (&window.padding, &window.dilations[..]) else {
        bail!("it takes neither auto_pad nor dilations");
    };
    let (mut factors, mut extras) = (vec![1, 1], vec![0, 0]);
    for (axis, &size) in kernel.iter().enumerate() {
        let stride = window.strides.get(axis).map_or(1, |&stride| stride as i64);
        factors.push(stride);
        extras.push(size as i64 - stride - pads.get(axis).map_or(0, |&[before, after]| (before + after) as i64));
    }
    let shape = match node.optional(2) {
        Some(shape) => shape,
        None => {
            let (shape, factors, extras) = (b.shape(x)?, b.ints(&factors)?, b.ints(&extras)?);
            let strided = b.binary(Binary::Mul, shape, factors)?;
            b.binary(Binary::Add, strided, extras)?
        }
    };
    let empty = zeros(b, b.dtype(x), &[Size::List(shape)])?;
    let flat = [b.reshape_to(empty, &[-1])?, b.reshape_to(indices, &[-1])?, b.reshape_to(x, &[-1])?];
    let filled = b.add(Prim::ScatterElements { axis: 0, combine: None }, &flat)?;
    b.reshape(filled, shape)
}
