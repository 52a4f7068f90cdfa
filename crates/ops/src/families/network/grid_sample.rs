//! `GridSample`: where a grid's points lie in the image, and which pixels each is made of.

use super::interpolation::{Tap, interpolate, linear_taps, sampling, within};
use super::tools::{Size, clamp, pick, reshape};
use crate::families::common::in_floats;
use crate::table::{MICROSOFT, op};
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, DType, Dim, Result, Unary, Value, ensure};

pub const OPERATORS: &[Operator] = &[op("GridSample", 16, grid_sample), op("GridSample", 1, grid_sample).of(MICROSOFT)];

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

fn grid_sample(node: &Node, b: &mut Builder) -> Result<Value> {
    let (linear, cubic) = (Mode::Linear, Mode::Cubic);
    let modes =
        [("linear", linear), ("bilinear", linear), ("nearest", Mode::Nearest), ("cubic", cubic), ("bicubic", cubic)];
    let paddings = [("zeros", Beyond::Zeros), ("border", Beyond::Border), ("reflection", Beyond::Reflection)];
    let (mode, beyond) = (node.choice("mode", &modes)?, node.choice("padding_mode", &paddings)?);
    let sampler = Sampler { mode, beyond, align_corners: node.get("align_corners", false)? };
    sampling(b, &node.inputs::<2>()?, move |b, inputs| in_floats(b, inputs[0], &|b, x| sampler.sample(b, x, inputs[1])))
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
        let (axes, grid_shape) = (rank as i64 - 2, b.shape(grid)?);
        // Checks the sizes that only a run brings.
        let sizes = [Size::Of(x, 0), Size::List(b.slice(grid_shape, 0, 1, -1)?), Size::Is(axes)];
        let grid = reshape(b, grid, &sizes)?;
        let grid = b.cast(grid, DType::F32)?;
        let mut taps = Vec::new();
        for axis in 0..axes {
            // A point's coordinates start with the last axis.
            let (size, fractions) = (b.dim(x, 2 + axis)?, pick(b, grid, -1, axes - 1 - axis)?);
            taps.push(self.taps(b, fractions, size)?);
        }
        interpolate(b, x, &taps)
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
        let mut taps = match self.mode {
            Mode::Nearest => vec![Tap { source: b.unary(Unary::Round, position)?, weight: b.scalar(DType::F32, 1.0)? }],
            _ => linear_taps(b, position)?.to_vec(),
        };
        if let (Mode::Cubic, &[first, next]) = (self.mode, &taps[..]) {
            let (after, before) = (next.weight, first.weight);
            let ([near, far], [next_near, next_far]) = (cubic(b, after, before)?, cubic(b, before, after)?);
            taps = vec![
                Tap { source: b.binary_scalar(Binary::Sub, first.source, 1.0)?, weight: far },
                Tap { weight: near, ..first },
                Tap { weight: next_near, ..next },
                Tap { source: b.binary_scalar(Binary::Add, first.source, 2.0)?, weight: next_far },
            ];
        }
        for Tap { source, .. } in &mut taps {
            if self.beyond == Beyond::Reflection {
                *source = reflected(b, *source, span, if self.align_corners { 0.0 } else { 0.5 })?;
            }
            if self.beyond != Beyond::Zeros {
                *source = within(b, *source, last)?;
            }
        }
        Ok(taps)
    }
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
