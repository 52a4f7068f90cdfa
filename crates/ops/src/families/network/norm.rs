//! Normalisations.

use super::pool::lp_norms;
use super::tools::{
    Size, axes_from, cast_like, combine, keep_where, on_axis, positive, reshape, reshape_like, scaled, trailing,
};
use crate::families::common::widened;
use crate::table::{multi, op};
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, DType, Padding, Pooling, Prim, Reduction, Result, Unary, Value, Window};

pub const OPERATORS: &[Operator] = &[
    multi("BatchNormalization", 1, batch),
    op("InstanceNormalization", 1, |node, b| per_channel(node, b, node.input(0)?, None)),
    op("GroupNormalization", 18, group),
    // ONNX Runtime wrote it into optimised models long before opset 17 defined it.
    multi("LayerNormalization", 1, |node, b| layer(node, b, true)),
    multi("RMSNormalization", 23, |node, b| layer(node, b, false)),
    // ONNX Runtime's name for the same, which it keeps in the standard domain.
    multi("SimplifiedLayerNormalization", 1, |node, b| layer(node, b, false)),
    op("LpNormalization", 1, lp),
    op("LRN", 1, local_response),
    op("MeanVarianceNormalization", 1, |node, b| {
        let axes: &[i64] = if node.get("across_channels", false)? { &[0, 1, 2, 3] } else { &[0, 2, 3] };
        mean_variance(node, b, node.get("axes", axes)?, node.get("normalize_variance", true)?)
    }),
];

const EPSILON: f32 = 1e-5;

/// The settings of a norm over trailing axes.
#[derive(Clone, Copy)]
pub struct Norm {
    pub axis: i64,
    pub epsilon: f32,
    pub center: bool,
}

impl Norm {
    /// The result has the type of `scale`.
    pub fn apply(self, b: &mut Builder, x: Value, scale: Value, bias: Option<Value>) -> Result<Value> {
        let normed = b.add(Prim::Norm { axis: self.axis, epsilon: self.epsilon, center: self.center }, &[x])?;
        let normed = cast_like(b, normed, scale)?;
        let y = b.binary(Binary::Mul, normed, scale)?;
        combine(b, Binary::Add, y, bias)
    }

    /// The mean, and the reciprocal of the deviation.
    pub fn statistics(self, b: &mut Builder, x: Value, dtype: DType) -> Result<[Value; 2]> {
        let (x, axes) = (widened(b, x)?, axes_from(b, x, self.axis)?);
        let Moments { mean, variance, .. } = moments(b, x, Some(axes), self.center)?;
        let deviation = deviation(b, variance, self.epsilon)?;
        let inverse = b.unary(Unary::Reciprocal, deviation)?;
        Ok([b.cast(mean, dtype)?, b.cast(inverse, dtype)?])
    }
}

struct Moments {
    mean: Value,
    centered: Value,
    variance: Value,
}

/// Without `center`, the variance is about zero.
fn moments(b: &mut Builder, x: Value, axes: Option<Value>, center: bool) -> Result<Moments> {
    let average = |b: &mut Builder, x| {
        b.add(Prim::Reduce { op: Reduction::Mean, keep_dims: true }, &Vec::from_iter([x].into_iter().chain(axes)))
    };
    let mean = average(b, x)?;
    let centered = combine(b, Binary::Sub, x, center.then_some(mean))?;
    let squares = b.binary(Binary::Mul, centered, centered)?;
    Ok(Moments { mean, centered, variance: average(b, squares)? })
}

fn deviation(b: &mut Builder, variance: Value, epsilon: f32) -> Result<Value> {
    let raised = b.binary_scalar(Binary::Add, variance, epsilon.into())?;
    b.unary(Unary::Sqrt, raised)
}

fn batch(node: &Node, b: &mut Builder) -> Result<Vec<Value>> {
    // Before opset 14, it is asking for the statistics that means training.
    node.ignore(&["is_test"]);
    let is_training = node.get("training_mode", node.opset < 14 && node.wants(1))?;
    let (momentum, is_spatial) = (node.get("momentum", 0.9)?, node.get("spatial", true)?);
    let inputs @ [input, ..] = node.inputs::<5>()?;
    let x = widened(b, input)?;
    let mut wide = inputs;
    for value in &mut wide[1..] {
        *value = cast_like(b, *value, x)?;
    }
    let [_, scale, bias, mut mean, mut variance] = wide;
    let mut running = Vec::new();
    if is_training {
        let (first, later) = (b.ints(&[0])?, axes_from(b, x, 2)?);
        let axes = if is_spatial { b.concat(&[first, later], 0)? } else { first };
        let seen = moments(b, x, Some(axes), true)?;
        for (statistic, seen, given) in [(&mut mean, seen.mean, inputs[3]), (&mut variance, seen.variance, inputs[4])] {
            let kept = scaled(b, *statistic, momentum)?;
            *statistic = reshape_like(b, seen, given)?;
            let added = scaled(b, *statistic, 1.0 - momentum)?;
            let updated = b.binary(Binary::Add, kept, added)?;
            running.push(cast_like(b, updated, given)?);
        }
    }
    let deviation = deviation(b, variance, node.get("epsilon", EPSILON)?)?;
    let mut factor = b.binary(Binary::Div, scale, deviation)?;
    let moved = b.binary(Binary::Mul, mean, factor)?;
    let mut offset = b.binary(Binary::Sub, bias, moved)?;
    if is_spatial {
        (factor, offset) = (on_axis(b, factor, x, 1)?, on_axis(b, offset, x, 1)?);
    }
    let stretched = b.binary(Binary::Mul, x, factor)?;
    let y = b.binary(Binary::Add, stretched, offset)?;
    Ok([vec![cast_like(b, y, input)?], running].concat())
}

