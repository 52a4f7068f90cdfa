//! `GridSample`, as a weighted gather of whole pixels for each tap.

use super::tools::{Size, cast_like, clamp, keep_where, reshape};
use crate::families::common::{along, gather, in_floats, positions, with_ranks};
use crate::table::{MICROSOFT, op};
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, DType, Dim, Fact, Prim, Result, Unary, Value, ensure};

pub const OPERATORS: &[Operator] = &[op("GridSample", 16, grid_sample), op("GridSample", 1, grid_sample).of(MICROSOFT)];

/// With an axis of one element, the taps of a point could outnumber the image's elements many times over.
pub const MAX_SAMPLED_AXES: usize = 6;
/// With more axes, the taps are too many to keep a few nodes for each.
const MAX_EXPANDED_AXES: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Nearest,
    Linear,
    Cubic,
}

/// What lies beyond an image's edge.
#[derive(Clone, Copy, PartialEq)]
enum Beyond {
    Zeros,
    Border,
    Reflection,
}

#[derive(Clone, Copy)]
struct Sampler {
    mode: Mode,
    beyond: Beyond,
    /// Whether the edges pass through the outermost samples, or half a step outside them.
    align_corners: bool,
}

/// One of the pixels that each point is made of. Each member is `[batch, points.., 1]`.
#[derive(Clone, Copy)]
struct Tap {
    index: Value,
    weight: Value,
    is_inside: Value,
}

fn grid_sample(node: &Node, b: &mut Builder) -> Result<Value> {
    let (linear, cubic) = (Mode::Linear, Mode::Cubic);
    let modes =
        [("linear", linear), ("bilinear", linear), ("nearest", Mode::Nearest), ("cubic", cubic), ("bicubic", cubic)];
    let paddings = [("zeros", Beyond::Zeros), ("border", Beyond::Border), ("reflection", Beyond::Reflection)];
    let (mode, beyond) = (node.choice("mode", &modes)?, node.choice("padding_mode", &paddings)?);
    let sampler = Sampler { mode, beyond, align_corners: node.get("align_corners", false)? };
    let inputs @ [x, _] = node.inputs()?;
    let sample =
        move |b: &mut Builder, inputs: &[Value]| in_floats(b, inputs[0], &|b, x| sampler.sample(b, x, inputs[1]));
    match b.fact(x).rank() {
        Some(rank) if rank > 2 + MAX_EXPANDED_AXES => {
            let result = vec![Fact::ranked(b.dtype(x), rank)];
            Ok(b.deferred(&inputs, result, move |b, inputs| Ok(vec![sample(b, inputs)?]))?[0])
        }
        _ => with_ranks(b, &inputs, b.dtype(x), move |b, inputs, _| sample(b, inputs)),
    }
}

impl Sampler {
    fn sample(self, b: &mut Builder, x: Value, grid: Value) -> Result<Value> {
        let [shape, points] = [x, grid].map(|value| b.fact(value).shape.clone().unwrap_or_default());
        let rank = shape.len();
        let fits = rank > 2 && rank == points.len() && !shape[0].differs(points[0]);
        ensure!(
            fits && !points[rank - 1].differs(Dim::from(rank - 2)),
            "a grid of shape {points:?} does not suit an input of shape {shape:?}"
        );
        ensure!(rank - 2 <= MAX_SAMPLED_AXES, "the limit is {MAX_SAMPLED_AXES} spatial axes");
        let (axes, grid_shape) = (rank as i64 - 2, b.shape(grid)?);
        // Checks the sizes that only a run brings.
        let sizes = [Size::Of(x, 0), Size::List(b.slice(grid_shape, 0, 1, -1)?), Size::Is(axes)];
        let grid = reshape(b, grid, &sizes)?;
        let grid = b.cast(grid, DType::F32)?;

        let images = positions(b, x, 0)?;
        let images = b.cast(images, DType::I32)?;
        let (weight, is_inside) = (b.scalar(DType::F32, 1.0)?, b.scalar(DType::Bool, 1.0)?);
        let mut taps = vec![Tap { index: along(b, images, rank - 1)?, weight, is_inside }];
        for axis in 0..axes {
            // A point's coordinates start with the last axis.
            let (size, fractions) = (b.dim(x, 2 + axis)?, b.slice(grid, -1, axes - 1 - axis, axes - axis)?);
            let (own, size) = (self.taps(b, fractions, size)?, b.cast(size, DType::I32)?);
            for outer in std::mem::take(&mut taps) {
                let start = b.binary(Binary::Mul, outer.index, size)?;
                for tap in &own {
                    taps.push(Tap {
                        index: b.binary(Binary::Add, start, tap.index)?,
                        weight: b.binary(Binary::Mul, tap.weight, outer.weight)?,
                        is_inside: b.binary(Binary::And, tap.is_inside, outer.is_inside)?,
                    });
                }
            }
        }

        let pixels = b.transpose(x, &Vec::from_iter([0].into_iter().chain(2..rank).chain([1])))?;
        let pixels = b.add(Prim::Flatten { axis: -1 }, &[pixels])?;
        let mut sum = None;
        for tap in taps {
            let (index, weight) = (b.squeeze(tap.index, &[-1])?, cast_like(b, tap.weight, x)?);
            let read = gather(b, pixels, index, 0)?;
            let term = b.binary(Binary::Mul, read, weight)?;
            // No weight would cancel an infinity in the pixel that stands in for one outside.
            let term = keep_where(b, tap.is_inside, term, 0.0)?;
            sum = Some(sum.map_or(Ok(term), |sum| b.binary(Binary::Add, sum, term))?);
        }
        b.transpose(sum.unwrap_or(x), &Vec::from_iter([0, rank - 1].into_iter().chain(1..rank - 1)))
    }

