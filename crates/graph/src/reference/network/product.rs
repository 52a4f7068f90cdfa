//! Matrix products.

use super::{broadcast_index, centered, dot, zeros};
use crate::{BlockFormat, Result, Tensor, geometry, try_filled};

/// Calls `visit(a_index, b_row, output_row, columns)` for each element of `a` that scales a row of `b` into a row of
/// the output. Rows are given by their first element.
fn for_each_term(a: &[usize], b: &[usize], output: &[usize], visit: &mut dyn FnMut(usize, usize, usize, usize)) {
    let (a_batch, b_batch) = (&a[..a.len().saturating_sub(2)], &b[..b.len().saturating_sub(2)]);
    let batch = &output[..a_batch.len().max(b_batch.len())];
    let rows = if a.len() > 1 { a[a.len() - 2] } else { 1 };
    let columns = if b.len() > 1 { b[b.len() - 1] } else { 1 };
    let depth = a[a.len() - 1];
    for matrix in 0..batch.iter().product() {
        let (left, right) = (broadcast_index(matrix, batch, a_batch), broadcast_index(matrix, batch, b_batch));
        for row in 0..rows {
            for k in 0..depth {
                let output_row = (matrix * rows + row) * columns;
                visit((left * rows + row) * depth + k, (right * depth + k) * columns, output_row, columns);
            }
        }
    }
}

/// `MatMul` of floats, and `IntMatMul`, whose sums `f64` holds exactly.
pub fn matmul(inputs: &[Tensor], shape: &[usize]) -> Result<Vec<f64>> {
    let (a, b) = (centered(&inputs[0], inputs.get(2))?, centered(&inputs[1], inputs.get(3))?);
    let mut sums = zeros(shape)?;
    for_each_term(inputs[0].shape(), inputs[1].shape(), shape, &mut |index, b_row, output_row, columns| {
        let factor = a[index];
        for (sum, b) in sums[output_row..][..columns].iter_mut().zip(&b[b_row..]) {
            *sum += factor * b;
        }
    });
    Ok(sums)
}

/// `MatMul` of integers, which wrap.
pub fn exact(left: &Tensor, right: &Tensor, shape: &[usize]) -> Result<Vec<i64>> {
    let (a, b) = (left.to_ints()?, right.to_ints()?);
    let mut sums = try_filled(0i64, shape.iter().product())?;
    for_each_term(left.shape(), right.shape(), shape, &mut |index, b_row, output_row, columns| {
        for (sum, &b) in sums[output_row..][..columns].iter_mut().zip(&b[b_row..]) {
            *sum = sum.wrapping_add(a[index].wrapping_mul(b));
        }
    });
    Ok(sums)
}

/// Fills `weights` with one column. `tables` are the scales, and the zero points if there are any.
fn dequantize(codes: &Tensor, tables: &[Tensor], bits: usize, block: usize, column: usize, weights: &mut [f64]) {
    let (blocks, per_byte) = (weights.len().div_ceil(block), 8 / bits);
    for (index, weights) in weights.chunks_mut(block).enumerate() {
        let entry = column * blocks + index;
        let zero = tables.get(1).map_or(f64::from(1 << (bits - 1)), |zeros| zeros.float_at(entry));
        let (scale, packed) = (tables[0].float_at(entry), &codes.bytes()[entry * (block / per_byte)..]);
        for (k, weight) in weights.iter_mut().enumerate() {
            let code = packed[k / per_byte] >> (k % per_byte * bits) & u8::MAX >> (8 - bits);
            *weight = (f64::from(code) - zero) * scale;
        }
    }
}

pub fn blocked(inputs: &[Tensor], bits: usize, block: usize, shape: &[usize]) -> Result<Vec<f64>> {
    let (a, depth, columns) = (inputs[0].to_floats()?, inputs[0].shape()[inputs[0].rank() - 1], inputs[1].shape()[0]);
    let (mut weights, mut sums) = (zeros(&[depth])?, zeros(shape)?);
    for column in 0..columns {
        dequantize(&inputs[1], &inputs[2..], bits, block, column, &mut weights);
        for (row, sums) in sums.chunks_mut(columns).enumerate() {
            sums[column] = dot(&a[row * depth..], &weights);
        }
    }
    Ok(sums)
}

pub fn grouped(inputs: &[Tensor], format: Option<BlockFormat>, shape: &[usize]) -> Result<Vec<f64>> {
    let (a, stack, depth, columns) = (inputs[0].to_floats()?, &inputs[1], inputs[0].shape()[2], shape[2]);
    let (mut weights, mut sums) = (zeros(&[depth])?, zeros(shape)?);
    for (row, sums) in sums.chunks_mut(columns).enumerate() {
        let expert = geometry::index(inputs[2].int_at(row), stack.shape()[0])?;
        let values = &a[row / (shape[1] / inputs[0].shape()[1]) * depth..];
        for (column, sum) in (expert * columns..).zip(sums) {
            match format {
                Some(BlockFormat { bits, block, .. }) => {
                    dequantize(stack, &inputs[3..], bits, block, column, &mut weights)
                }
                None => (column * depth..).zip(&mut weights).for_each(|(at, weight)| *weight = stack.float_at(at)),
            }
            *sum = dot(values, &weights);
        }
    }
    Ok(sums)
}
