//! Copies between two strided layouts. Transposes, joins, padding and weight packing all come down to this.

use crate::simd::Vector;
use crate::view::View;

/// From this many bytes, the engine's own `memory.copy` repays the cost of calling it.
const LONG_RUN: usize = 512;
/// The side of a square that is transposed before moving on, so that both layouts use whole cache lines.
const TILE: usize = 32;

/// A size, and its strides in bytes.
#[derive(Clone, Copy, Debug)]
struct Axis {
    size: usize,
    from: usize,
    to: usize,
}

const UNIT: Axis = Axis { size: 1, from: 0, to: 0 };

#[derive(Clone, Debug)]
pub struct Copy {
    outer: Vec<Axis>,
    rows: Axis,
    columns: Axis,
    /// Bytes that are contiguous on both sides.
    run: usize,
    from: usize,
    to: usize,
}

impl Copy {
    /// The views have one shape and one type.
    pub fn between(source: &View, target: &View) -> Copy {
        let width = source.dtype.width();
        let mut axes: Vec<Axis> = Vec::new();
        for index in target.memory_order().into_iter().filter(|&index| source.shape[index] != 1) {
            let axis = Axis {
                size: source.shape[index],
                from: source.strides[index] * width,
                to: target.strides[index] * width,
            };
            match axes.last_mut() {
                Some(outer)
                    if outer.from == axis.from.wrapping_mul(axis.size)
                        && outer.to == axis.to.wrapping_mul(axis.size) =>
                {
                    *outer = Axis { size: outer.size * axis.size, ..axis };
                }
                _ => axes.push(axis),
            }
        }
        let run = axes.pop_if(|axis| axis.from == width && axis.to == width).map_or(width, |axis| axis.size * width);
        let columns = axes.pop().unwrap_or(UNIT);
        // Reading along the source's contiguous axis makes the innermost two loops a transpose.
        let contiguous = axes.iter().position(|axis| axis.from == run).filter(|_| run == width);
        let rows = contiguous.map(|index| axes.remove(index)).or_else(|| axes.pop()).unwrap_or(UNIT);
        let run = if source.count() == 0 { 0 } else { run };
        Copy { outer: axes, rows, columns, run, from: source.offset * width, to: target.offset * width }
    }

    pub fn run(&self, source: &[u8], target: &mut [u8]) {
        if self.run > 0 {
            self.nested(&self.outer, &source[self.from..], &mut target[self.to..]);
        }
    }

    fn nested(&self, outer: &[Axis], source: &[u8], target: &mut [u8]) {
        let Some((axis, inner)) = outer.split_first() else {
            return plane(self.rows, self.columns, self.run, source, target);
        };
        for index in 0..axis.size {
            self.nested(inner, &source[index * axis.from..], &mut target[index * axis.to..]);
        }
    }
}

fn plane(rows: Axis, columns: Axis, run: usize, source: &[u8], target: &mut [u8]) {
    if run > 8 {
        return runs(rows, columns, run, source, target);
    }
    let part = |axis: Axis, start: usize, side: usize| Axis { size: side.min(axis.size - start), ..axis };
    // Thin planes take longer tiles, to keep the calls few.
    let (height, breadth) = (TILE * TILE / columns.size.min(TILE), TILE * TILE / rows.size.min(TILE));
    let (height, breadth) = (height.next_multiple_of(4), breadth.next_multiple_of(4));
    for row in (0..rows.size).step_by(height) {
        for column in (0..columns.size).step_by(breadth) {
            let source = &source[row * rows.from + column * columns.from..];
            let target = &mut target[row * rows.to + column * columns.to..];
            let (rows, columns) = (part(rows, row, height), part(columns, column, breadth));
            match run {
                4 if rows.from == 4 && columns.to == 4 => transpose(rows, columns, source, target),
                1 => elements::<1>(rows, columns, source, target),
                2 => elements::<2>(rows, columns, source, target),
                4 => elements::<4>(rows, columns, source, target),
                8 => elements::<8>(rows, columns, source, target),
                _ => runs(rows, columns, run, source, target),
            }
        }
    }
}

