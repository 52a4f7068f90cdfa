//! `ScatterNd` that replaces slices. It writes over a tensor that has just been assembled, so a cache that is padded and
//! then written to is copied once.

use super::Lowering;
use super::layout::index_at;
use crate::plan::Io;
use weft_graph::{DType, Node, Prim, Result, ensure};
use weft_kernels::copy::Copy;
use weft_kernels::indexed::checked_index;
use weft_kernels::view::{Axes, Place, View};

pub fn is_replacing_scatter(node: &Node) -> bool {
    node.prim == Prim::ScatterNd { combine: None }
}

pub struct Scatter {
    /// The step's last two reads are the indices and the updates.
    indices: View,
    /// The size and stride of each indexed axis.
    axes: Vec<(usize, usize)>,
    slices: Axes,
    slice: Copy,
    width: usize,
}

impl Scatter {
    /// Whether any slice lies before `end` along an indexed axis.
    pub fn writes_before(&self, reads: &[&[u8]], axis: usize, end: usize) -> bool {
        let index = |number: usize| index_at(&self.indices, reads[reads.len() - 2], number * self.axes.len() + axis);
        (0..self.slices.count()).any(|number| checked_index(index(number), self.axes[axis].0).is_ok_and(|at| at < end))
    }

    pub fn run(&self, io: &mut Io) -> Result<()> {
        let &[.., indices, updates] = io.reads else { unreachable!("a scatter adds two reads") };
        for number in 0..self.slices.count() {
            let mut start = 0;
            for (position, &(size, stride)) in (number * self.axes.len()..).zip(&self.axes) {
                start += checked_index(index_at(&self.indices, indices, position), size)? * stride;
            }
            self.slice.run(&updates[self.slices.offset(number) * self.width..], &mut io.output[start * self.width..]);
        }
        Ok(())
    }
}

impl Lowering<'_> {
    /// Whether the node replaces slices that are long enough to repay a strided copy each.
    pub(super) fn scatters_slices(&self, node: &Node) -> bool {
        let indexed = self.shape(node.inputs[1]).pop().unwrap_or(0);
        is_replacing_scatter(node) && self.shape(node.inputs[0])[indexed..].iter().product::<usize>() >= 64
    }

    pub(super) fn scatter(&mut self, node: &Node, shape: &[usize]) -> Result<View> {
        let x = self.view(node.inputs[0]);
        let order = x.memory_order();
        self.assemble("scatter", vec![(x, vec![0; shape.len()])], &order, shape, Some(node))
    }

    /// Prepares `node` to write into `target`.
    pub(super) fn scatter_into(&mut self, node: &Node, target: &View, reads: &mut Vec<Place>) -> Result<Scatter> {
        let (indices, updates) = (self.view(node.inputs[1]), self.view(node.inputs[2]));
        let dtype = indices.dtype;
        ensure!(matches!(dtype, DType::I32 | DType::I64), "indices must be int32 or int64, not {dtype}");
        let indices = self.planner.dense(&indices)?;
        reads.extend([indices.place, updates.place]);
        let (leading, indexed) = (indices.rank() - 1, indices.shape[indices.rank() - 1]);
        let from_axis = |view: &View, axis: usize| View {
            shape: view.shape[axis..].to_vec(),
            strides: view.strides[axis..].to_vec(),
            ..*view
        };
        Ok(Scatter {
            axes: target.shape.iter().copied().zip(target.strides.iter().copied()).take(indexed).collect(),
            slices: updates.axes(0..leading),
            slice: Copy::between(&from_axis(&updates, leading), &from_axis(target, indexed)),
            width: target.dtype.width(),
            indices,
        })
    }
}
