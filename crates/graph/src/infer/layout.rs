//! Shapes of the primitives that move data.

use super::{Shape, better, broadcast, integer, known_list, list, numeric, one_element, unknown_sizes};
use crate::expr::same_type;
use crate::geometry::{self, Span};
use crate::{Dim, Fact, PadMode, Result, ensure};

pub fn reshape(x: &Fact, target: &Fact, allow_zero: bool) -> Result<Shape> {
    let Some(asked) = list(target, "the shape")? else { return Ok(None) };
    let refusal = || crate::error!("cannot reshape {:?} to {asked:?}", x.shape.as_deref().unwrap_or_default());
    let mut shape = asked.clone();
    let mut free = None;
    for (axis, dim) in shape.iter_mut().enumerate() {
        match dim.value() {
            Some(0) if !allow_zero && x.rank().is_some_and(|rank| axis >= rank) => return Err(refusal()),
            Some(0) if !allow_zero => *dim = x.dim(axis as i64),
            Some(-1) if free.is_none() => (free, *dim) = (Some(axis), Dim::ONE),
            Some(..0) => return Err(refusal()),
            _ if !dim.is_size() => *dim = Dim::UNKNOWN,
            _ => {}
        }
    }
    let (have, want) = (x.count(), Dim::product(&shape));
    let mut fits = !have.differs(want);
    if let Some(axis) = free {
        shape[axis] = have.over(want);
        fits = !shape[axis].is_unknown() || have.value().is_none() || want.value().is_none();
        // An empty input leaves the free size open; the other sizes settle it.
        if let (Some(0), Some(0), Some(input)) = (have.value(), want.value(), &x.shape) {
            let filled =
                |dims: &[Dim]| dims.iter().filter(|dim| dim.value() != Some(0)).fold(Dim::ONE, |a, &b| a.times(b));
            shape[axis] = Dim::ONE;
            shape[axis] = filled(input).over(filled(&shape));
            fits = !shape[axis].is_unknown() || x.sizes().is_none();
        }
    }
    if fits { Ok(Some(shape)) } else { Err(refusal()) }
}

pub fn squeeze(x: &Fact, axes: Option<&Fact>) -> Result<Shape> {
    let Some(shape) = &x.shape else { return Ok(None) };
    let Some(axes) = axes else {
        return Ok(x.sizes().map(|_| shape.iter().copied().filter(|&dim| dim != Dim::ONE).collect()));
    };
    let Some(axes) = known_list(axes, "axes")? else { return Ok(None) };
    let mut kept = Vec::new();
    for (&dim, dropped) in shape.iter().zip(geometry::axis_mask(Some(&axes), shape.len())?) {
        ensure!(!dropped || !dim.differs(Dim::ONE), "cannot squeeze axes {axes:?} of shape {shape:?}");
        kept.extend((!dropped).then_some(dim));
    }
    Ok(Some(kept))
}

pub fn unsqueeze(x: &Fact, axes: &Fact) -> Result<Shape> {
    let (Some(shape), Some(added)) = (&x.shape, list(axes, "axes")?) else { return Ok(None) };
    let rank = shape.len() + added.len();
    let Some(axes) = axes.ints() else { return Ok(unknown_sizes(Some(rank))) };
    let axes = geometry::axes(Some(&axes), axes.len(), rank)?;
    let mut old = shape.iter().copied();
    Ok((0..rank).map(|axis| if axes.contains(&axis) { Some(Dim::ONE) } else { old.next() }).collect())
}

pub fn flatten(x: &Fact, axis: i64) -> Result<Shape> {
    let Some(shape) = &x.shape else { return Ok(unknown_sizes(Some(2))) };
    let split = if axis == shape.len() as i64 { shape.len() } else { geometry::axis(axis, shape.len())? };
    Ok(Some(vec![Dim::product(&shape[..split]), Dim::product(&shape[split..])]))
}

pub fn transpose(x: &Fact, permutation: &Option<Vec<usize>>) -> Result<Shape> {
    let Some(shape) = &x.shape else { return Ok(unknown_sizes(permutation.as_ref().map(Vec::len))) };
    Ok(Some(geometry::permutation(permutation, shape.len())?.into_iter().map(|axis| shape[axis]).collect()))
}

