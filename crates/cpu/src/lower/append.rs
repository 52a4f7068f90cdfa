//! Appending to a KV cache in place. Graphs spell it as `Concat(past, new)`, or as a `Pad` that a `ScatterNd` fills.

use super::Lowering;
use super::layout::placed;
use super::scatter::Scatter;
use crate::cache::capacity;
use crate::plan::Append;
use crate::planner::Task;
use std::rc::Rc;
use weft_graph::{Prim, Result, checked_count, geometry};
use weft_kernels::view::{Place, View};

impl Lowering<'_> {
    /// The node's result in a [`crate::Cache`], if it only lengthens one axis of its past.
    pub(super) fn append(&mut self, index: usize, shape: &[usize]) -> Result<Option<View>> {
        let Some(growth) = self.notes[index].growth.filter(|growth| growth.is_on && self.wanted[growth.output]) else {
            return Ok(None);
        };
        let node = &self.graph.nodes[index];
        let (past, dtype) = (self.shape(node.inputs[0]), self.fact(node.inputs[0]).dtype);
        let mut changed = (0..shape.len()).filter(|&axis| past[axis] != shape[axis]);
        let (Some(axis), None) = (changed.next(), changed.next()) else { return Ok(None) };
        let (held, length, mut stored) = (past[axis], shape[axis], shape.to_vec());
        stored[axis] = capacity(length);
        if checked_count(&stored, dtype.width()).is_err() {
            return Ok(None);
        }

        let scatter = self.follower.map(|(scatter, _)| scatter);
        let parts: Vec<View> = if let (Prim::Pad(_), Some(scatter)) = (&node.prim, scatter) {
            let axes = node.inputs.get(3).map(|&axes| self.ints(axes));
            let pads = geometry::pads(shape.len(), &self.ints(node.inputs[1]), axes.as_deref(), 0)?;
            let is_indexed = self.shape(scatter.inputs[1]).last().is_some_and(|&indexed| axis < indexed);
            if !is_indexed || pads.iter().any(|&[before, after]| before != 0 || after < 0) {
                return Ok(None);
            }
            // Only the scatter can fail, so the step goes by its name.
            (self.follower, self.planner.origin) = (None, scatter.origin);
            let value = View { shape: Vec::new(), strides: Vec::new(), ..self.view(node.inputs[2]) };
            vec![value.broadcast(shape).narrowed(axis, 0, length - held)]
        } else {
            node.inputs[1..].iter().map(|&input| self.view(input)).filter(|part| part.count() > 0).collect()
        };

        let whole = View { shape: shape.to_vec(), ..View::dense(Place::Input(growth.input), dtype, &stored) };
        let (mut copies, mut corner) = (Vec::new(), vec![0; shape.len()]);
        corner[axis] = held;
        for part in &parts {
            copies.push(placed(part, &corner, &whole));
            corner[axis] += part.shape[axis];
        }
        let mut reads: Vec<Place> = parts.iter().map(|part| part.place).collect();
        let scatter = scatter.map(|node| self.scatter_into(node, &whole, &mut reads)).transpose()?.map(Rc::new);
        let checked: Option<Rc<Scatter>> = scatter.clone();
        let overwrites = move |reads: &[&[u8]]| checked.as_ref().is_some_and(|it| it.writes_before(reads, axis, held));
        let result = self.planner.step(Task::new("append", &reads, dtype, &stored), move |mut io| {
            copies.iter().zip(io.reads).for_each(|(copy, source)| copy.run(source, io.output));
            scatter.as_ref().map_or(Ok(()), |scatter| scatter.run(&mut io))
        })?;
        let view = View { place: result.place, ..whole };
        self.planner.appends(&view, Append { input: growth.input, axis, length, overwrites: Box::new(overwrites) });
        Ok(Some(view))
    }
}
