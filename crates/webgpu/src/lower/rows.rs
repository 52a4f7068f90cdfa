//! Norms, softmax and recurrent layers: kernels that go over a row more than once.

use super::reduce::{team_for, with_last};
use super::views::along;
use super::{Lowering, decline, extent};
use crate::job::{Job, Kernel};
use crate::layout::Axis;
use crate::lazy::Lazy;
use crate::scalar::{binary, cast, unary};
use weft_graph::{Attempt, Binary, Cell, DType, Unary};

/// The largest state that fits in a workgroup's memory three times.
const MAX_HIDDEN: usize = 1024;

impl Lowering<'_> {
    fn by_rows(&mut self, kernel: Kernel, x: Lazy, finish: impl FnOnce(Job) -> Job) -> Attempt<Lazy> {
        let matrix = x.shape.clone();
        // Along a row that is strided in memory, it is the threads of neighbouring rows that read together.
        let team = if x.innermost() == Some(0) && matrix[0] >= 1024 { 1 } else { team_for(matrix[1], 8) };
        let job = self.teams(kernel, DType::F32, matrix[0], team).with(&[("length", matrix[1])]);
        self.launch(finish(job.calling("x", x, Some(1))), DType::F32, &matrix, Some(1))
    }

    pub fn norm(&mut self, x: Lazy, axis: usize, epsilon: f32, center: bool) -> Attempt<Lazy> {
        let matrix = [extent(&x.shape[..axis])?, extent(&x.shape[axis..])?];
        let x = self.streamed(x)?.reshaped(&matrix);
        self.by_rows(Kernel::Norm, x, |job| {
            job.constants(&[("CENTER", center.into())]).calling("epsilon", Lazy::float(epsilon), None)
        })
    }

    pub fn softmax(&mut self, x: Lazy, axis: usize, log: bool) -> Attempt<Lazy> {
        let x = self.streamed(x)?;
        let (x, shape) = self.lines(x, axis)?;
        let result = self.by_rows(Kernel::Softmax, x, |job| job.constants(&[("LOG", log.into())]))?;
        self.unpermuted(result.reshaped(&shape), &with_last(axis, shape.len()))
    }

    /// A product first gives every step's share from the input. One workgroup then takes each sequence through time.
    pub fn recurrent(
        &mut self,
        operands: Vec<Lazy>,
        cell: Cell,
        activations: &[Unary],
        clip: Option<f32>,
        reverse: bool,
    ) -> Attempt<Vec<Lazy>> {
        let operands = operands.into_iter().map(|operand| self.reused(operand)).collect::<Attempt<Vec<_>>>()?;
        let (&[steps, batch, depth], hidden) = (&operands[0].shape[..], operands[2].shape[1]) else {
            return decline("its input is not of rank 3".into());
        };
        if hidden > MAX_HIDDEN {
            return decline(format!("its state has {hidden} elements, and the kernel takes up to {MAX_HIDDEN}"));
        }
        let (units, is_gru) = (cell.gates() * hidden, matches!(cell, Cell::Gru { .. }));
        let bias = |lowering: &mut Self, half| lowering.view(operands[3].clone(), &[Axis::span(0, half, units)]);
        let (input_bias, state_bias) = (bias(self, 0)?, bias(self, units as i64)?);
        let w = self.permuted(operands[1].clone(), &[1, 0])?.reshaped(&[1, depth, units]);
        let shares = self.product(operands[0].clone().reshaped(&[1, steps * batch, depth]), w)?;
        // A GRU may reset the second bias, so it cannot be added beforehand.
        let early = if is_gru { input_bias } else { binary(Binary::Add, &input_bias, &state_bias, 0) };
        let shares = binary(Binary::Add, &shares, &self.repeated(early, &shares.shape)?, 0);
        let shares = self.computed(shares)?.reshaped(&[steps, batch, units]);

        let limits = [&cast(&operands[4], DType::I64), &Lazy::word(steps), &Lazy::word(self.origin)];
        let (kind, variant) = match cell {
            Cell::Rnn => ("RNN", false),
            Cell::Gru { linear_before_reset } => ("GRU", linear_before_reset),
            Cell::Lstm { input_forget } => ("LSTM", input_forget),
        };
        let or_zeros =
            |index: usize, shape: &[usize]| operands.get(index).cloned().unwrap_or(Lazy::zeros(DType::F32, shape));
        let mut job = Job::new(Kernel::Recurrent, DType::F32, 128, batch as u64)
            .constants(&[(kind, 1), ("VARIANT", variant.into()), ("ROOM", hidden.next_power_of_two())])
            .with(&[("steps", steps), ("hidden", hidden), ("reverse", reverse.into())])
            .calling("share", shares, None)
            .calling("r", operands[2].clone(), None)
            .calling("r_bias", if is_gru { state_bias } else { Lazy::zeros(DType::F32, &[units]) }, None)
            .calling("length_of", Lazy::apply("checked_length($0, $1, $2)", DType::U32, &limits), None)
            .calling("first_h", operands[5].clone(), None)
            .calling("first_c", or_zeros(6, &[batch, hidden]), None)
            .calling("peephole", or_zeros(7, &[3 * hidden]), None);
        job.flops = 2.0 * (steps * batch) as f64 * units as f64 * hidden as f64;
        for (&activation, name) in activations.iter().zip(["f", "g", "h"]) {
            let mut sum = Lazy::argument(0, DType::F32);
            if let Some(clip) = clip.filter(|_| name != "h") {
                sum = Lazy::apply("clamp($0, -$1, $1)", DType::F32, &[&sum, &Lazy::float(clip)]);
            }
            job = job.calling(name, unary(activation, &sum), None);
        }
        // The last states follow the steps in one buffer.
        let all = self.launch(job, DType::F32, &[steps + 2, batch, hidden], None)?;
        let all = self.shared(all)?;
        let part = |(start, length)| self.view(all.clone(), &along(3, 0, Axis::span(0, start as i64, length)));
        [(0, steps), (steps, 1), (steps + 1, 1)].into_iter().map(part).collect()
    }
}