pub fn slice(x: &Fact, parameters: &[&Fact]) -> Result<Shape> {
    let lists = parameters.iter().map(|fact| list(fact, "a slice's list")).collect::<Result<Option<Vec<_>>>>()?;
    let Some(mut shape) = x.shape.clone() else { return Ok(None) };
    let axes = parameters.get(2).map(|axes| axes.ints());
    let (Some(lists), None | Some(Some(_))) = (lists, &axes) else { return Ok(unknown_sizes(x.rank())) };
    let count = lists[0].len();
    ensure!(lists.iter().all(|list| list.len() == count), "a slice's starts, ends, axes and steps differ in length");
    for (index, axis) in geometry::axes(axes.flatten().as_deref(), count, shape.len())?.into_iter().enumerate() {
        let (start, end) = (lists[0][index], lists[1][index]);
        let step = lists.get(3).map_or(Some(1), |steps| steps[index].value());
        shape[axis] = match (shape[axis].size(), start.value(), end.value(), step) {
            (Some(size), Some(start), Some(end), Some(step)) => Span::new(size, start, end, step)?.length.into(),
            (_, Some(0), Some(0x7fff_ffff..), Some(1)) => shape[axis],
            (_, Some(0), _, Some(1)) if end.same(shape[axis]) => end,
            _ => Dim::UNKNOWN,
        };
    }
    Ok(Some(shape))
}

pub fn expand(x: &Fact, target: &Fact) -> Result<Shape> {
    let Some(mut asked) = list(target, "the shape")? else { return Ok(None) };
    ensure!(asked.iter().all(|dim| dim.value().is_none_or(|size| size >= 0)), "cannot expand to {asked:?}");
    asked.iter_mut().filter(|dim| !dim.is_size()).for_each(|dim| *dim = Dim::UNKNOWN);
    broadcast(&x.shape, &Some(asked))
}

pub fn range(inputs: &[&Fact]) -> Result<Dim> {
    for input in inputs {
        same_type(numeric(inputs[0])?, input.dtype)?;
        one_element(input, "each of a range's inputs")?;
    }
    ensure!(inputs[2].scalar() != Some(0.0), "a range's delta is zero");
    if inputs[0].dtype.is_float() {
        let [Some(start), Some(limit), Some(delta)] = [0, 1, 2].map(|index| inputs[index].scalar()) else {
            return Ok(Dim::UNKNOWN);
        };
        return Ok(Dim::fixed(((limit - start) / delta).ceil().max(0.0) as i64));
    }
    let [start, limit, delta] = [0, 1, 2].map(|index| inputs[index].dims().map_or(Dim::UNKNOWN, |dims| dims[0]));
    Ok(match (start.value(), limit.value(), delta.value()) {
        (Some(start), Some(limit), Some(delta)) if (limit > start) != (delta > 0) => Dim::fixed(0),
        (Some(start), Some(limit), Some(delta)) if delta != 0 => {
            Dim::fixed(limit.abs_diff(start).div_ceil(delta.unsigned_abs()).min(i64::MAX as u64) as i64)
        }
        (Some(0), None, Some(1)) if limit.is_size() => limit,
        _ => Dim::UNKNOWN,
    })
}

