//! One direction of an RNN, GRU or LSTM, one sequence at a time.

use super::{dot, zeros};
use crate::{Cell, Result, Tensor, Unary, ensure};

pub struct Layer<'a> {
    pub cell: Cell,
    pub activations: &'a [Unary],
    pub clip: Option<f32>,
    pub reverse: bool,
}

/// `matrix * vector + bias`, a row at a time.
struct Affine<'a> {
    matrix: Vec<f64>,
    bias: &'a [f64],
}

impl Affine<'_> {
    fn row(&self, row: usize, vector: &[f64]) -> f64 {
        dot(&self.matrix[row * vector.len()..], vector) + self.bias[row]
    }
}

impl Layer<'_> {
    fn activate(&self, index: usize, value: f64) -> f64 {
        let limit = self.clip.map_or(f64::INFINITY, f64::from);
        let clipped = if value.abs() > limit { limit.copysign(value) } else { value };
        self.activations[index].apply(clipped)
    }

    /// Gives `y`, `h` and `c`. Steps past a sequence's length are zero, and so is the last state of an empty sequence.
    pub fn run(&self, inputs: &[Tensor]) -> Result<[Vec<f64>; 3]> {
        let (steps, batch, depth) = (inputs[0].shape()[0], inputs[0].shape()[1], inputs[0].shape()[2]);
        let hidden = inputs[2].shape()[1];
        let (x, bias) = (inputs[0].to_floats()?, inputs[3].to_floats()?);
        let w = Affine { matrix: inputs[1].to_floats()?, bias: &bias };
        let r = Affine { matrix: inputs[2].to_floats()?, bias: &bias[bias.len() / 2..] };
        let or_zeros = |index: usize, shape| inputs.get(index).map_or_else(|| zeros(shape), Tensor::to_floats);
        let (mut h, mut c) = (inputs[5].to_floats()?, or_zeros(6, inputs[5].shape())?);
        let peephole_shape = [3, hidden];
        let peepholes = or_zeros(7, &peephole_shape)?;
        let (mut y, mut reset) = (zeros(&[steps, batch, hidden])?, zeros(&[hidden])?);

        for (item, (h, c)) in h.chunks_mut(hidden).zip(c.chunks_mut(hidden)).enumerate() {
            let length = inputs[4].int_at(item);
            ensure!((0..=steps as i64).contains(&length), "sequence_lens has {length}, but there are {steps} steps");
            let length = length as usize;
            if length == 0 {
                h.fill(0.0);
                c.fill(0.0);
            }
            for turn in 0..length {
                let at = if self.reverse { length - 1 - turn } else { turn } * batch + item;
                let (x, y) = (&x[at * depth..][..depth], &mut y[at * hidden..][..hidden]);
                let sum = |gate: usize, unit: usize| w.row(gate * hidden + unit, x) + r.row(gate * hidden + unit, h);
                match self.cell {
                    Cell::Rnn => (0..hidden).for_each(|unit| y[unit] = self.activate(0, sum(0, unit))),
                    Cell::Gru { linear_before_reset } => {
                        for unit in 0..hidden {
                            reset[unit] = self.activate(0, sum(1, unit));
                            reset[unit] *= if linear_before_reset { r.row(2 * hidden + unit, h) } else { h[unit] };
                        }
                        for unit in 0..hidden {
                            let row = 2 * hidden + unit;
                            let recalled = if linear_before_reset { reset[unit] } else { r.row(row, &reset) };
                            let update = self.activate(0, sum(0, unit));
                            y[unit] = (1.0 - update) * self.activate(1, w.row(row, x) + recalled) + update * h[unit];
                        }
                    }
                    Cell::Lstm { input_forget } => {
                        for (unit, c) in c.iter_mut().enumerate() {
                            let gate =
                                |gate, c| self.activate(0, sum(gate, unit) + peepholes[gate * hidden + unit] * c);
                            let input = gate(0, *c);
                            let forget = if input_forget { 1.0 - input } else { gate(2, *c) };
                            *c = forget * *c + input * self.activate(1, sum(3, unit));
                            y[unit] = gate(1, *c) * self.activations[2].apply(*c);
                        }
                    }
                }
                h.copy_from_slice(y);
            }
        }
        Ok([y, h, c])
    }
}
