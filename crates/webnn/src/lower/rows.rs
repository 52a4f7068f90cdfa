//! Reductions, and the primitives that reduce a row and spread the result back over it.

use super::layout::{Order, as_stored};
use super::{Site, functions};
use crate::recipe::{Arg, Bounds, MAX_TERMS, Operand, Recipe, count};
use weft_graph::{Binary, DType, Reduction, Result, geometry};

/// A softmax over a vocabulary stays one operator. Over an image, it needs a sum in stages.
const MAX_SOFTMAX_TERMS: usize = 32 * MAX_TERMS;

pub fn reduce(r: &mut Recipe, site: &Site, op: Reduction) -> Result<Operand> {
    let rank = r.shape(site.inputs[0]).len();
    let (x, order) = as_stored(r, &site.inputs[..1], rank);
    let (x, is_reduced) = (x[0], order.arrange(geometry::axis_mask(site.ints(1)?.as_deref(), rank)?));
    let axes: Vec<usize> = (0..rank).filter(|&axis| is_reduced[axis] && r.shape(x)[axis] > 1).collect();
    let is_float = site.dtype.is_float();
    let (magnitudes, factors) = (r.operands_of(x, "abs"), r.operands_of(x, "mul"));
    let result = match (op, &magnitudes[..], &factors[..]) {
        _ if axes.is_empty() => x,
        (Reduction::Min | Reduction::Max, ..) => extreme(r, op, x, &axes),
        (Reduction::Sum, &[source], _) if is_float => r.reduce_by("reduceL1", source, &axes, site.dtype),
        (Reduction::Sum, _, &[a, b]) if is_float && a == b => r.reduce_by("reduceSumSquare", a, &axes, site.dtype),
        (Reduction::Mean, ..) if !is_float => {
            let sum = r.reduce(Reduction::Sum, x, &axes, DType::I64);
            let terms = r.count(x) / r.count(sum);
            let terms = r.table(DType::I32, &[], &|_| terms as f64);
            let mean = functions::divide(r, Binary::Div, sum, terms, DType::I64);
            r.bounded(mean, r.bounds(x))
        }
        _ => r.reduce(op, x, &axes, site.dtype),
    };
    Ok(order.restore(r, result))
}

/// The least or the greatest, or NaN if there is one. WebNN passes over NaN.
fn extreme(r: &mut Recipe, op: Reduction, x: Operand, axes: &[usize]) -> Operand {
    let dtype = r.dtype(x);
    let found = r.reduce(op, x, axes, dtype);
    if !dtype.is_float() {
        return found;
    }
    let (is_number, zero) = (r.binary(Binary::Equal, x, x), r.scalar_like(x, 0.0));
    let strays = r.select(is_number, zero, x);
    let poison = r.reduce(Reduction::Sum, strays, axes, dtype);
    r.binary(Binary::Sub, found, poison)
}

/// `argMax` and `argMin` may pick any of equal elements, so this finds them all and takes the first or the last.
pub fn arg_reduce(r: &mut Recipe, site: &Site, axis: i64, largest: bool, last_index: bool) -> Result<Operand> {
    let (x, length) = lines(r, site.inputs[0], axis)?;
    let best = extreme(r, if largest { Reduction::Max } else { Reduction::Min }, x, &[1]);
    let mut is_best = r.binary(Binary::Equal, x, best);
    if r.dtype(x).is_float() {
        let is_number = r.binary(Binary::Equal, x, x);
        let is_nan = r.not(is_number);
        is_best = r.binary(Binary::Or, is_best, is_nan);
    }
    let positions = r.table(DType::I32, &[length, 1], &|position| position as f64);
    let worst = r.scalar_like(positions, if last_index { 0.0 } else { length as f64 - 1.0 });
    let candidates = r.select(is_best, positions, worst);
    Ok(r.reduce(if last_index { Reduction::Max } else { Reduction::Min }, candidates, &[1], DType::I32))
}

/// `x` as `[before, length, after]`, and the length of `axis`.
fn lines(r: &mut Recipe, x: Operand, axis: i64) -> Result<(Operand, usize)> {
    let shape = r.shape(x);
    let axis = geometry::axis(axis, shape.len())?;
    Ok((r.reshape(x, &[count(&shape[..axis]), shape[axis], count(&shape[axis + 1..])]), shape[axis]))
}

