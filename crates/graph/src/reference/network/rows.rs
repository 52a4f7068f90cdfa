//! Norms, softmax and attention: each reduces a row, then spreads the result back over it.

use super::{broadcast_index, dot, zeros};
use crate::{Attention, Result, Tensor};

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

pub fn attention(inputs: &[Tensor], options: Attention, shape: &[usize]) -> Result<Vec<f64>> {
    let (q, k, v) = (inputs[0].to_floats()?, inputs[1].to_floats()?, inputs[2].to_floats()?);
    let (rank, key_shape) = (shape.len(), inputs[1].shape());
    let (queries, width) = (shape[rank - 2], shape[rank - 1]);
    let (keys, depth) = (key_shape[key_shape.len() - 2], key_shape[key_shape.len() - 1]);
    let [mask, sinks, bounds] = options.optional(inputs);
    let (softcap, mut scores) = (f64::from(options.softcap), zeros(&[keys + 1])?);
    let mut sums = zeros(shape)?;
    for (row, sums) in sums.chunks_mut(width).enumerate() {
        let [q_matrix, k_matrix, v_matrix] = [0, 1, 2].map(|operand| {
            let own = inputs[operand].shape();
            broadcast_index(row / queries, &shape[..rank - 2], &own[..own.len() - 2])
        });
        let query = &q[(q_matrix * queries + row % queries) * depth..][..depth];
        let element = |input: &Tensor, column: usize| {
            let (&length, leading) = input.shape().split_last().unwrap_or((&1, &[]));
            input.float_at(broadcast_index(row, &shape[..rank - 1], leading) * length + column % length)
        };
        let pair = |bounds| [0, 1].map(|side| element(bounds, side) as i32);
        let visible = bounds.map_or(0..keys, |bounds| Attention::visible(pair(bounds), keys));
        // The sink's score comes last, and has no value.
        let scores = &mut scores[..=visible.len()];
        scores[visible.len()] = sinks.map_or(f64::NEG_INFINITY, |sinks| element(sinks, 0));
        for (key, score) in visible.clone().zip(&mut *scores) {
            let scaled = f64::from(options.scale) * dot(query, &k[(k_matrix * keys + key) * depth..]);
            let capped = if softcap == 0.0 { scaled } else { softcap * libm::tanh(scaled / softcap) };
            *score = capped + mask.map_or(0.0, |mask| element(mask, key));
        }
        // With no keys at all, the result is an empty sum.
        if keys == 0 || options.zero_masked_rows && scores.iter().all(|&score| score == f64::NEG_INFINITY) {
            continue;
        }
        soften(scores, false);
        // The sink's weight is NaN if the softmax is undefined, which must show even where no key is visible.
        sums.fill(0.0 * scores[visible.len()]);
        for (key, weight) in visible.zip(&*scores) {
            for (sum, value) in sums.iter_mut().zip(&v[(v_matrix * keys + key) * width..]) {
                *sum += weight * value;
            }
        }
    }
    Ok(sums)
}
