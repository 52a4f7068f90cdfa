//! `Resize`, as one pass for each axis that changes.

use super::Lowering;
use crate::planner::Task;
use weft_graph::{DType, Interpolation, Node, Resize, Result, Taps, try_collect};
use weft_kernels::bytes::typed_mut;
use weft_kernels::resize::blend_line;
use weft_kernels::view::View;

impl Lowering<'_> {
    pub(super) fn resize(&mut self, node: &Node, resize: &Resize) -> Result<Option<View>> {
        let mut x = self.view(node.inputs[0]);
        let parameter =
            |index: usize| match node.inputs.get(index).and_then(|&input| self.fact(input).constant.as_ref()) {
                Some(tensor) => tensor.to_floats(),
                None => Ok(Vec::new()),
            };
        let stretches = resize.stretches(&x.shape, &parameter(1)?, &parameter(2)?)?;
        // Inner axes go first, while there is least to do, since their passes move the shortest runs.
        let axes = x.memory_order().into_iter().rev().filter(|&axis| !stretches[axis].is_identity());
        let passes = axes.map(|axis| Ok((axis, resize.taps(&stretches[axis])?))).collect::<Result<Vec<_>>>()?;
        let is_nearest = matches!(resize.interpolation, Interpolation::Nearest(_));
        if passes.iter().any(|(_, taps)| taps.outside.contains(&true)) || !is_nearest && x.dtype != DType::F32 {
            return Ok(None);
        }
        for (axis, taps) in passes {
            x = match is_nearest {
                true => self.take_listed(&x, axis, &try_collect(taps.sources.iter().map(|&source| source as i64))?)?,
                false => self.blend(&x, axis, taps)?,
            };
        }
        Ok(Some(x))
    }

    fn blend(&mut self, x: &View, axis: usize, taps: Taps) -> Result<View> {
        let order = x.memory_order();
        let at = order.iter().position(|&other| other == axis).unwrap_or(0);
        let x = self.planner.dense_from(&x.permuted(&order), at + 1)?;
        let (outer, stride, run) = (x.axes(0..at), x.strides[at], x.shape[at + 1..].iter().product::<usize>());
        let mut shape = x.shape.clone();
        shape[at] = taps.outside.len();
        let result = self.planner.step(Task::new("resize", &[x.place], DType::F32, &shape), move |io| {
            for (line, target) in typed_mut::<f32>(io.output).chunks_exact_mut(taps.outside.len() * run).enumerate() {
                blend_line(&x.floats(io.reads[0])[outer.offset(line)..], stride, &taps, run, target);
            }
            Ok(())
        })?;
        Ok(result.unpermuted(&order))
    }
}
