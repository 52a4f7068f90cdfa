//! Norms, softmax and attention: each reduces a row, then spreads the result back over it.

use super::{broadcast_index, dot, zeros};
use crate::{Result, Tensor};

pub fn norm(x: &Tensor, axis: usize, epsilon: f32, center: bool) -> Result<Vec<f64>> {
    let length: usize = x.shape()[axis..].iter().product();
    let mut values = x.to_floats()?;
    for row in values.chunks_mut(length) {
        let mean = if center { row.iter().sum::<f64>() / length as f64 } else { 0.0 };
        row.iter_mut().for_each(|value| *value -= mean);
        let deviation = (dot(row, row) / length as f64 + f64::from(epsilon)).sqrt();
        row.iter_mut().for_each(|value| *value /= deviation);
    }
    Ok(values)
}

fn soften(row: &mut [f64], log: bool) {
    let peak = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let total: f64 = row.iter().map(|value| libm::exp(value - peak)).sum();
    for value in row {
        *value = if log { *value - peak - libm::log(total) } else { libm::exp(*value - peak) / total };
    }
}

pub fn softmax(x: &Tensor, axis: usize, log: bool) -> Result<Vec<f64>> {
    let (length, inner) = (x.shape()[axis], x.shape()[axis + 1..].iter().product::<usize>());
    let mut values = x.to_floats()?;
    let mut row = zeros(&[length])?;
    for block in values.chunks_mut(length * inner) {
        for lane in 0..inner {
            (0..length).for_each(|index| row[index] = block[index * inner + lane]);
            soften(&mut row, log);
            (0..length).for_each(|index| block[index * inner + lane] = row[index]);
        }
    }
    Ok(values)
}

pub fn attention(inputs: &[Tensor], scale: f32, zero_masked_rows: bool, shape: &[usize]) -> Result<Vec<f64>> {
    let (q, k, v) = (inputs[0].to_floats()?, inputs[1].to_floats()?, inputs[2].to_floats()?);
    let (rank, key_shape) = (shape.len(), inputs[1].shape());
    let (queries, width) = (shape[rank - 2], shape[rank - 1]);
    let (keys, depth) = (key_shape[key_shape.len() - 2], key_shape[key_shape.len() - 1]);
    let mut scores = zeros(&[keys])?;
    let mut sums = zeros(shape)?;
    for (row, sums) in sums.chunks_mut(width).enumerate() {
        let [q_matrix, k_matrix, v_matrix] = [0, 1, 2].map(|operand| {
            let own = inputs[operand].shape();
            broadcast_index(row / queries, &shape[..rank - 2], &own[..own.len() - 2])
        });
        let query = &q[(q_matrix * queries + row % queries) * depth..][..depth];
        for (key, score) in scores.iter_mut().enumerate() {
            *score = f64::from(scale) * dot(query, &k[(k_matrix * keys + key) * depth..]);
        }
        if let Some(mask) = inputs.get(3) {
            let (&length, leading) = mask.shape().split_last().unwrap_or((&1, &[]));
            let start = broadcast_index(row, &shape[..rank - 1], leading) * length;
            scores.iter_mut().enumerate().for_each(|(key, score)| *score += mask.float_at(start + key % length));
        }
        if zero_masked_rows && scores.iter().all(|&score| score == f64::NEG_INFINITY) {
            continue;
        }
        soften(&mut scores, false);
        for (key, weight) in scores.iter().enumerate() {
            for (sum, value) in sums.iter_mut().zip(&v[(v_matrix * keys + key) * width..]) {
                *sum += weight * value;
            }
        }
    }
    Ok(sums)
}