/// Normalises each channel of `x`, and scales and shifts each channel of that, once shaped as `like`.
fn per_channel(node: &Node, b: &mut Builder, x: Value, like: Option<Value>) -> Result<Value> {
    let mut y = b.add(Prim::Norm { axis: 2, epsilon: node.get("epsilon", EPSILON)?, center: true }, &[x])?;
    if let Some(like) = like {
        y = reshape_like(b, y, like)?;
    }
    for (op, input) in [(Binary::Mul, 1), (Binary::Add, 2)] {
        let operand = on_axis(b, node.input(input)?, y, 1)?;
        y = b.binary(op, y, operand)?;
    }
    Ok(y)
}

fn group(node: &Node, b: &mut Builder) -> Result<Value> {
    // Statistics are always in float32 or wider.
    node.ignore(&["stash_type"]);
    let (x, groups) = (node.input(0)?, positive(node, "num_groups")?);
    let (channels, spatial) = (b.dim(x, 1)?, trailing(b, x, 2)?);
    let members = b.binary_scalar(Binary::Div, channels, groups as f64)?;
    let grouped = reshape(b, x, &[Size::Of(x, 0), Size::Is(groups as i64), Size::List(members), Size::List(spatial)])?;
    // Before opset 21, the scale and the bias have an entry for each group.
    if node.opset >= 21 {
        return per_channel(node, b, grouped, Some(x));
    }
    let y = per_channel(node, b, grouped, None)?;
    reshape_like(b, y, x)
}

fn layer(node: &Node, b: &mut Builder, center: bool) -> Result<Vec<Value>> {
    let [x, scale] = node.inputs()?;
    let norm = Norm { axis: node.get("axis", -1)?, epsilon: node.get("epsilon", EPSILON)?, center };
    let stash = node.get("stash_type", DType::F32)?;
    let mut outputs = vec![norm.apply(b, x, scale, if center { node.optional(2) } else { None })?];
    if node.wants(1) || node.wants(2) {
        outputs.extend(&norm.statistics(b, x, stash)?[usize::from(!center)..]);
    }
    Ok(outputs)
}

fn lp(node: &Node, b: &mut Builder) -> Result<Value> {
    let (input, axis) = (node.input(0)?, node.get("axis", -1)?);
    let x = widened(b, input)?;
    let norms = lp_norms(b, x, node.get("p", 2.0)?, &|b, powers| b.reduce(Reduction::Sum, powers, &[axis], true))?;
    let is_nonzero = b.cast(norms, DType::Bool)?;
    let divisors = keep_where(b, is_nonzero, norms, 1.0)?;
    let y = b.binary(Binary::Div, x, divisors)?;
    cast_like(b, y, input)
}

fn local_response(node: &Node, b: &mut Builder) -> Result<Value> {
    let (input, size) = (node.input(0)?, positive(node, "size")?);
    let x = widened(b, input)?;
    let squares = b.binary(Binary::Mul, x, x)?;
    // The pool slides along the channels, and takes the pixels for its own.
    let rows = b.reshape_to(squares, &[0, 0, -1])?;
    let lines = b.transpose(rows, &[0, 2, 1])?;
    let window = Window { padding: Padding::Explicit(vec![[(size - 1) / 2, size / 2]]), ..Window::default() };
    let sums = b.add(Prim::Pool { op: Pooling::Sum, kernel: vec![size], window, ceil: false }, &[lines])?;
    let sums = b.transpose(sums, &[0, 2, 1])?;
    let sums = reshape_like(b, sums, x)?;
    let base = b.unary(Unary::Affine(node.get("alpha", 1e-4)? / size as f32, node.get("bias", 1.0)?), sums)?;
    let divisors = match node.get("beta", 0.75f32)? {
        // Nearly every model keeps the default, and two roots are several times cheaper than a power.
        0.75 => {
            let root = b.unary(Unary::Sqrt, base)?;
            let quarter = b.unary(Unary::Sqrt, root)?;
            b.binary(Binary::Mul, root, quarter)?
        }
        beta => b.binary_scalar(Binary::Pow, base, beta.into())?,
    };
    let y = b.binary(Binary::Div, x, divisors)?;
    cast_like(b, y, input)
}

fn mean_variance(node: &Node, b: &mut Builder, axes: &[i64], divides: bool) -> Result<Value> {
    let input = node.input(0)?;
    let (x, axes) = (widened(b, input)?, (!axes.is_empty()).then(|| b.ints(axes)).transpose()?);
    let Moments { centered, variance, .. } = moments(b, x, axes, true)?;
    let deviation = b.unary(Unary::Sqrt, variance)?;
    let divisors = b.binary_scalar(Binary::Add, deviation, node.get("epsilon", 1e-9f32)?.into())?;
    let y = combine(b, Binary::Div, centered, divides.then_some(divisors))?;
    cast_like(b, y, input)
}
