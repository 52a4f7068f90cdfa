//! Views, joins, pads, gathers and scatters.

use crate::drafts::{ONE, fixed};
use crate::grower::{Grower, Kind, Kind::*, Motif};
use weft_graph::{Binary, PadMode, Prim, Value};

pub const MOTIFS: &[(Kind, Motif)] = &[
    (Exact, transpose),
    (Exact, transpose),
    (Exact, reshape),
    (Exact, reshape),
    (Exact, slice),
    (Exact, slice),
    (Exact, expand),
    (Exact, pad),
    (Exact, gather),
    (Exact, gather_by_tuple),
    (Smooth, concat),
    (Smooth, scatter),
];

fn transpose(g: &Grower, x: Value) -> Option<Value> {
    g.transpose(x, &g.shuffled(g.sizes(x).len()))
}

fn reshape(g: &Grower, x: Value) -> Option<Value> {
    let (rank, axis) = (g.sizes(x).len(), g.any_axis(x)?);
    let sizes = |axes: std::ops::Range<usize>| axes.map(|axis| g.dim(x, axis as i64)).collect::<Option<Vec<_>>>();
    let to = |lists: &[Vec<Value>]| g.add(Prim::Reshape { allow_zero: true }, &[x, g.joined(&lists.concat())?]);
    match g.between(0..=5) {
        0 => g.add(Prim::Flatten { axis: g.written(x, axis) }, &[x]),
        1 => g.with_list(Prim::Unsqueeze, x, &[g.between(0..=rank) as i64]),
        2 => g.with_list(Prim::Squeeze, x, &[g.sizes(x).iter().position(|&size| size == ONE)? as i64]),
        3 => to(&[sizes(0..axis)?, vec![g.ints(&[g.between(2..=3) as i64, -1])], sizes(axis + 1..rank)?]),
        4 => {
            let merged = g.times(g.dim(x, axis as i64)?, g.dim(x, axis as i64 + 1)?)?;
            to(&[sizes(0..axis)?, vec![merged], sizes(axis + 2..rank)?])
        }
        _ => to(&[sizes(axis..rank)?, sizes(0..axis)?]),
    }
}

fn slice(g: &Grower, x: Value) -> Option<Value> {
    let axis = g.any_axis(x)?;
    let (skipped, step) = (g.pick(&[0, 0, 1, 2]), g.pick(&[1, 1, 1, 2, 3, -1, -2]));
    let (start, end) = match (step > 0, g.between(0..=3)) {
        (true, 0) => (skipped, g.binary(Binary::Sub, g.dim(x, axis as i64)?, g.ints(&[g.between(0..=1) as i64]))?),
        (true, _) => (skipped, g.ints(&[g.pick(&[i64::MAX, i64::MAX, -1, 5])])),
        (false, _) => (-1 - skipped, g.ints(&[g.pick(&[i64::MIN, 0])])),
    };
    let y = g.add(Prim::Slice, &[x, g.ints(&[start]), end, g.ints(&[g.written(x, axis)]), g.ints(&[step])])?;
    (!g.sizes(y)[axis].contains(&0) || g.one_in(10)).then_some(y)
}

fn expand(g: &Grower, x: Value) -> Option<Value> {
    let mut sizes: Vec<_> = g.sizes(x).into_iter().map(|size| if size == ONE { g.axis() } else { size }).collect();
    sizes.splice(..0, g.one_in(2).then(|| g.axis()));
    g.add(Prim::Expand, &[x, g.add(Prim::Shape, &[g.operand(&sizes)?])?])
}

fn pad(g: &Grower, x: Value) -> Option<Value> {
    let mode = g.pick(&[PadMode::Constant, PadMode::Constant, PadMode::Reflect, PadMode::Edge, PadMode::Wrap]);
    let pads: Vec<i64> = (0..2 * g.sizes(x).len()).map(|_| g.pick(&[0, 0, 0, 0, 0, 1, 2, -1])).collect();
    g.add(Prim::Pad(mode), &[x, g.ints(&pads), g.number(g.pick(&[0.0, 1.5]))])
}

fn concat(g: &Grower, x: Value) -> Option<Value> {
    let (axis, mut parts) = (g.any_axis(x)?, vec![x]);
    for _ in 0..g.between(1..=2) {
        let mut sizes = g.sizes(x);
        sizes[axis] = g.pick(&[sizes[axis], g.axis()]);
        parts.insert(g.between(0..=parts.len()), g.partner(&sizes)?);
    }
    g.add(Prim::Concat { axis: g.written(x, axis) }, &parts)
}

fn gather(g: &Grower, x: Value) -> Option<Value> {
    let (axis, mut sizes) = (g.any_axis(x)?, g.sizes(x));
    let bound = std::mem::replace(&mut sizes[axis], g.axis());
    if g.one_in(3) {
        return g.add(Prim::GatherElements { axis: g.written(x, axis) }, &[x, g.indices(&sizes, bound)?]);
    }
    let indices = g.indices(&[g.axis(), g.axis()][..g.between(0..=2)], bound)?;
    g.add(Prim::Gather { axis: g.written(x, axis) }, &[x, indices])
}

/// Tuples that index the first few axes of `x`.
fn tuples(g: &Grower, x: Value) -> Option<Value> {
    let axes = &g.sizes(x)[..=g.any_axis(x)?];
    g.indices(&[g.axis(), fixed(axes.len())], fixed(*axes.as_flattened().iter().min()?))
}

fn gather_by_tuple(g: &Grower, x: Value) -> Option<Value> {
    g.add(Prim::GatherNd { batch_dims: 0 }, &[x, tuples(g, x)?])
}

fn scatter(g: &Grower, x: Value) -> Option<Value> {
    let combine = g.pick(&[None, None, Some(Binary::Add), Some(Binary::Max)]);
    if g.one_in(2) {
        let indices = tuples(g, x)?;
        let updates = g.sizes(g.add(Prim::GatherNd { batch_dims: 0 }, &[x, indices])?);
        return g.add(Prim::ScatterNd { combine }, &[x, indices, g.partner(&updates)?]);
    }
    let (axis, mut sizes) = (g.any_axis(x)?, g.sizes(x));
    let bound = std::mem::replace(&mut sizes[axis], g.axis());
    g.add(Prim::ScatterElements { axis: axis as i64, combine }, &[x, g.indices(&sizes, bound)?, g.partner(&sizes)?])
}
