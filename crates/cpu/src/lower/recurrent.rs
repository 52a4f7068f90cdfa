//! Recurrent layers: one product for all the inputs, then one for each step's states.

use super::Lowering;
use super::product::{Extras, Product};
use crate::planner::Task;
use weft_graph::{Cell, Prim, Result, ensure, try_collect};
use weft_kernels::bytes::{typed, typed_mut};
use weft_kernels::cells::{GateSums, Layer};
use weft_kernels::gemm::{Arithmetic, Columns, Rows, multiply};
use weft_kernels::indirection::every_position;
use weft_kernels::lanes::GRANULE;
use weft_kernels::view::{Axes, View};

impl Lowering<'_> {
    pub(super) fn recurrent(&mut self, index: usize) -> Result<Vec<View>> {
        let node = &self.graph.nodes[index];
        let Prim::Recurrent { cell, activations, clip, reverse } = node.prim.clone() else {
            unreachable!("only recurrent layers are packed this way")
        };
        let views = self.dense_views(&node.inputs[3..])?;
        let x = self.view(node.inputs[0]);
        let (steps, batch, hidden) = (x.shape[0], x.shape[1], views[2].shape[1]);
        let width = cell.gates() * hidden;
        let projected = if x.count() == 0 { x } else { self.project(index, &x, views[0].clone(), width)? };
        let recurrence = self.packed(index, 2)?;
        let reads: Vec<_> = views.iter().chain([&projected, &recurrence]).map(|view| view.place).collect();

        let layer = Layer { cell, activations, clip, hidden };
        let padded = hidden.next_multiple_of(GRANULE);
        let state_starts = try_collect((0..batch).map(|item| item * hidden))?;
        let (starts, dtype, length) = self.stacked_outputs(node)?;
        let (h_at, c_at) = (starts[1], starts.get(2).copied().unwrap_or(length));
        let scratch = (batch + 1).saturating_mul(width).saturating_add(5 * padded);
        let flops = 2.0 * (steps * batch) as f64 * width as f64 * hidden as f64;
        let whole = self.planner.step(
            Task { scratch, flops, ..Task::new("recurrent", &reads, dtype, &[length]) },
            move |io| {
                let floats = |index: usize| {
                    views.get(index).map_or(&[][..], |view| &view.floats(io.reads[index])[..view.count()])
                };
                let lengths = sequence_lengths(&views[1], io.reads[1], steps)?;
                let (projected, packed) = (typed::<f32>(io.reads[views.len()]), io.reads[views.len() + 1]);
                let recurrence = Columns { initial: &floats(0)[width..], ..Columns::floats(packed, width) };
                let (y, states) = typed_mut::<f32>(io.output).split_at_mut(h_at / 4);
                let (h, c) = states.split_at_mut((c_at - h_at) / 4);
                y.fill(0.0);
                for (state, first) in [(&mut *h, floats(2)), (&mut *c, floats(3))] {
                    state[..first.len()].copy_from_slice(first);
                    state
                        .chunks_exact_mut(hidden)
                        .zip(&lengths)
                        .filter(|(_, length)| **length == 0)
                        .for_each(|(state, _)| state.fill(0.0));
                }
                let (recalled, work) = io.scratch.split_at_mut(batch * width);
                for turn in 0..lengths.iter().copied().max().unwrap_or(0) {
                    multiply(Rows::plain(h, &state_starts, hidden), recurrence, recalled, width);
                    for (item, &length) in lengths.iter().enumerate().filter(|(_, length)| turn < **length) {
                        let at = if reverse { length - 1 - turn } else { turn } * batch + item;
                        let step = GateSums {
                            input: &projected[at * width..][..width],
                            recalled: &recalled[item * width..][..width],
                        };
                        let h = &mut h[item * hidden..][..hidden];
                        match layer.cell {
                            Cell::Rnn => h.copy_from_slice(layer.gate(step, 0, 0, None, work)),
                            Cell::Gru { linear_before_reset } => {
                                layer.gru(step, (!linear_before_reset).then_some(recurrence), h, work)
                            }
                            Cell::Lstm { input_forget } => {
                                layer.lstm(step, input_forget, floats(4), h, &mut c[item * hidden..][..hidden], work)
                            }
                        }
                        y[at * hidden..][..hidden].copy_from_slice(h);
                    }
                }
                Ok(())
            },
        )?;
        Ok(self.stacked_views(node, &whole, &starts))
    }

    /// Every step's input times `W`, plus the first half of the bias.
    fn project(&mut self, index: usize, x: &View, bias: View, width: usize) -> Result<View> {
        let rows = x.shape[0] * x.shape[1];
        let product = Product {
            name: "matmul",
            input: self.planner.reshape(x, &[1, rows, 1, x.shape[2]])?,
            sweeps: vec![every_position(rows)],
            arithmetic: Arithmetic::Float,
            packed: self.packed(index, 1)?,
            matrices: Axes::default(),
            columns: width,
            extras: Extras::Bias(bias),
        };
        self.product(product, &[rows, width], &[0, 1])
    }
}

fn sequence_lengths(view: &View, buffer: &[u8], steps: usize) -> Result<Vec<usize>> {
    let width = view.dtype.width();
    let bytes = &buffer[view.offset * width..][..view.count() * width];
    let lengths = weft_graph::Tensor::from_slice(view.dtype, &view.shape, bytes)?.to_ints()?;
    for length in &lengths {
        ensure!((0..=steps as i64).contains(length), "sequence_lens has {length}, but there are {steps} steps");
    }
    try_collect(lengths.into_iter().map(|length| length as usize))
}
