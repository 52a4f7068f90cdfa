//! Rare primitives and types run on the reference evaluation.

use super::Lowering;
use crate::planner::Task;
use weft_graph::{DType, Node, Result, Tensor, checked_count, reference};
use weft_kernels::view::View;

enum Operand {
    Constant(Tensor),
    /// A dense view, and which of the step's reads holds it.
    Read(View, usize),
}

impl Lowering<'_> {
    pub(super) fn fallback(&mut self, node: &Node) -> Result<Vec<View>> {
        let (mut operands, mut reads) = (Vec::new(), Vec::new());
        for &input in &node.inputs {
            operands.push(match &self.fact(input).constant {
                Some(tensor) => Operand::Constant(tensor.clone()),
                None => {
                    let view = self.view(input);
                    let view = self.planner.dense(&view)?;
                    reads.push(view.place);
                    Operand::Read(view, reads.len() - 1)
                }
            });
        }
        let prim = node.prim.clone();
        let (starts, task_type, length) = self.stacked_outputs(node)?;
        let offsets = starts.clone();
        // The profile counts an operation for each element, which shows how much of a model has no kernel.
        let flops = node
            .inputs
            .iter()
            .chain(&node.outputs)
            .map(|&value| self.shape(value).iter().product::<usize>() as f64)
            .sum();
        let whole =
            self.planner.step(Task { flops, ..Task::new("reference", &reads, task_type, &[length]) }, move |io| {
                let tensor = |operand: &Operand| match operand {
                    Operand::Constant(tensor) => Ok(tensor.clone()),
                    Operand::Read(view, read) => {
                        let width = view.dtype.width();
                        let bytes = &io.reads[*read][view.offset * width..][..view.count() * width];
                        Tensor::from_slice(view.dtype, &view.shape, bytes)
                    }
                };
                let results = reference::evaluate(&prim, operands.iter().map(tensor).collect::<Result<_>>()?)?;
                for (result, &start) in results.iter().zip(&offsets) {
                    io.output[start..][..result.bytes().len()].copy_from_slice(result.bytes());
                }
                Ok(())
            })?;
        Ok(self.stacked_views(node, &whole, &starts))
    }

    /// A step has one buffer, so a node's outputs lie in it one after another. Gives where each starts, in bytes, and
    /// the buffer's type and length.
    pub(super) fn stacked_outputs(&self, node: &Node) -> Result<(Vec<usize>, DType, usize)> {
        if let [only] = node.outputs[..] {
            return Ok((vec![0], self.fact(only).dtype, self.shape(only).iter().product()));
        }
        let (mut starts, mut end) = (Vec::new(), 0);
        for &output in &node.outputs {
            starts.push(end);
            let bytes = self.shape(output).iter().product::<usize>() * self.fact(output).dtype.width();
            end = checked_count(&[end + bytes.next_multiple_of(16)], 1)?;
        }
        Ok((starts, DType::U8, end))
    }

    pub(super) fn stacked_views(&self, node: &Node, whole: &View, starts: &[usize]) -> Vec<View> {
        let view = |(&output, start): (&weft_graph::Value, &usize)| {
            let dtype = self.fact(output).dtype;
            View { offset: start / dtype.width(), ..View::dense(whole.place, dtype, &self.shape(output)) }
        };
        node.outputs.iter().zip(starts).map(view).collect()
    }
}
