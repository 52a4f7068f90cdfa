//! Matrix products.

use super::{broadcast_index, centered, dot, zeros};
use crate::{Result, Tensor, try_filled};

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

pub fn blocked(inputs: &[Tensor], bits: usize, block: usize, shape: &[usize]) -> Result<Vec<f64>> {
    let (a, codes, scales) = (inputs[0].to_floats()?, &inputs[1], &inputs[2]);
    let depth = inputs[0].shape()[inputs[0].rank() - 1];
    let (columns, blocks, block_bytes) = (codes.shape()[0], codes.shape()[1], codes.shape()[2]);
    let per_byte = 8 / bits;
    let mut weights = zeros(&[depth])?;
    let mut sums = zeros(shape)?;
    for column in 0..columns {
        for (index, weights) in weights.chunks_mut(block).enumerate() {
            let entry = column * blocks + index;
            let zero = inputs.get(3).map_or(f64::from(1 << (bits - 1)), |zeros| zeros.float_at(entry));
            let (scale, packed) = (scales.float_at(entry), &codes.bytes()[entry * block_bytes..]);
            for (k, weight) in weights.iter_mut().enumerate() {
                let code = packed[k / per_byte] >> (k % per_byte * bits) & u8::MAX >> (8 - bits);
                *weight = (f64::from(code) - zero) * scale;
            }
        }
        for (row, sums) in sums.chunks_mut(columns).enumerate() {
            sums[column] = dot(&a[row * depth..], &weights);
        }
    }
    Ok(sums)
}
