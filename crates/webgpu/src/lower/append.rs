//! Appends to a KV cache in place. The run puts the past into the cache's buffer, unless it is there already.

use super::Lowering;
use super::indexed::{Bounds, Picking};
use super::views::along;
use crate::cache::{Growth, Room};
use crate::job::Home;
use crate::layout::{Axis, count_of};
use crate::lazy::Lazy;
use crate::support::bytes_of;
use weft_graph::{Attempt, Graph, Node, Tensor, geometry};

impl Lowering<'_> {
    /// Whether `pad` only adds zeros, at the end. A cache's buffer has those already.
    fn adds_zeros(&self, pad: &Node, rank: usize) -> Attempt<bool> {
        let (pads, axes) = (self.parameter(pad.inputs[1])?.to_ints()?, self.list(pad.inputs.get(3))?);
        let is_zero = |value: &Tensor| value.bytes().iter().all(|&byte| byte == 0);
        let pads = geometry::pads(rank, &pads, axes.as_deref(), 0)?;
        Ok(self.known(pad.inputs[2]).is_some_and(is_zero) && pads.iter().all(|&[before, _]| before == 0))
    }

    /// The node's result in a cache, if it only lengthens one axis of its past.
    pub fn append(&mut self, growth: Growth, graph: &Graph) -> Attempt<Option<Lazy>> {
        let (node, past) = (&graph.nodes[growth.node], self.sizes(graph.inputs[growth.input])?);
        let (dtype, shape) = (graph.fact(node.outputs[0]).dtype, self.sizes(node.outputs[0])?);
        let mut changed = (0..shape.len()).filter(|&axis| past[axis] != shape[axis]);
        let (Some(axis), None) = (changed.next(), changed.next()) else { return Ok(None) };
        let Some(room) = Room::of(dtype, &shape, axis).filter(|_| past[axis] < shape[axis]) else { return Ok(None) };
        let count = count_of(&room.around(&shape));
        // Spare capacity must not cost a binding, or exceed the largest buffer.
        if bytes_of(dtype, count) > self.abilities.piece.min(self.abilities.largest_buffer).into() {
            return Ok(None);
        } else if let Some(pad) = growth.pad {
            let is_indexed = self.sizes(node.inputs[1])?.last().is_some_and(|&indexed| axis < indexed);
            if !is_indexed || !self.adds_zeros(&graph.nodes[pad], shape.len())? {
                return Ok(None);
            }
        }
        let buffer = self.buffer(Home::Cache { input: growth.input, room, length: shape[axis] }, dtype, count)?;
        let (whole, mut start) = (Lazy::load(buffer, room.layout(&shape), dtype, &shape), past[axis]);
        let mut parts = node.inputs[1..].iter().map(|&input| self.operand(input)).collect::<Attempt<Vec<_>>>()?;
        if growth.pad.is_some() {
            let (indices, updates) = (parts.remove(0), parts.remove(0));
            if updates.count() > 0 {
                self.update(&whole, Picking::Tuples(0), None, [indices, updates], Bounds::From { axis, start })?;
            }
        }
        for part in parts {
            let span = Axis::span(axis, start as i64, part.shape[axis]);
            let place = self.view(whole.clone(), &along(shape.len(), axis, span))?;
            self.write(&place, &part)?;
            start += part.shape[axis];
        }
        Ok(Some(whole))
    }
}