/// A part that adds nothing along the axis need not agree in its other sizes: exports pass such placeholders for a
/// cache that is still empty. If no part adds anything, the first gives the shape.
pub fn concat(parts: &[&Fact], axis: i64) -> Result<Shape> {
    parts.iter().try_fold(parts[0].dtype, |dtype, part| same_type(dtype, part.dtype))?;
    let shapes = || parts.iter().filter_map(|part| part.shape.as_ref());
    let Some(first) = shapes().next() else { return Ok(None) };
    let joined = geometry::axis(axis, first.len())?;
    let refusal = |a: &[Dim], b: &[Dim]| crate::error!("cannot join shapes {a:?} and {b:?} along axis {axis}");
    if let Some(other) = shapes().find(|other| other.len() != first.len()) {
        return Err(refusal(first, other));
    }
    let filled = || shapes().filter(|shape| shape[joined].value().is_some_and(|size| size > 0));
    let mut shape = filled().next().unwrap_or(first).clone();
    for other in filled() {
        if (0..shape.len()).any(|index| index != joined && shape[index].differs(other[index])) {
            return Err(refusal(&shape, other));
        }
        shape.iter_mut().zip(other).for_each(|(dim, &other)| *dim = better(*dim, other));
    }
    if filled().next().is_none() {
        // Only a run will tell which parts count, so a size is known only where all that might count agree.
        for part in parts.iter().filter(|part| part.dim(axis) != Dim::fixed(0)) {
            (0..).zip(&mut shape).filter(|(at, dim)| **dim != part.dim(*at)).for_each(|(_, dim)| *dim = Dim::UNKNOWN);
        }
    }
    shape[joined] = parts.iter().fold(Dim::fixed(0), |sum, part| sum.plus(part.dim(axis)));
    Ok(Some(shape))
}

pub fn pad(inputs: &[&Fact], mode: PadMode) -> Result<Shape> {
    let x = inputs[0];
    same_type(x.dtype, inputs[2].dtype)?;
    one_element(inputs[2], "the padding value")?;
    let axes = inputs.get(3).map(|axes| known_list(axes, "axes")).transpose()?;
    let (Some(mut shape), Some(pads), None | Some(Some(_))) = (x.shape.clone(), list(inputs[1], "pads")?, &axes) else {
        return Ok(unknown_sizes(x.rank()));
    };
    let pads = geometry::pads(shape.len(), &pads, axes.flatten().as_deref(), Dim::fixed(0))?;
    for (dim, [before, after]) in shape.iter_mut().zip(pads) {
        if let (Some(size), Some(before), Some(after)) = (dim.value(), before.value(), after.value()) {
            let kept = size.saturating_add(before.min(0)).saturating_add(after.min(0));
            ensure!(kept >= 0, "pads {before} and {after} remove more than the {size} elements of an axis");
            let has_source = mode == PadMode::Constant || kept > 0 || before.max(after) <= 0;
            ensure!(has_source, "only a constant can pad an empty axis");
        }
        *dim = dim.plus(before).plus(after);
    }
    Ok(Some(shape))
}

pub fn gather(x: &Fact, indices: &Fact, axis: i64) -> Result<Shape> {
    integer(indices, "indices")?;
    let (Some(shape), Some(picked)) = (&x.shape, &indices.shape) else { return Ok(None) };
    let axis = geometry::axis(axis, shape.len())?;
    Ok(Some([&shape[..axis], picked, &shape[axis + 1..]].concat()))
}

pub fn gather_elements(x: &Fact, indices: &Fact, axis: i64) -> Result<Shape> {
    integer(indices, "indices")?;
    if let (Some(shape), Some(picked)) = (&x.shape, &indices.shape) {
        let axis = geometry::axis(axis, shape.len())?;
        let within = |at: usize| at == axis || picked[at].value().unwrap_or(0) <= shape[at].value().unwrap_or(i64::MAX);
        let fits = shape.len() == picked.len() && (0..shape.len()).all(within);
        ensure!(fits, "indices of shape {picked:?} do not fit data of shape {shape:?}");
    }
    Ok(indices.shape.clone())
}

pub fn gather_nd(x: &Fact, indices: &Fact, batch_dims: usize) -> Result<Shape> {
    integer(indices, "indices")?;
    let (Some(shape), Some(picked)) = (&x.shape, &indices.shape) else { return Ok(None) };
    let refusal = || crate::error!("indices of shape {picked:?} do not fit data of shape {shape:?}");
    let (depth, outer) = picked.split_last().filter(|(_, outer)| outer.len() >= batch_dims).ok_or_else(refusal)?;
    let Some(depth) = depth.size() else { return Ok(None) };
    let inner = shape.get(batch_dims.saturating_add(depth)..).ok_or_else(refusal)?;
    if (0..batch_dims).any(|axis| shape[axis].differs(outer[axis])) {
        return Err(refusal());
    }
    Ok(Some([outer, inner].concat()))
}
