//! Reading an image between its pixels, as a weighted gather of whole pixels for each tap.

use super::tools::{cast_like, keep_where};
use crate::families::common::{along, gather, positions, with_ranks};
use weft_graph::{Binary, Builder, DType, Fact, PadMode, Prim, Result, Unary, Value, ensure};

/// With an axis of one element, the taps of a point could outnumber the image's elements many times over.
const MAX_SAMPLED_AXES: usize = 6;
/// With more axes, the taps are too many to keep a few nodes for each.
const MAX_EXPANDED_AXES: usize = 3;

/// One of the whole positions that each point is made of, and its weight. Both broadcast to `[batch, points..]`.
#[derive(Clone, Copy)]
pub struct Tap {
    pub source: Value,
    pub weight: Value,
}

/// Calls `sample` once the rank of each input is known. The first is the image, whose type and rank the result has.
pub fn sampling(
    b: &mut Builder,
    inputs: &[Value],
    sample: impl Fn(&mut Builder, &[Value]) -> Result<Value> + 'static,
) -> Result<Value> {
    let dtype = b.dtype(inputs[0]);
    let checked = move |b: &mut Builder, inputs: &[Value]| {
        ensure!(b.fact(inputs[0]).rank() <= Some(2 + MAX_SAMPLED_AXES), "the limit is {MAX_SAMPLED_AXES} spatial axes");
        sample(b, inputs)
    };
    match b.fact(inputs[0]).rank() {
        Some(rank) if rank > 2 + MAX_EXPANDED_AXES => {
            Ok(b.deferred(inputs, vec![Fact::ranked(dtype, rank)], move |b, inputs| Ok(vec![checked(b, inputs)?]))?[0])
        }
        _ => with_ranks(b, inputs, dtype, move |b, inputs, _| checked(b, inputs)),
    }
}

pub fn within(b: &mut Builder, position: Value, last: Value) -> Result<Value> {
    let raised = b.binary_scalar(Binary::Max, position, 0.0)?;
    b.binary(Binary::Min, raised, last)
}

/// The two neighbours of a position.
pub fn linear_taps(b: &mut Builder, position: Value) -> Result<[Tap; 2]> {
    let first = b.unary(Unary::Floor, position)?;
    let after = b.binary(Binary::Sub, position, first)?;
    let (before, next) = (b.unary(Unary::Affine(-1.0, 1.0), after)?, b.binary_scalar(Binary::Add, first, 1.0)?);
    Ok([Tap { source: first, weight: before }, Tap { source: next, weight: after }])
}

/// `x` at the points that the taps of each of its spatial `axes` give, as `[batch, channels, points..]`. A tap beyond an
/// edge, or at NaN, counts as zero.
pub fn interpolate(b: &mut Builder, x: Value, axes: &[Vec<Tap>]) -> Result<Value> {
    let (rank, points) = (axes.len() + 2, b.fact(axes[0][0].source).rank().unwrap_or(1));
    let images = positions(b, x, 0)?;
    let images = b.cast(images, DType::I32)?;
    let mut taps = vec![Tap { source: along(b, images, points - 1)?, weight: b.scalar_like(x, 1.0)? }];
    for (axis, own) in (2..).zip(axes) {
        let size = b.dim(x, axis)?;
        let own = own.iter().map(|&tap| indexed(b, tap, size, x)).collect::<Result<Vec<_>>>()?;
        let padded = b.binary_scalar(Binary::Add, size, 1.0)?;
        let padded = b.cast(padded, DType::I32)?;
        for outer in std::mem::take(&mut taps) {
            let start = b.binary(Binary::Mul, outer.source, padded)?;
            for tap in &own {
                taps.push(Tap {
                    source: b.binary(Binary::Add, start, tap.source)?,
                    weight: b.binary(Binary::Mul, tap.weight, outer.weight)?,
                });
            }
        }
    }

    // Each axis ends in a zero for the taps outside, since no weight would cancel an infinity in a real pixel.
    let pads = Vec::from_iter((0..2 * rank).map(|at| i64::from(at >= rank + 2)));
    let inputs = [x, b.ints(&pads)?, b.scalar_like(x, 0.0)?];
    let pixels = b.add(Prim::Pad(PadMode::Constant), &inputs)?;
    let pixels = b.transpose(pixels, &Vec::from_iter([0].into_iter().chain(2..rank).chain([1])))?;
    let pixels = b.add(Prim::Flatten { axis: -1 }, &[pixels])?;
    let mut sum = None;
    for tap in taps {
        let (read, weight) = (gather(b, pixels, tap.source, 0)?, b.unsqueeze(tap.weight, &[-1])?);
        let term = b.binary(Binary::Mul, read, weight)?;
        sum = Some(sum.map_or(Ok(term), |sum| b.binary(Binary::Add, sum, term))?);
    }
    b.transpose(sum.unwrap_or(x), &Vec::from_iter([0, points].into_iter().chain(1..points)))
}

/// The tap with an int32 source, which is `size` if it was outside, and a weight in the type of `x`.
fn indexed(b: &mut Builder, Tap { source, weight }: Tap, size: Value, x: Value) -> Result<Tap> {
    let size = cast_like(b, size, source)?;
    let nearest = within(b, source, size)?;
    // False for NaN too, which must not become an index.
    let is_inside = b.binary(Binary::Equal, nearest, source)?;
    let (source, weight) = (b.select(is_inside, source, size)?, keep_where(b, is_inside, weight, 0.0)?);
    Ok(Tap { source: b.cast(source, DType::I32)?, weight: cast_like(b, weight, x)? })
}
