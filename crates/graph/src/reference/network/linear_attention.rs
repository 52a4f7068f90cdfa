//! Linear attention, a token at a time.

use super::zeros;
use crate::{Result, Tensor};

/// Gives `y`, the last state, and every token's state if `history`.
pub fn run(inputs: &[Tensor], history: bool) -> Result<[Vec<f64>; 3]> {
    let floats = |index: usize| inputs[index].to_floats();
    let (q, k, v, mut states, decay) = (floats(0)?, floats(1)?, floats(2)?, floats(3)?, floats(4)?);
    let beta = inputs.get(5).map(Tensor::to_floats).transpose()?;
    let size = |input: usize, axis: usize| inputs[input].shape()[axis];
    let (batch, length, depth, width, decays) = (size(0, 0), size(0, 1), size(0, 3), size(2, 3), size(4, 3));
    let (query_heads, key_heads, heads) = (size(0, 2), size(1, 2), size(2, 2));
    let (output_heads, area) = (query_heads.max(heads), depth * width);
    let (mut y, mut trail) = (zeros(&[batch, length, output_heads, width])?, Vec::new());
    if history {
        trail = zeros(&[batch, length, heads, area])?;
    }
    let read = |vector: &[f64], state: &[f64], column: usize| {
        (0..depth).fold(0.0, |sum, row| sum + vector[row] * state[row * width + column])
    };
    for token in 0..batch * length {
        let states = &mut states[token / length * heads * area..][..heads * area];
        for head in 0..heads {
            let (state, at) = (&mut states[head * area..][..area], token * heads + head);
            let key = &k[(token * key_heads + head / (heads / key_heads)) * depth..];
            for column in 0..width {
                (0..depth).for_each(|row| state[row * width + column] *= decay[at * decays + row % decays]);
                let value = v[at * width + column];
                let update = beta.as_ref().map_or(value, |beta| beta[at] * (value - read(key, state, column)));
                (0..depth).for_each(|row| state[row * width + column] += key[row] * update);
            }
        }
        for head in 0..output_heads {
            let query = &q[(token * query_heads + head / (output_heads / query_heads)) * depth..];
            let state = &states[head / (output_heads / heads) * area..];
            for column in 0..width {
                y[(token * output_heads + head) * width + column] = read(query, state, column);
            }
        }
        if history {
            trail[token * states.len()..][..states.len()].copy_from_slice(states);
        }
    }
    Ok([y, states, trail])
}
