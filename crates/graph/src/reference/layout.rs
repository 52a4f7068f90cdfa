//! The primitives that rearrange elements by position alone.

use super::walk::{self, Axis, Mover, Offsets, advance, mover};
use crate::element::{float, widen};
use crate::{PadMode, Result, Tensor, geometry};

/// How many source rows a transposing copy reads at once: few enough that their cache lines all stay loaded.
const TILE: usize = 32;

/// Writes out a strided view of `x`.
fn copy_view(x: &Tensor, start: usize, axes: &[Axis], output: &mut Tensor) {
    let (mut outer, row) = walk::merged(axes);
    let sizes: Vec<usize> = outer.iter().map(|axis| axis.size).chain([row.size]).collect();
    let mut written = walk::dense(&sizes);
    written.pop();
    // When rows run across the source, go over them in strips along the axis that is contiguous there.
    let contiguous = outer.iter().position(|axis| axis.step == 1).filter(|_| row.step > 1);
    let (along, along_written, strip) = match contiguous {
        Some(axis) => (outer.remove(axis), written.remove(axis).step, TILE),
        None => (Axis { size: 1, step: 0 }, 0, row.size),
    };
    let mut mover = mover(x, output);
    for (from, to) in Offsets::new(&outer, start).zip(Offsets::new(&written, 0)) {
        for first in (0..row.size).step_by(strip) {
            let run = Axis { size: strip.min(row.size - first), step: row.step };
            let from = advance(from, first, row.step);
            for index in 0..along.size {
                mover.strided(advance(to + first, index, along_written), from + index, run);
            }
        }
    }
}

pub fn transpose(x: &Tensor, permutation: &Option<Vec<usize>>, output: &mut Tensor) -> Result<()> {
    let dense = walk::dense(x.shape());
    let axes: Vec<Axis> = geometry::permutation(permutation, x.rank())?.iter().map(|&axis| dense[axis]).collect();
    copy_view(x, 0, &axes, output);
    Ok(())
}

pub fn slice(x: &Tensor, parameters: &[Tensor], output: &mut Tensor) -> Result<()> {
    let parameters = parameters.iter().map(Tensor::to_ints).collect::<Result<Vec<_>>>()?;
    let mut axes = walk::dense(x.shape());
    let mut start = 0;
    for (axis, span) in axes.iter_mut().zip(geometry::slice_spans(x.shape(), &parameters)?) {
        start = advance(start, span.start, axis.step);
        *axis = Axis { size: span.length, step: axis.step * span.step as isize };
    }
    copy_view(x, start, &axes, output);
    Ok(())
}

pub fn expand(x: &Tensor, output: &mut Tensor) {
    copy_view(x, 0, &walk::broadcast(x.shape(), output.shape()), output);
}

pub fn range(start: &Tensor, delta: &Tensor, output: &mut Tensor) {
    let (start, delta, is_float) = (start.wide_at(0), delta.wide_at(0), output.dtype().is_float());
    for index in 0..output.count() {
        let value = match is_float {
            true => widen(float(start) + index as f64 * float(delta)),
            false => start.wrapping_add(delta.wrapping_mul(index as i64)),
        };
        output.store(index, &[value], true);
    }
}

pub fn concat(parts: &[Tensor], axis: i64, output: &mut Tensor) -> Result<()> {
    let axis = geometry::axis(axis, output.rank())?;
    let rows: usize = output.shape()[..axis].iter().product();
    let width = output.count() / rows;
    let mut column = 0;
    for part in parts.iter().filter(|part| part.count() > 0) {
        let run = part.count() / rows;
        let mut mover = mover(part, output);
        (0..rows).for_each(|row| mover.copy(row * width + column, row * run, run));
        column += run;
    }
    Ok(())
}

/// One axis of a `Pad`, which crops first and then pads what is left.
struct PaddedAxis {
    before: usize,
    kept: usize,
    size: usize,
    source_step: usize,
    step: usize,
}

impl PaddedAxis {
    /// Which kept element appears at `index`; none where the constant does.
    fn source(&self, index: usize, mode: PadMode) -> Option<usize> {
        let (at, kept) = (index as i64 - self.before as i64, self.kept as i64);
        let source = match mode {
            _ if (0..kept).contains(&at) => at,
            PadMode::Constant => return None,
            PadMode::Edge => at.clamp(0, kept - 1),
            PadMode::Wrap => at.rem_euclid(kept),
            PadMode::Reflect => kept - 1 - (at.rem_euclid((2 * kept - 2).max(1)) - (kept - 1)).abs(),
        };
        Some(source as usize)
    }
}

pub fn pad(inputs: &[Tensor], mode: PadMode, output: &mut Tensor) -> Result<()> {
    let x = &inputs[0];
    let listed = inputs.get(3).map(Tensor::to_ints).transpose()?;
    let pads = geometry::pads(x.rank(), &inputs[1].to_ints()?, listed.as_deref(), 0)?;
    let Some(last_padded) = pads.iter().rposition(|&pads| pads != [0, 0]) else {
        *output = x.clone();
        return Ok(());
    };
    let (source_steps, steps) = (geometry::strides(x.shape()), geometry::strides(output.shape()));
    let mut start = 0;
    let mut axes = Vec::new();
    for (axis, &[before, after]) in pads[..=last_padded].iter().enumerate() {
        start += -before.min(0) as usize * source_steps[axis];
        axes.push(PaddedAxis {
            before: before.max(0) as usize,
            kept: (x.shape()[axis] as i64 + before.min(0) + after.min(0)) as usize,
            size: output.shape()[axis],
            source_step: source_steps[axis],
            step: steps[axis],
        });
    }
    if mode == PadMode::Constant {
        copy_view(&inputs[2], 0, &[Axis { size: output.count(), step: 0 }], output);
    }
    if axes.iter().all(|axis| axis.kept > 0) {
        copy_padded(&mut *mover(x, output), &axes, mode, 0, start);
    }
    Ok(())
}

fn copy_padded(mover: &mut dyn Mover, axes: &[PaddedAxis], mode: PadMode, to: usize, from: usize) {
    let (axis, inner) = (&axes[0], &axes[1..]);
    let mut done = 0..0;
    if inner.is_empty() {
        mover.copy(to + axis.before * axis.step, from, axis.kept * axis.step);
        done = axis.before..axis.before + axis.kept;
    }
    for index in (0..done.start).chain(done.end..axis.size) {
        let Some(source) = axis.source(index, mode) else { continue };
        let (to, from) = (to + index * axis.step, from + source * axis.source_step);
        if inner.is_empty() { mover.copy(to, from, axis.step) } else { copy_padded(mover, inner, mode, to, from) }
    }
}
