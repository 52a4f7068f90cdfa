//! Primitives that move data. Each keeps its input's order in memory, so that a channels-last tensor stays so.

use super::Lowering;
use crate::planner::Task;
use weft_graph::{DType, Node, PadMode, Result, Tensor, geometry, try_collect};
use weft_kernels::bytes::typed;
use weft_kernels::copy::Copy;
use weft_kernels::indexed::{self, Indices, checked_index};
use weft_kernels::view::{View, pick};

impl Lowering<'_> {
    pub(super) fn slice(&mut self, node: &Node) -> Result<View> {
        let mut view = self.view(node.inputs[0]);
        let parameters: Vec<Vec<i64>> = node.inputs[1..].iter().map(|&input| self.ints(input)).collect();
        for (axis, span) in geometry::slice_spans(&view.shape, &parameters)?.into_iter().enumerate() {
            if span.step > 0 {
                view = view.narrowed(axis, span.start, span.length);
                view.strides[axis] *= span.step as usize;
            } else {
                let indices = (0..span.length).map(|index| span.start as i64 + index as i64 * span.step);
                view = self.take_listed(&view, axis, &try_collect(indices)?)?;
            }
        }
        Ok(view)
    }

    pub(super) fn concat(&mut self, node: &Node, axis: i64, shape: &[usize]) -> Result<View> {
        let axis = geometry::axis(axis, shape.len())?;
        let mut parts: Vec<View> = node.inputs.iter().map(|&input| self.view(input)).collect();
        parts.retain(|part| part.count() > 0);
        if let [only] = &parts[..] {
            return Ok(only.clone());
        }
        let largest = parts.iter().max_by_key(|part| part.count()).unwrap_or(&parts[0]);
        let mut start = 0;
        let placed = parts.iter().map(|part| {
            let mut corner = vec![0; shape.len()];
            corner[axis] = start;
            start += part.shape[axis];
            (part.clone(), corner)
        });
        self.assemble("concat", placed.collect(), &largest.memory_order(), shape, None)
    }

    /// Copies each part to its corner of a new tensor whose axes lie in `order`, and then does a `scatter`.
    pub(super) fn assemble(
        &mut self,
        name: &'static str,
        parts: Vec<(View, Vec<usize>)>,
        order: &[usize],
        shape: &[usize],
        scatter: Option<&Node>,
    ) -> Result<View> {
        let (dtype, stored) = (parts[0].0.dtype, pick(shape, order));
        let whole = View::dense(parts[0].0.place, dtype, &stored).unpermuted(order);
        let copies: Vec<Copy> = parts.iter().map(|(part, corner)| placed(part, corner, &whole)).collect();
        let mut reads: Vec<_> = parts.iter().map(|(part, _)| part.place).collect();
        let scatter = scatter.map(|node| self.scatter_into(node, &whole, &mut reads)).transpose()?;
        let result = self.planner.step(Task::new(name, &reads, dtype, &stored), move |mut io| {
            copies.iter().zip(io.reads).for_each(|(copy, source)| copy.run(source, io.output));
            scatter.as_ref().map_or(Ok(()), |scatter| scatter.run(&mut io))
        })?;
        Ok(result.unpermuted(order))
    }

    pub(super) fn pad(&mut self, node: &Node, mode: PadMode, shape: &[usize]) -> Result<View> {
        let mut x = self.view(node.inputs[0]);
        let axes = node.inputs.get(3).map(|&axes| self.ints(axes));
        let pads = geometry::pads(x.rank(), &self.ints(node.inputs[1]), axes.as_deref(), 0)?;
        for (axis, [before, after]) in pads.iter().enumerate() {
            let [front, back] = [before, after].map(|pad| pad.min(&0).unsigned_abs() as usize);
            let kept = x.shape[axis] - front - back;
            x = x.narrowed(axis, front, kept);
        }
        let corner: Vec<usize> = pads.iter().map(|[before, _]| *before.max(&0) as usize).collect();
        let padded: Vec<usize> = (0..x.rank()).filter(|&axis| x.shape[axis] != shape[axis]).collect();
        if mode != PadMode::Constant {
            for axis in padded {
                let (size, before) = (x.shape[axis] as i64, corner[axis] as i64);
                let indices = (0..shape[axis]).map(|index| padded_source(mode, index as i64 - before, size));
                x = self.take_listed(&x, axis, &try_collect(indices)?)?;
            }
            return Ok(x);
        }
        if padded.is_empty() {
            return Ok(x);
        }
        // Each padded axis adds a slab of the value before the data and one after it.
        let value = self.view(node.inputs[2]);
        let value = View { shape: Vec::new(), strides: Vec::new(), ..value };
        let (order, mut parts) = (x.memory_order(), Vec::new());
        for axis in padded {
            let end = corner[axis] + x.shape[axis];
            for (start, length) in [(0, corner[axis]), (end, shape[axis] - end)] {
                let (mut slab, mut slab_corner) = (shape.to_vec(), vec![0; shape.len()]);
                (slab[axis], slab_corner[axis]) = (length, start);
                parts.push((value.broadcast(&slab), slab_corner));
            }
        }
        parts.push((x, corner));
        let scatter = self.follower.take().map(|(follower, _)| follower);
        // Only the scatter can fail, so the step goes by its name.
        self.planner.origin = scatter.unwrap_or(node).origin;
        self.assemble(if scatter.is_some() { "pad and scatter" } else { "pad" }, parts, &order, shape, scatter)
    }

    pub(super) fn gather(&mut self, node: &Node, axis: i64, shape: &[usize]) -> Result<View> {
        let x = self.view(node.inputs[0]);
        let axis = geometry::axis(axis, x.rank())?;
        let taken = match self.fact(node.inputs[1]).ints().as_deref() {
            Some(&[index]) => {
                let start = checked_index(index, x.shape[axis])?;
                x.narrowed(axis, start, 1)
            }
            _ => {
                let indices = self.view(node.inputs[1]);
                let indices = self.planner.dense(&indices)?;
                // Rows are picked faster than their elements, which repays a copy if each is picked many times.
                let repays = indices.count() / 4 >= x.shape[axis] && x.shape[axis + 1..].iter().product::<usize>() >= 8;
                let x = if repays { self.planner.dense_from(&x, axis + 1)? } else { x };
                self.take(&x, axis, &indices)?
            }
        };
        self.planner.reshape(&taken, shape)
    }

    pub(super) fn take_listed(&mut self, x: &View, axis: usize, indices: &[i64]) -> Result<View> {
        let indices = self.planner.constant(&Tensor::from_slice(DType::I64, &[indices.len()], indices)?);
        self.take(x, axis, &indices)
    }

    /// Picks positions of one axis by dense int32 or int64 `indices`.
    fn take(&mut self, x: &View, axis: usize, indices: &View) -> Result<View> {
        let order = x.memory_order();
        let at = order.iter().position(|&other| other == axis).unwrap_or(0);
        let x = self.planner.dense_from(&x.permuted(&order), at + 1)?;
        let (width, size, count) = (x.dtype.width(), x.shape[at], indices.count());
        let (outer, stride) = (x.axes(0..at), x.strides[at] * width);
        let run = x.shape[at + 1..].iter().product::<usize>() * width;
        let mut shape = x.shape.clone();
        shape[at] = count;
        let (offset, reads, dtype, first) = (x.offset, [x.place, indices.place], indices.dtype, indices.offset);
        let task = Task { scratch: count, ..Task::new("gather", &reads, x.dtype, &shape) };
        let result = self.planner.step(task, move |io| {
            let starts = bytemuck::must_cast_slice_mut::<_, u32>(&mut io.scratch[..count]);
            starts.fill(0);
            Indices { dtype, buffer: io.reads[1], first, step: 1, size, stride }.add_to(starts)?;
            for (line, target) in io.output.chunks_exact_mut(count * run).enumerate() {
                indexed::take(&io.reads[0][(offset + outer.offset(line)) * width..], starts, run, target);
            }
            Ok(())
        })?;
        Ok(result.unpermuted(&order))
    }
}

/// The copy of `part` to where `corner` is in `whole`.
pub fn placed(part: &View, corner: &[usize], whole: &View) -> Copy {
    let offset = corner.iter().zip(&whole.strides).map(|(start, stride)| start * stride).sum();
    Copy::between(part, &View { offset, shape: part.shape.clone(), strides: whole.strides.clone(), ..*whole })
}

/// An element of dense int32 or int64 `indices`.
#[inline(always)]
pub fn index_at(indices: &View, buffer: &[u8], position: usize) -> i64 {
    match indices.dtype {
        DType::I64 => typed::<i64>(buffer)[indices.offset + position],
        _ => typed::<i32>(buffer)[indices.offset + position].into(),
    }
}

/// The element that a position outside `0..size` repeats.
fn padded_source(mode: PadMode, position: i64, size: i64) -> i64 {
    match mode {
        PadMode::Wrap => position.rem_euclid(size),
        PadMode::Reflect if size > 1 => size - 1 - (position.rem_euclid(2 * (size - 1)) - (size - 1)).abs(),
        _ => position.clamp(0, size - 1),
    }
}