/// Checks once that a plane of `run`-byte items lies within both sides, so that its loops need not.
fn check(rows: Axis, columns: Axis, run: usize, source: &[u8], target: &[u8]) {
    let reach = |rows_stride: usize, columns_stride: usize| {
        (rows.size as u64 - 1) * rows_stride as u64 + (columns.size as u64 - 1) * columns_stride as u64 + run as u64
    };
    assert!(rows.size > 0 && columns.size > 0);
    assert!(reach(rows.from, columns.from) <= source.len() as u64 && reach(rows.to, columns.to) <= target.len() as u64);
}

#[inline(never)]
fn elements<const WIDTH: usize>(rows: Axis, columns: Axis, source: &[u8], target: &mut [u8]) {
    check(rows, columns, WIDTH, source, target);
    let (outer, inner) = if columns.size < 4 { (columns, rows) } else { (rows, columns) };
    for line in 0..outer.size {
        for index in 0..inner.size {
            // SAFETY: `check` showed that the furthest element lies within both slices.
            unsafe {
                let element = source.as_ptr().add(line * outer.from + index * inner.from).cast::<[u8; WIDTH]>().read();
                target.as_mut_ptr().add(line * outer.to + index * inner.to).cast::<[u8; WIDTH]>().write(element);
            }
        }
    }
}

#[inline(never)]
fn transpose(rows: Axis, columns: Axis, source: &[u8], target: &mut [u8]) {
    check(rows, columns, 4, source, target);
    let (whole_rows, whole_columns) = (rows.size / 4 * 4, columns.size / 4 * 4);
    for row in (0..whole_rows).step_by(4) {
        for column in (0..whole_columns).step_by(4) {
            // SAFETY: `check` showed that the plane lies within both slices, and this four by four block is inside it.
            unsafe {
                let from = source.as_ptr().add(row * 4 + column * columns.from);
                let to = target.as_mut_ptr().add(row * rows.to + column * 4);
                let read = |index: usize| from.add(index * columns.from).cast::<Vector>().read_unaligned();
                for (index, vector) in Vector::transpose([read(0), read(1), read(2), read(3)]).into_iter().enumerate() {
                    to.add(index * rows.to).cast::<Vector>().write_unaligned(vector);
                }
            }
        }
    }
    if whole_columns < columns.size {
        let rest = Axis { size: columns.size - whole_columns, ..columns };
        elements::<4>(rows, rest, &source[whole_columns * columns.from..], &mut target[whole_columns * 4..]);
    }
    if whole_rows < rows.size && whole_columns > 0 {
        let (rest, done) = (Axis { size: rows.size - whole_rows, ..rows }, Axis { size: whole_columns, ..columns });
        elements::<4>(rest, done, &source[whole_rows * 4..], &mut target[whole_rows * rows.to..]);
    }
}

#[inline(never)]
fn runs(rows: Axis, columns: Axis, run: usize, source: &[u8], target: &mut [u8]) {
    for row in 0..rows.size {
        for column in 0..columns.size {
            let (from, to) = (row * rows.from + column * columns.from, row * rows.to + column * columns.to);
            copy_run(&source[from..from + run], &mut target[to..to + run]);
        }
    }
}

/// `copy_from_slice` that is also quick for short slices.
#[inline(always)]
pub fn copy_run(source: &[u8], target: &mut [u8]) {
    match source.len() {
        4..16 => copy_chunks::<4>(source, target),
        16..LONG_RUN => copy_chunks::<16>(source, target),
        _ => target.copy_from_slice(source),
    }
}

/// The last chunk overlaps the one before it.
#[inline(always)]
fn copy_chunks<const Q8_BLOCK: usize>(source: &[u8], target: &mut [u8]) {
    let last = source.len() - Q8_BLOCK;
    assert!(target.len() == source.len());
    let mut at = 0;
    loop {
        // SAFETY: `at` is at most `last`, so a chunk from there lies within both slices.
        unsafe { target.as_mut_ptr().add(at).copy_from_nonoverlapping(source.as_ptr().add(at), Q8_BLOCK) };
        if at == last {
            return;
        }
        at = (at + Q8_BLOCK).min(last);
    }
}
