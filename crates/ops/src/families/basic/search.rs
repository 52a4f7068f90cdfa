//! Operators whose results' sizes depend on their inputs' elements.

use crate::families::common::{gather, host, int_list, zero_like};
use crate::table::{multi, op};
use crate::{Node, Operator};
use std::cmp::Ordering;
use weft_graph::{Binary, Builder, DType, Dim, Fact, Result, Tensor, Value, ensure, geometry, try_collect, try_filled};

pub const OPERATORS: &[Operator] = &[
    op("Compress", 9, compress),
    op("NonZero", 9, |node, b| non_zero(b, node.input(0)?)),
    multi("Unique", 11, unique),
];

fn non_zero(b: &mut Builder, x: Value) -> Result<Value> {
    let zero = zero_like(b, x)?;
    let is_zero = b.binary(Binary::Equal, x, zero)?;
    let rank = b.fact(x).rank().map_or(Dim::UNKNOWN, Dim::from);
    host(b, &[is_zero], Fact::new(DType::I64, Some(vec![rank, Dim::UNKNOWN])), |inputs| {
        let (shape, is_zero) = (inputs[0].shape(), inputs[0].bytes());
        let found = || (0..is_zero.len()).filter(|&at| is_zero[at] == 0);
        let count = found().count();
        let mut result = Tensor::zeros(DType::I64, &[shape.len(), count])?;
        let coordinates = result.view_mut::<i64>();
        for (column, mut at) in found().enumerate() {
            for (axis, size) in shape.iter().enumerate().rev() {
                coordinates[axis * count + column] = (at % size) as i64;
                at /= size;
            }
        }
        Ok(result)
    })
}

/// The input and the axis to work along. With no axis, the input is flattened.
fn along_axis(node: &Node, b: &mut Builder) -> Result<(Value, i64)> {
    let x = node.input(0)?;
    Ok(match node.maybe("axis")? {
        Some(axis) => (x, axis),
        None => (b.reshape_to(x, &[-1])?, 0),
    })
}

fn compress(node: &Node, b: &mut Builder) -> Result<Value> {
    let (x, axis) = along_axis(node, b)?;
    let condition = b.reshape_to(node.input(1)?, &[-1])?;
    let kept = non_zero(b, condition)?;
    let kept = b.squeeze(kept, &[0])?;
    gather(b, x, kept, axis)
}

fn unique(node: &Node, b: &mut Builder) -> Result<Vec<Value>> {
    let ((x, axis), sorted) = (along_axis(node, b)?, node.get("sorted", true)?);
    ensure!(!b.dtype(x).is_container(), "it takes a tensor");
    let facts = vec![Fact::ranked(DType::I64, 1); 3];
    let mut outputs = b.host(&[x], facts, move |inputs| group(&inputs[0], axis, sorted))?;
    outputs.insert(0, gather(b, x, outputs[0], axis)?);
    Ok(outputs)
}

/// NaNs come last, and are equal.
fn compare(x: &Tensor, a: usize, b: usize) -> Ordering {
    match x.dtype() {
        DType::String => x.strings()[a].cmp(&x.strings()[b]),
        DType::U64 => x.view::<u64>()[a].cmp(&x.view()[b]),
        dtype if dtype.is_float() => {
            let (a, b) = (x.float_at(a), x.float_at(b));
            a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
        }
        _ => x.int_at(a).cmp(&x.int_at(b)),
    }
}

/// Groups the equal slices along an axis. Gives each group's first slice, each slice's group, and each group's size.
fn group(x: &Tensor, axis: i64, sorted: bool) -> Result<Vec<Tensor>> {
    let axis = geometry::axis(axis, x.rank())?;
    let (size, run) = (x.shape()[axis], geometry::strides(x.shape())[axis]);
    let compare_slices = |a: usize, b: usize| {
        let offsets = (0..x.count() / size).map(|at| at / run * size * run + at % run);
        let mut orders = offsets.map(|offset| compare(x, offset + a * run, offset + b * run));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    let mut order = try_collect(0..size)?;
    order.sort_unstable_by(|&a, &b| compare_slices(a, b).then(a.cmp(&b)));
    let mut leaders = try_filled(0, size)?;
    for members in order.chunk_by(|&a, &b| compare_slices(a, b).is_eq()) {
        members.iter().for_each(|&member| leaders[member] = members[0]);
    }
    let (mut firsts, mut groups, mut counts) = (try_filled(0, size)?, try_filled(0, size)?, try_filled(0, size)?);
    let mut found = 0;
    // In either order, a group's leader comes before its other members.
    for slice in (0..size).map(|at| if sorted { order[at] } else { at }) {
        if leaders[slice] == slice {
            (firsts[found], groups[slice]) = (slice as i64, found as i64);
            found += 1;
        }
        groups[slice] = groups[leaders[slice]];
        counts[groups[slice] as usize] += 1;
    }
    [&firsts[..found], &groups, &counts[..found]].into_iter().map(int_list).collect()
}