pub fn accumulate(r: &mut Recipe, site: &Site, exclusive: bool, reverse: bool) -> Result<Operand> {
    let (x, length) = lines(r, site.inputs[0], site.constant(1, "the axis")?.int_at(0))?;
    let options = [("exclusive", Arg::Flag(exclusive)), ("reversed", Arg::Flag(reverse))];
    Ok(r.total("cumulativeSum", x, &[("axis", Arg::size(1))], &options, &r.shape(x), length as f64, site.dtype))
}

pub fn norm(r: &mut Recipe, site: &Site, axis: i64, epsilon: f32, center: bool) -> Result<Operand> {
    let (mut x, shape) = (site.inputs[0], &site.shape);
    let mut first = geometry::axis(axis, shape.len())?;
    if count(&shape[first..]) > MAX_TERMS {
        let (stored, order) = as_stored(r, &[x], shape.len());
        let mut axes: Vec<usize> = (first..shape.len()).map(|axis| order.axis(axis)).collect();
        axes.sort_unstable();
        let normed = composed_norm(r, stored[0], &axes, epsilon, center);
        return Ok(order.restore(r, normed));
    }
    let named_epsilon = ("epsilon", Arg::Number(epsilon.into()));
    if center && first == 2 && shape.len() == 4 {
        let order = Order::preferred(r, 4);
        let stored = order.store(r, x);
        let normed = r.function("instanceNormalization", stored, &[("layout", order.name()), named_epsilon]);
        return Ok(order.restore(r, normed));
    }
    if shape.len() > r.limits.highest_rank("layerNormalization", "input") {
        (x, first) = (r.reshape(x, &[count(&shape[..first]), count(&shape[first..])]), 1);
    }
    let axes: Vec<usize> = (first..r.shape(x).len()).collect();
    if center {
        return Ok(r.function("layerNormalization", x, &[("axes", Arg::Sizes(axes)), named_epsilon]));
    }
    Ok(composed_norm(r, x, &axes, epsilon, false))
}

fn composed_norm(r: &mut Recipe, x: Operand, axes: &[usize], epsilon: f32, center: bool) -> Operand {
    // Squares overflow float16 from 256 on.
    let mut wide = r.cast(x, DType::F32);
    if center {
        let mean = r.reduce(Reduction::Mean, wide, axes, DType::F32);
        wide = r.binary(Binary::Sub, wide, mean);
    }
    let squares = r.binary(Binary::Mul, wide, wide);
    let mean = r.reduce(Reduction::Mean, squares, axes, DType::F32);
    let raised = r.with_number(Binary::Add, mean, epsilon.into());
    let deviation = r.function("sqrt", raised, &[]);
    let normed = r.binary(Binary::Div, wide, deviation);
    r.cast(normed, r.dtype(x))
}

pub fn softmax(r: &mut Recipe, site: &Site, axis: i64, log: bool) -> Result<Operand> {
    let x = site.inputs[0];
    let axis = geometry::axis(axis, site.shape.len())?;
    if !log && site.shape[axis] <= MAX_SOFTMAX_TERMS {
        // Chromium drops transposes that cancel around a softmax, and leaves its axis as it was. A reshape parts them.
        let apart = r.distinct(x);
        return Ok(soften(r, apart, axis));
    }
    let x = r.cast(x, DType::F32);
    let peak = extreme(r, Reduction::Max, x, &[axis]);
    let lowered = r.binary(Binary::Sub, x, peak);
    let powers = functions::exp(r, lowered);
    let total = r.reduce(Reduction::Sum, powers, &[axis], DType::F32);
    if !log {
        return Ok(r.binary(Binary::Div, powers, total));
    }
    let offset = functions::log(r, total);
    Ok(r.binary(Binary::Sub, lowered, offset))
}

pub fn soften(r: &mut Recipe, x: Operand, axis: usize) -> Operand {
    let shape = r.shape(x);
    let is_too_deep = shape.len() > r.limits.highest_rank("softmax", "input");
    let (lines, along) = match is_too_deep {
        true => (r.reshape(x, &[count(&shape[..axis]), shape[axis], count(&shape[axis + 1..])]), 1),
        false => (x, axis),
    };
    let (carried, _) = r.carried("softmax", "input", &[lines]);
    let result = r.apply("softmax", carried[0], &[("axis", Arg::size(along))], &[], &r.shape(lines));
    let result = r.landed(result, x, Bounds::BOOLEAN);
    r.reshape(result, &shape)
}
