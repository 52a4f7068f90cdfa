//! Visits the elements of a strided view in row-major order, a run at a time, and copies elements of any type.

use crate::{DType, Tensor, geometry};

/// One axis of a view: its size, and the distance between neighbours in the viewed tensor.
#[derive(Clone, Copy)]
pub struct Axis {
    pub size: usize,
    pub step: isize,
}

/// The axes of a dense tensor.
pub fn dense(shape: &[usize]) -> Vec<Axis> {
    shape.iter().zip(geometry::strides(shape)).map(|(&size, step)| Axis { size, step: step as isize }).collect()
}

/// A dense tensor of `shape`, seen as broadcast to `target`.
pub fn broadcast(shape: &[usize], target: &[usize]) -> Vec<Axis> {
    let mut axes: Vec<Axis> = target.iter().map(|&size| Axis { size, step: 0 }).collect();
    for (axis, own) in axes.iter_mut().rev().zip(dense(shape).into_iter().rev()) {
        axis.step = if own.size == 1 { 0 } else { own.step };
    }
    axes
}

/// The same view with the fewest axes: the outer ones, and the innermost.
pub fn merged(axes: &[Axis]) -> (Vec<Axis>, Axis) {
    let mut merged: Vec<Axis> = Vec::new();
    for &axis in axes.iter().filter(|axis| axis.size != 1) {
        match merged.last_mut() {
            Some(outer) if axis.step.checked_mul(axis.size as isize) == Some(outer.step) => {
                *outer = Axis { size: outer.size * axis.size, step: axis.step };
            }
            _ => merged.push(axis),
        }
    }
    let inner = merged.pop().unwrap_or(Axis { size: 1, step: 1 });
    (merged, inner)
}

/// The position `count` steps on from `start`.
#[inline]
pub fn advance(start: usize, count: usize, step: isize) -> usize {
    start.wrapping_add_signed(step.wrapping_mul(count as isize))
}

/// The position of each element of a view.
pub struct Offsets {
    axes: Vec<(Axis, usize)>,
    offset: usize,
    left: usize,
}

impl Offsets {
    pub fn new(axes: &[Axis], start: usize) -> Offsets {
        let left = axes.iter().map(|axis| axis.size).product();
        Offsets { axes: axes.iter().rev().map(|&axis| (axis, 0)).collect(), offset: start, left }
    }
}

impl Iterator for Offsets {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        self.left = self.left.checked_sub(1)?;
        let current = self.offset;
        for (axis, index) in &mut self.axes {
            *index += 1;
            self.offset = advance(self.offset, 1, axis.step);
            if *index < axis.size {
                break;
            }
            *index = 0;
            self.offset = advance(self.offset, axis.size, -axis.step);
        }
        Some(current)
    }
}

/// Hands out a view in runs no longer than the reader has room for.
pub struct Runs {
    rows: Offsets,
    row: Axis,
    offset: usize,
    left_in_row: usize,
}

impl Runs {
    pub fn new(axes: &[Axis]) -> Runs {
        let (outer, row) = merged(axes);
        Runs { rows: Offsets::new(&outer, 0), row, offset: 0, left_in_row: 0 }
    }

    /// The start and the extent of the next run.
    pub fn take(&mut self, most: usize) -> (usize, Axis) {
        if self.left_in_row == 0 {
            (self.offset, self.left_in_row) = (self.rows.next().unwrap_or(0), self.row.size);
        }
        let (start, size) = (self.offset, most.min(self.left_in_row));
        self.offset = advance(start, size, self.row.step);
        self.left_in_row -= size;
        (start, Axis { size, step: self.row.step })
    }
}

/// Copies from one tensor to another of the same type, knowing only the width of an element.
pub trait Mover {
    /// Writes the elements that `run` picks from `from` on, side by side, from `to` on.
    fn strided(&mut self, to: usize, from: usize, run: Axis);

    fn copy(&mut self, to: usize, from: usize, size: usize) {
        self.strided(to, from, Axis { size, step: 1 });
    }
}

impl<T: Clone> Mover for (&[T], &mut [T]) {
    fn strided(&mut self, to: usize, mut from: usize, run: Axis) {
        let (source, target) = (self.0, &mut self.1[to..][..run.size]);
        if run.step == 1 && run.size > 4 {
            return target.clone_from_slice(&source[from..][..run.size]);
        }
        for element in target {
            element.clone_from(&source[from]);
            from = from.wrapping_add_signed(run.step);
        }
    }
}

pub fn mover<'a>(source: &'a Tensor, target: &'a mut Tensor) -> Box<dyn Mover + 'a> {
    match source.dtype().width() {
        _ if source.dtype() == DType::String => Box::new((source.strings(), target.strings_mut())),
        8 => Box::new((source.view::<u64>(), target.view_mut::<u64>())),
        4 => Box::new((source.view::<u32>(), target.view_mut::<u32>())),
        2 => Box::new((source.view::<u16>(), target.view_mut::<u16>())),
        _ => Box::new((source.bytes(), target.bytes_mut())),
    }
}
