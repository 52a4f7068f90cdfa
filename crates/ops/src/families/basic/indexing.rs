//! Operators that move elements to or from the places that another tensor names.

use crate::families::common::{along, expand_like, gather, positions, widened, with_ranks};
use crate::table::op;
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, DType, Prim, Result, Value, ensure, geometry};

pub const OPERATORS: &[Operator] = &[
    op("Gather", 1, |node, b| gather(b, node.input(0)?, node.input(1)?, node.get("axis", 0)?)),
    op("GatherElements", 11, |node, b| {
        b.add(Prim::GatherElements { axis: node.get("axis", 0)? }, &node.inputs::<2>()?)
    }),
    op("GatherND", 11, |node, b| {
        b.add(Prim::GatherNd { batch_dims: node.get("batch_dims", 0)? }, &node.inputs::<2>()?)
    }),
    op("ReverseSequence", 10, reverse_sequence),
    op("Scatter", 9, scatter_elements),
    op("ScatterElements", 11, scatter_elements),
    op("ScatterND", 11, |node, b| scatter(node, b, &|combine| Prim::ScatterNd { combine })),
    op("TensorScatter", 24, tensor_scatter),
];

fn scatter_elements(node: &Node, b: &mut Builder) -> Result<Value> {
    let axis = node.get("axis", 0)?;
    scatter(node, b, &|combine| Prim::ScatterElements { axis, combine })
}

fn scatter(node: &Node, b: &mut Builder, prim: &dyn Fn(Option<Binary>) -> Prim) -> Result<Value> {
    use Binary::{Add, Max, Min, Mul};
    let reductions = [
        ("none", None),
        ("add", Some(Add)),
        ("mul", Some(Mul)),
        ("max", Some(Max)),
        ("min", Some(Min)),
        ("mean", Some(Add)),
    ];
    let prim = prim(node.choice("reduction", &reductions)?);
    match node.get("reduction", "")? {
        "mean" => scatter_mean(b, prim, node.inputs()?),
        _ => b.add(prim, &node.inputs::<3>()?),
    }
}

/// Averages each element with the updates that reach it. Integers round down.
fn scatter_mean(b: &mut Builder, adding: Prim, [x, indices, updates]: [Value; 3]) -> Result<Value> {
    let dtype = b.dtype(x);
    ensure!(dtype.is_float() || dtype.is_integer(), "{dtype} has no mean");
    let mut widen = |x| if dtype.is_integer() && dtype.bits() < 64 { b.cast(x, DType::I64) } else { widened(b, x) };
    let (x, updates) = (widen(x)?, widen(updates)?);
    let one = b.scalar_like(x, 1.0)?;
    let ones = [expand_like(b, one, x)?, indices, expand_like(b, one, updates)?];
    let (mut sums, counts) = (b.add(adding.clone(), &[x, indices, updates])?, b.add(adding, &ones)?);
    if dtype.is_integer() {
        let remainders = b.binary(Binary::Mod, sums, counts)?;
        sums = b.binary(Binary::Sub, sums, remainders)?;
    }
    let means = b.binary(Binary::Div, sums, counts)?;
    b.cast(means, dtype)
}

/// Gathers by pairs of a time and a batch entry.
fn reverse_sequence(node: &Node, b: &mut Builder) -> Result<Value> {
    let [x, lengths] = node.inputs()?;
    let (batch_axis, time_axis) = (node.get("batch_axis", 1)?, node.get("time_axis", 0)?);
    ensure!(matches!((batch_axis, time_axis), (0, 1) | (1, 0)), "the batch and time axes must be 0 and 1");
    let (lengths, batch) = (b.cast(lengths, DType::I64)?, b.dim(x, batch_axis)?);
    let lengths = b.reshape(lengths, batch)?;
    let (entries, times) = (positions(b, x, batch_axis)?, positions(b, x, time_axis)?);
    let mut turn = |list, axis: i64| along(b, list, 2 - axis as usize);
    let (lengths, entries, times) = (turn(lengths, batch_axis)?, turn(entries, batch_axis)?, turn(times, time_axis)?);
    let last = b.binary_scalar(Binary::Sub, lengths, 1.0)?;
    let (is_within, mirrored) = (b.binary(Binary::Less, times, lengths)?, b.binary(Binary::Sub, last, times)?);
    let times = b.select(is_within, mirrored, times)?;
    let entries = expand_like(b, entries, times)?;
    let pairs = b.concat(&if time_axis == 0 { [times, entries] } else { [entries, times] }, 2)?;
    b.add(Prim::GatherNd { batch_dims: 0 }, &[x, pairs])
}

/// Writes a run of steps into a cache, at a place of its own for each batch entry.
fn tensor_scatter(node: &Node, b: &mut Builder) -> Result<Value> {
    let [cache, update] = node.inputs()?;
    let (axis, wraps) = (node.get("axis", -2)?, node.choice("mode", &[("linear", false), ("circular", true)])?);
    let starts = match node.optional(2) {
        Some(starts) => b.cast(starts, DType::I64)?,
        None => b.ints(&[0])?,
    };
    with_ranks(b, &[cache, update, starts], b.dtype(cache), move |b, inputs, ranks| {
        let (cache, update, last) = (inputs[0], inputs[1], geometry::axis(-1, ranks[0])?);
        let index = geometry::axis(axis, ranks[0])?;
        ensure!(index > 0, "the sequence axis cannot be the batch axis");
        let steps = positions(b, update, axis)?;
        let (starts, steps) = (along(b, inputs[2], last)?, along(b, steps, last - index)?);
        let mut places = b.binary(Binary::Add, starts, steps)?;
        if wraps {
            let capacity = b.dim(cache, axis)?;
            places = b.binary(Binary::Mod, places, capacity)?;
        }
        let places = expand_like(b, places, update)?;
        b.add(Prim::ScatterElements { axis, combine: None }, &[cache, places, update])
    })
}