    /// The taps along one axis. Positions are in float32, as elsewhere: the last bit decides which neighbour is nearest.
    fn taps(self, b: &mut Builder, fractions: Value, size: Value) -> Result<Vec<Tap>> {
        let size = b.cast(size, DType::F32)?;
        let (last, doubled) = (b.binary_scalar(Binary::Sub, size, 1.0)?, b.binary_scalar(Binary::Add, fractions, 1.0)?);
        let span = if self.align_corners { last } else { size };
        let position = b.binary(Binary::Mul, doubled, span)?;
        let position = b.binary_scalar(Binary::Sub, position, if self.align_corners { 0.0 } else { 1.0 })?;
        let mut position = b.binary_scalar(Binary::Mul, position, 0.5)?;
        // As in PyTorch, a cubic brings back only its taps. They overshoot just outside a border.
        if self.beyond == Beyond::Border && self.mode != Mode::Cubic {
            position = within(b, position, last)?;
        }
        let first = b.unary(if self.mode == Mode::Nearest { Unary::Round } else { Unary::Floor }, position)?;
        let after = b.binary(Binary::Sub, position, first)?;
        let before = b.unary(Unary::Affine(-1.0, 1.0), after)?;
        let weights = match self.mode {
            Mode::Nearest => vec![(0.0, b.scalar(DType::F32, 1.0)?)],
            Mode::Linear => vec![(0.0, before), (1.0, after)],
            Mode::Cubic => {
                let ([near, far], [next_near, next_far]) = (cubic(b, after, before)?, cubic(b, before, after)?);
                vec![(-1.0, far), (0.0, near), (1.0, next_near), (2.0, next_far)]
            }
        };
        let tap = |(offset, weight): (f64, Value)| {
            let mut source = b.binary_scalar(Binary::Add, first, offset)?;
            if self.beyond == Beyond::Reflection {
                source = reflected(b, source, span, if self.align_corners { 0.0 } else { 0.5 })?;
            }
            let nearest = within(b, source, last)?;
            // False for NaN too, which must not become an index.
            let is_inside =
                b.binary(Binary::Equal, nearest, if self.beyond == Beyond::Zeros { source } else { nearest })?;
            let index = keep_where(b, is_inside, nearest, 0.0)?;
            Ok(Tap { index: b.cast(index, DType::I32)?, weight, is_inside })
        };
        weights.into_iter().map(tap).collect()
    }
}

fn within(b: &mut Builder, position: Value, last: Value) -> Result<Value> {
    let raised = b.binary_scalar(Binary::Max, position, 0.0)?;
    b.binary(Binary::Min, raised, last)
}

/// Folds a position between two mirrors, which stand `span` apart from `-margin` on.
fn reflected(b: &mut Builder, position: Value, span: Value, margin: f64) -> Result<Value> {
    let span = clamp(b, span, [1.0, f64::INFINITY])?;
    let (period, moved) = (b.binary(Binary::Add, span, span)?, b.binary_scalar(Binary::Add, position, margin)?);
    let turns = b.binary(Binary::Div, moved, period)?;
    let turns = b.unary(Unary::Round, turns)?;
    let passed = b.binary(Binary::Mul, turns, period)?;
    let offset = b.binary(Binary::Sub, moved, passed)?;
    let distance = b.unary(Unary::Abs, offset)?;
    b.binary_scalar(Binary::Sub, distance, margin)
}

/// Keys's weights, with a coefficient of -0.75, for the samples at `distance` and one further. `rest` is `1 - distance`.
fn cubic(b: &mut Builder, distance: Value, rest: Value) -> Result<[Value; 2]> {
    let (square, slope) = (b.binary(Binary::Mul, distance, distance)?, b.unary(Unary::Affine(1.25, -2.25), distance)?);
    let drop = b.binary(Binary::Mul, slope, square)?;
    let (rest, scaled) = (b.binary(Binary::Mul, rest, rest)?, b.binary_scalar(Binary::Mul, distance, -0.75)?);
    Ok([b.binary_scalar(Binary::Add, drop, 1.0)?, b.binary(Binary::Mul, scaled, rest)?])
}
