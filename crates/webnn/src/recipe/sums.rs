//! Long sums of floats. A browser may add terms one by one, until the running total swamps them: the mean of a 4K frame
//! then comes out a tenth off. So long sums are taken in stages, each of which is short.

use super::{Arg, Operand, Recipe, count};
use weft_graph::{Binary, DType};

/// The most terms that one operator may add up. The norms of transformers stay single operators.
pub const MAX_TERMS: usize = 8192;
/// The fewest and the most terms in one stage of a longer sum.
const STAGE: [usize; 2] = [32, 1024];

impl Recipe {
    /// As [`Recipe::reduce_by`], for one of the operators that add, on more than [`MAX_TERMS`] floats.
    pub(super) fn long_sum(&mut self, op: &'static str, x: Operand, axes: &[usize]) -> Operand {
        let mut shape = self.shape(x).to_vec();
        let terms: usize = axes.iter().map(|&axis| shape[axis]).product();
        let (mut sums, mut stage_op) = (self.cast(x, DType::F32), if op == "reduceMean" { "reduceSum" } else { op });
        for run in axes.chunk_by(|a, b| a + 1 == *b).rev() {
            let run = run[0]..run[0] + run.len();
            let (outer, inner) = (count(&shape[..run.start]), count(&shape[run.end..]));
            let mut length = count(&shape[run.clone()]);
            while length > 1 {
                // A size that divides the length spares a padded copy.
                let divisor = (STAGE[0]..=STAGE[1]).rev().find(|&size| length.is_multiple_of(size));
                let size = divisor.unwrap_or(STAGE[1].min(length));
                let lines = self.reshape(sums, &[outer, length, inner]);
                let pads = [[0, 0], [0, length.next_multiple_of(size) - length], [0, 0]];
                let padded = self.pad(lines, &pads, ("value", Arg::Number(0.0)));
                length = length.div_ceil(size);
                let pieces = self.reshape(padded, &[outer * length, size, inner]);
                (sums, stage_op) = (self.reduce_by(stage_op, pieces, &[1], DType::F32), "reduceSum");
            }
            shape[run].fill(1);
        }
        if op == "reduceMean" {
            sums = self.with_number(Binary::Div, sums, terms as f64);
        }
        let sums = self.reshape(sums, &shape);
        self.cast(sums, self.dtype(x))
    }
}
