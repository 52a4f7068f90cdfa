//! Gathers and scatters. Apart from the plain gather they work on rows of the flattened data, which needs no batch
//! axes, no high rank, and neither of the two operators that Chromium builds only with constant indices.

use super::Site;
use crate::recipe::{Arg, Bounds, Breach, Operand, Recipe, count};
use weft_graph::{Binary, DType, Prim, Result, geometry};

/// Indices into an axis of `size`, as int32. They may still count from the end.
fn checked(r: &mut Recipe, indices: Operand, size: usize) -> Operand {
    let valid = r.assume(indices, Bounds(-(size as f64), size as f64 - 1.0), Breach::Index(size));
    r.cast(valid, DType::I32)
}

fn from_front(r: &mut Recipe, indices: Operand, size: usize) -> Operand {
    let indices = checked(r, indices, size);
    if r.bounds(indices).0 >= 0.0 {
        return indices;
    }
    let (is_negative, raised) =
        (r.with_number(Binary::Less, indices, 0.0), r.with_number(Binary::Add, indices, size as f64));
    let positive = r.select(is_negative, raised, indices);
    r.bounded(positive, Bounds(0.0, size as f64 - 1.0))
}

pub fn gather(r: &mut Recipe, site: &Site, axis: i64) -> Result<Operand> {
    let shape = r.shape(site.inputs[0]);
    let axis = geometry::axis(axis, shape.len())?;
    let indices = checked(r, site.inputs[1], shape[axis]);
    Ok(r.gather(site.inputs[0], axis, indices))
}

/// The data as a matrix, and a list of the rows that the indices name.
fn rows(r: &mut Recipe, site: &Site, prim: &Prim) -> Result<(Operand, Operand)> {
    let (x, indices) = (site.inputs[0], site.inputs[1]);
    let (shape, places) = (r.shape(x), r.shape(indices));
    let (picked, rows) = match *prim {
        Prim::GatherElements { axis } | Prim::ScatterElements { axis, .. } => {
            let (axis, strides, own) =
                (geometry::axis(axis, shape.len())?, geometry::strides(&shape), geometry::strides(&places));
            let others = |at: usize| -> usize {
                (0..shape.len())
                    .filter(|&other| other != axis)
                    .map(|other| at / own[other] % places[other] * strides[other])
                    .sum()
            };
            let flat = r.reshape(indices, &[count(&places)]);
            let starts = r.table(DType::I32, &[count(&places)], &|at| others(at) as f64);
            (shape.len(), advanced(r, starts, flat, shape[axis], strides[axis]))
        }
        _ => {
            let batch_axes = if let Prim::GatherNd { batch_dims } = *prim { batch_dims } else { 0 };
            let depth = places[places.len() - 1];
            let (picked, tuples) = (batch_axes + depth, count(&places) / depth);
            let (a_batch, rows_a_batch) = (tuples / count(&shape[..batch_axes]), count(&shape[batch_axes..picked]));
            let mut rows = r.table(DType::I32, &[tuples, 1], &|tuple| (tuple / a_batch * rows_a_batch) as f64);
            let matrix = r.reshape(indices, &[tuples, depth]);
            for (level, axis) in (batch_axes..picked).enumerate() {
                let column = r.part(matrix, 1, level, 1);
                rows = advanced(r, rows, column, shape[axis], count(&shape[axis + 1..picked]));
            }
            (picked, rows)
        }
    };
    Ok((r.reshape(x, &[count(&shape[..picked]), count(&shape[picked..])]), rows))
}

/// `rows + indices * stride`, for indices into an axis of `size`.
fn advanced(r: &mut Recipe, rows: Operand, indices: Operand, size: usize, stride: usize) -> Operand {
    let indices = from_front(r, indices, size);
    let offsets = if stride == 1 { indices } else { r.with_number(Binary::Mul, indices, stride as f64) };
    if r.bounds(rows) == Bounds(0.0, 0.0) { offsets } else { r.binary(Binary::Add, rows, offsets) }
}

pub fn pick(r: &mut Recipe, site: &Site, prim: &Prim) -> Result<Operand> {
    let (matrix, rows) = rows(r, site, prim)?;
    Ok(r.gather(matrix, 0, rows))
}

pub fn scatter(r: &mut Recipe, site: &Site, prim: &Prim) -> Result<Operand> {
    let (matrix, rows) = rows(r, site, prim)?;
    let (shape, written) = (r.shape(matrix), r.count(rows));
    let rows = r.cast(rows, DType::I32);
    let (rows, updates) = (r.reshape(rows, &[written, 1]), r.reshape(site.inputs[2], &[written, shape[1]]));
    if written > 1 {
        // Of two updates to one place ONNX's runtimes keep the last, and Chromium adds them up. Each update finds out
        // whether it is alone by writing its number and reading that back.
        let numbers = r.table(DType::I32, &[written], &|at| at as f64 + 1.0);
        let zero = r.scalar_like(numbers, 0.0);
        let blank = r.expand(zero, &shape[..1]);
        let marked = write(r, blank, rows, numbers);
        r.steps[marked.0].bounds = Bounds::of(r.dtype(marked));
        let found = r.gather(marked, 0, rows);
        let is_alone = r.binary(Binary::Equal, found, numbers);
        let is_repeated = r.not(is_alone);
        r.assume_none(
            is_repeated,
            Breach::Unsupported("an index is repeated, and WebNN does not say which update wins"),
        );
    }
    Ok(write(r, matrix, rows, updates))
}

fn write(r: &mut Recipe, x: Operand, rows: Operand, updates: Operand) -> Operand {
    let (carried, bounds) = r.carried("scatterND", "input", &[x, updates]);
    let args = [("indices", Arg::Operand(rows)), ("updates", Arg::Operand(carried[1]))];
    let result = r.apply("scatterND", carried[0], &args, &[], &r.shape(x));
    r.landed(result, x, bounds)
}
