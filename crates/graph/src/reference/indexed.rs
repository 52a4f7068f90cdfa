//! Gathers and scatters. A scatter visits the same places as its gather, and writes where that one reads.

use super::scalar;
use super::walk::{self, Offsets, mover};
use crate::{Binary, Result, Tensor, ensure, geometry};

/// Takes a position among the picked elements, the matching position in the data, and the length of the run.
type Visitor<'a> = dyn FnMut(usize, usize, usize) -> Result<()> + 'a;

/// How indices pick from the data.
#[derive(Clone, Copy)]
pub enum Picking {
    Slices { axis: i64 },
    Elements { axis: i64 },
    Tuples { batch_dims: usize },
}

fn position(indices: &Tensor, at: usize, size: usize) -> Result<usize> {
    geometry::index(indices.int_at(at), size)
}

impl Picking {
    fn visit(self, shape: &[usize], indices: &Tensor, visit: &mut Visitor) -> Result<()> {
        let strides = geometry::strides(shape);
        match self {
            Picking::Slices { axis } => {
                let axis = geometry::axis(axis, shape.len())?;
                let (size, run, count) = (shape[axis], strides[axis], indices.count());
                for outer in 0..shape[..axis].iter().product() {
                    for at in 0..count {
                        visit((outer * count + at) * run, (outer * size + position(indices, at, size)?) * run, run)?;
                    }
                }
            }
            Picking::Elements { axis } => {
                let axis = geometry::axis(axis, shape.len())?;
                let mut axes = walk::dense(shape);
                axes.iter_mut().zip(indices.shape()).for_each(|(axis, &size)| axis.size = size);
                axes[axis].step = 0;
                for (at, start) in Offsets::new(&axes, 0).enumerate() {
                    visit(at, start + position(indices, at, shape[axis])? * strides[axis], 1)?;
                }
            }
            Picking::Tuples { batch_dims } => {
                let last = indices.rank() - 1;
                let depth = indices.shape()[last];
                let tuples_a_batch: usize = indices.shape()[batch_dims..last].iter().product();
                let run: usize = shape[batch_dims + depth..].iter().product();
                for tuple in 0..indices.shape()[..last].iter().product() {
                    let mut start = tuple / tuples_a_batch;
                    for (level, &size) in shape[batch_dims..][..depth].iter().enumerate() {
                        start = start * size + position(indices, tuple * depth + level, size)?;
                    }
                    visit(tuple * run, start * run, run)?;
                }
            }
        }
        Ok(())
    }
}

pub fn gather(picking: Picking, inputs: &[Tensor], output: &mut Tensor) -> Result<()> {
    let mut mover = mover(&inputs[0], output);
    picking.visit(inputs[0].shape(), &inputs[1], &mut |to, from, run| {
        mover.copy(to, from, run);
        Ok(())
    })
}

pub fn scatter(picking: Picking, combine: Option<Binary>, inputs: &[Tensor], output: &mut Tensor) -> Result<()> {
    let (x, indices, updates) = (&inputs[0], &inputs[1], &inputs[2]);
    mover(x, output).copy(0, 0, x.count());
    let Some(combine) = combine else {
        let mut mover = mover(updates, output);
        return picking.visit(x.shape(), indices, &mut |from, to, run| {
            mover.copy(to, from, run);
            Ok(())
        });
    };
    ensure!(x.dtype().is_plain(), "a scatter cannot combine {}s", x.dtype());
    let combine = scalar::binary(combine, x.dtype());
    picking.visit(x.shape(), indices, &mut |from, to, run| {
        for at in 0..run {
            output.store(to + at, &[combine(output.wide_at(to + at), updates.wide_at(from + at))], true);
        }
        Ok(())
    })
}
