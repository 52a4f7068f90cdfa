//! Determinants and inverses, by Gaussian elimination on the host.

use crate::families::common::host;
use crate::table::op;
use crate::{Node, Operator};
use weft_graph::{Builder, Fact, Result, Tensor, Value, bail, ensure, try_collect, try_filled};

pub const OPERATORS: &[Operator] = &[op("Det", 11, det)];

/// The leading axes, and the size of each matrix.
fn square(x: &Tensor) -> Result<(&[usize], usize)> {
    match x.shape() {
        [batch @ .., rows, columns] if rows == columns => Ok((batch, *rows)),
        shape => bail!("it takes square matrices, not shape {shape:?}"),
    }
}

fn det(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let Fact { dtype, ref shape, .. } = *b.fact(x);
    ensure!(dtype.is_float(), "it takes floats, not {dtype}");
    let output = Fact::new(dtype, shape.as_ref().map(|shape| shape[..shape.len().saturating_sub(2)].to_vec()));
    host(b, &[x], output, move |inputs| {
        let ((batch, size), mut values) = (square(&inputs[0])?, inputs[0].to_floats()?);
        let of_matrix = |index: usize| eliminate(&mut values[index * size * size..][..size * size], size, size);
        Tensor::from_floats(dtype, batch, &try_collect((0..batch.iter().product()).map(of_matrix))?)
    })
}

/// A singular matrix gives values that are not finite.
pub fn inverse(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let dtype = b.dtype(x);
    ensure!(dtype.is_float(), "it takes floats, not {dtype}");
    host(b, &[x], b.fact(x).with_dtype(dtype), move |inputs| {
        let ((_, size), mut values) = (square(&inputs[0])?, inputs[0].to_floats()?);
        let size = if values.is_empty() { 1 } else { size };
        // Each row is followed by a row of the identity.
        let mut rows = try_filled(0.0, 2 * size * size)?;
        for matrix in values.chunks_mut(size * size) {
            for (index, (row, given)) in rows.chunks_mut(2 * size).zip(matrix.chunks(size)).enumerate() {
                row.fill(0.0);
                row[..size].copy_from_slice(given);
                row[size + index] = 1.0;
            }
            eliminate(&mut rows, size, 2 * size);
            for (index, row) in rows.chunks(2 * size).enumerate().rev() {
                for column in 0..size {
                    let known: f64 = (index + 1..size).map(|later| row[later] * matrix[later * size + column]).sum();
                    matrix[index * size + column] = (row[size + column] - known) / row[index];
                }
            }
        }
        Tensor::from_floats(dtype, inputs[0].shape(), &values)
    })
}

/// Makes the first `size` of `width` columns triangular, choosing the largest pivots, and gives their determinant.
fn eliminate(matrix: &mut [f64], size: usize, width: usize) -> f64 {
    let mut determinant = 1.0;
    for column in 0..size {
        let magnitude = |row: &usize| matrix[row * width + column].abs().to_bits();
        let best = (column..size).max_by_key(magnitude).unwrap_or(column);
        let (pivot_row, below) = matrix[column * width..].split_at_mut(width);
        if best != column {
            pivot_row.swap_with_slice(&mut below[(best - column - 1) * width..][..width]);
            determinant = -determinant;
        }
        determinant *= pivot_row[column];
        if pivot_row[column] == 0.0 {
            break;
        }
        for row in below.chunks_mut(width) {
            let factor = row[column] / pivot_row[column];
            row.iter_mut().zip(&*pivot_row).skip(column).for_each(|(value, above)| *value -= factor * above);
        }
    }
    determinant
}
