//! Det, by Gaussian elimination on the host.

use crate::families::common::host;
use crate::table::op;
use crate::{Node, Operator};
use weft_graph::{Builder, Fact, Result, Tensor, Value, bail, ensure, try_collect};

pub const OPERATORS: &[Operator] = &[op("Det", 11, det)];

fn det(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let Fact { dtype, ref shape, .. } = *b.fact(x);
    ensure!(dtype.is_float(), "it takes floats, not {dtype}");
    let output = Fact::new(dtype, shape.as_ref().map(|shape| shape[..shape.len().saturating_sub(2)].to_vec()));
    host(b, &[x], output, move |inputs| {
        let (batch, size) = match inputs[0].shape() {
            [batch @ .., rows, columns] if rows == columns => (batch, *rows),
            shape => bail!("it takes square matrices, not shape {shape:?}"),
        };
        let mut values = inputs[0].to_floats()?;
        let of_matrix = |index: usize| eliminate(&mut values[index * size * size..][..size * size], size);
        Tensor::from_floats(dtype, batch, &try_collect((0..batch.iter().product()).map(of_matrix))?)
    })
}

/// Makes the matrix triangular, choosing the largest pivots, and gives its determinant.
fn eliminate(matrix: &mut [f64], size: usize) -> f64 {
    let mut determinant = 1.0;
    for column in 0..size {
        let magnitude = |row: &usize| matrix[row * size + column].abs().to_bits();
        let best = (column..size).max_by_key(magnitude).unwrap_or(column);
        let (pivot_row, below) = matrix[column * size..].split_at_mut(size);
        if best != column {
            pivot_row.swap_with_slice(&mut below[(best - column - 1) * size..][..size]);
            determinant = -determinant;
        }
        determinant *= pivot_row[column];
        if pivot_row[column] == 0.0 {
            break;
        }
        for row in below.chunks_mut(size) {
            let factor = row[column] / pivot_row[column];
            row.iter_mut().zip(&*pivot_row).skip(column).for_each(|(value, above)| *value -= factor * above);
        }
    }
    determinant
}
