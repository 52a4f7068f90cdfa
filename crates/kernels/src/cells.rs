//! One step of a recurrent layer, after its products.

use crate::gemm::{Columns, Rows, multiply};
use crate::lanes::{GRANULE, apply};
use crate::rows::add_to;
use weft_graph::{Cell, Unary};

pub struct Layer {
    pub cell: Cell,
    pub activations: Vec<Unary>,
    pub clip: Option<f32>,
    pub hidden: usize,
}

/// The two products of one step of one sequence, gate after gate.
#[derive(Clone, Copy)]
pub struct GateSums<'a> {
    pub input: &'a [f32],
    pub recalled: &'a [f32],
}

impl Layer {
    fn part<'a>(&self, gates: &'a [f32], gate: usize) -> &'a [f32] {
        &gates[gate * self.hidden..][..self.hidden]
    }

    /// Splits off room for one gate.
    fn room<'a>(&self, work: &mut &'a mut [f32]) -> &'a mut [f32] {
        work.split_off_mut(..self.hidden.next_multiple_of(GRANULE)).expect("there is room for five gates")
    }

    fn activate<'a>(&self, activation: usize, sums: &'a mut [f32]) -> &'a mut [f32] {
        if let Some(limit) = self.clip {
            sums.iter_mut().filter(|sum| sum.abs() > limit).for_each(|sum| *sum = limit.copysign(*sum));
        }
        sums[self.hidden..].fill(0.0);
        apply(self.activations[activation], sums);
        &mut sums[..self.hidden]
    }

    /// One gate's value. A peephole is its weights and the cell state.
    pub fn gate<'a>(
        &self,
        step: GateSums,
        gate: usize,
        activation: usize,
        peephole: Option<[&[f32]; 2]>,
        mut work: &'a mut [f32],
    ) -> &'a mut [f32] {
        let sums = self.room(&mut work);
        sums[..self.hidden].copy_from_slice(self.part(step.input, gate));
        add_to(self.part(step.recalled, gate), sums);
        if let Some([weights, cells]) = peephole {
            sums.iter_mut()
                .zip(self.part(weights, gate))
                .zip(cells)
                .for_each(|((sum, weight), cell)| *sum += weight * cell);
        }
        self.activate(activation, sums)
    }

    pub fn lstm(
        &self,
        step: GateSums,
        input_forget: bool,
        peepholes: &[f32],
        h: &mut [f32],
        c: &mut [f32],
        mut work: &mut [f32],
    ) {
        let has_peepholes = !peepholes.is_empty();
        let input = self.gate(step, 0, 0, has_peepholes.then_some([peepholes, c]), self.room(&mut work));
        let forget = self.gate(step, 2, 0, has_peepholes.then_some([peepholes, c]), self.room(&mut work));
        let candidate = self.gate(step, 3, 1, None, self.room(&mut work));
        for (((cell, input), forget), candidate) in c.iter_mut().zip(&*input).zip(&*forget).zip(&*candidate) {
            *cell = if input_forget { 1.0 - input } else { *forget } * *cell + input * candidate;
        }
        let squashed = self.room(&mut work);
        squashed[..self.hidden].copy_from_slice(c);
        squashed[self.hidden..].fill(0.0);
        apply(self.activations[2], squashed);
        let output = self.gate(step, 1, 0, has_peepholes.then_some([peepholes, c]), work);
        h.iter_mut().zip(&*output).zip(&*squashed).for_each(|((state, gate), cell)| *state = gate * cell);
    }

    /// `recurrence` is given when the reset applies before the product, which must then be made again.
    pub fn gru(&self, step: GateSums, recurrence: Option<Columns>, h: &mut [f32], mut work: &mut [f32]) {
        let update = self.gate(step, 0, 0, None, self.room(&mut work));
        let reset = self.gate(step, 1, 0, None, self.room(&mut work));
        let candidate = self.room(&mut work);
        let factors = if recurrence.is_some() { &*h } else { self.part(step.recalled, 2) };
        reset.iter_mut().zip(factors).for_each(|(gate, factor)| *gate *= factor);
        let recalled = match recurrence {
            Some(recurrence) => {
                multiply(Rows::plain(reset, &[0], self.hidden), recurrence, work, 0);
                self.part(work, 2)
            }
            None => reset,
        };
        candidate[..self.hidden].copy_from_slice(self.part(step.input, 2));
        add_to(recalled, candidate);
        for ((state, update), candidate) in h.iter_mut().zip(&*update).zip(&*self.activate(1, candidate)) {
            *state = (1.0 - update) * candidate + update * *state;
        }
    }
}
