//! Runs a fused elementwise expression a block at a time, so that its intermediate values stay in the nearest cache
//! and the cost of interpreting each term is spread over hundreds of elements.

use crate::bytes::{typed, typed_mut};
use crate::convert;
use crate::lanes::{Block, GRANULE};
use crate::program::{MAX_OPERANDS, Program};
use crate::view::{Axes, View};
use std::ops::Range;
use weft_graph::DType;

/// Words in a block: a dozen of them fit the first-level cache.
const BLOCK: usize = 512;

/// The 32-bit words that an element takes in a register.
fn words(dtype: DType) -> usize {
    dtype.width().div_ceil(4)
}

/// An input, seen as planes of rows and columns.
struct Operand {
    /// Which of the step's reads holds it; none for the output itself, which an epilogue reworks in place.
    read: Option<usize>,
    dtype: DType,
    offset: usize,
    planes: Axes,
    row_stride: usize,
    column_stride: usize,
}

/// A program over real layouts. Its output is dense.
pub struct Map {
    program: Program,
    operands: Vec<Operand>,
    rows: usize,
    columns: usize,
    /// Elements in a register.
    block: usize,
}

/// A run of whole rows, or a part of one row.
#[derive(Clone, Copy)]
struct Patch {
    plane: usize,
    row: usize,
    column: usize,
    rows: usize,
    columns: usize,
}

impl Map {
    /// The views all have the output's shape.
    pub fn new(program: Program, inputs: &[(Option<usize>, View)]) -> Map {
        let shape = &inputs[0].1.shape;
        // Each group of axes that is one run in every operand becomes one axis, named by its innermost member.
        let mut groups: Vec<(usize, usize)> = Vec::new();
        for (axis, &size) in shape.iter().enumerate().filter(|(_, size)| **size > 1) {
            let continues = |outer: usize| {
                inputs.iter().all(|(_, view)| view.strides[outer] == view.strides[axis].wrapping_mul(size))
            };
            match groups.last_mut() {
                Some(group) if continues(group.1) => *group = (group.0 * size, axis),
                _ => groups.push((size, axis)),
            }
        }
        let (columns, rows) = (groups.pop(), groups.pop());
        let operand = |(read, view): &(Option<usize>, View)| {
            let stride = |group: Option<(usize, usize)>| group.map_or(0, |(_, axis)| view.strides[axis]);
            let planes = Axes::new(groups.iter().map(|&(size, axis)| (size, view.strides[axis])));
            Operand {
                read: *read,
                dtype: view.dtype,
                offset: view.offset,
                planes,
                row_stride: stride(rows),
                column_stride: stride(columns),
            }
        };
        let size = |group: Option<(usize, usize)>| group.map_or(1, |(size, _)| size);
        let block = inputs[0].1.count().next_multiple_of(GRANULE).min(BLOCK / program.words);
        Map { program, operands: inputs.iter().map(operand).collect(), rows: size(rows), columns: size(columns), block }
    }

    /// In floats.
    pub fn scratch(&self) -> usize {
        (self.operands.len() + self.program.instructions.len()) * self.block * self.program.words
    }

    pub fn flops_each(&self) -> f64 {
        self.program.instructions.len() as f64
    }

    fn patch(&self, start: usize, end: usize) -> Patch {
        let (line, column) = (start / self.columns, start % self.columns);
        let (plane, row) = (line / self.rows, line % self.rows);
        let room = self.block.min(end - start);
        if column > 0 || self.columns > room {
            return Patch { plane, row, column, rows: 1, columns: room.min(self.columns - column) };
        }
        let rows = (room / self.columns).min(self.rows - row);
        // A whole number of granules can be written straight to the output.
        let unit = GRANULE >> self.columns.trailing_zeros().min(GRANULE.trailing_zeros());
        Patch { plane, row, column, rows: if rows > unit { rows / unit * unit } else { rows }, columns: self.columns }
    }

    /// Computes the elements in `range`, which are the ones that `output` holds. False if it divided an integer by zero.
    pub fn run(&self, reads: &[&[u8]], output: &mut [u8], scratch: &mut [f32], range: Range<usize>) -> bool {
        let scratch = &mut scratch[..self.scratch()];
        let (inputs, pitch) = (self.operands.len(), self.block * self.program.words);
        let (dtype, last) = (self.program.dtype, inputs + self.program.instructions.len() - 1);
        let width = words(dtype);
        let mut sources = [Source::Register(None); MAX_OPERANDS];
        let mut done = 0;
        while done < range.len() {
            let patch = self.patch(range.start + done, range.end);
            let length = patch.rows * patch.columns;
            let padded = length.next_multiple_of(GRANULE);
            for ((operand, source), register) in self.operands.iter().zip(&mut sources).zip(scratch.chunks_mut(pitch)) {
                let (bytes, offset) = match operand.read {
                    Some(read) => (reads[read], operand.offset_of(patch)),
                    None => (&*output, done),
                };
                *source = operand.fetch(bytes, offset, patch, *source, register);
            }

            let own = scratch.as_mut_ptr();
            // Taken only where the output is stored as its register is, and has room for whole granules.
            let target = typed_mut::<f32>(output).get_mut(done * width..(done + padded) * width);
            let target = target.map_or(own, <[f32]>::as_mut_ptr);
            let writes_through = dtype.width() >= 4 && length == padded && self.program.result == last.max(inputs);
            let register = |index: usize| match sources[..inputs].get(index) {
                Some(Source::Borrowed(floats)) => *floats,
                Some(Source::Output) => target.cast_const(),
                _ => own.wrapping_add(index * pitch).cast_const(),
            };
            for (index, (operation, operands)) in (inputs..).zip(&self.program.instructions) {
                let is_final = writes_through && index == self.program.result;
                let result = if is_final { target } else { own.wrapping_add(index * pitch) };
                // SAFETY: every register is `padded` elements of a read, of the scratch or of the output, as sliced above.
                // Reads never overlap the other two, and an operand in the output is exactly the result's range. The
                // program gave each operation registers of the widths that it takes.
                if !operation.run(unsafe { Block::new(operands.map(register), result, length) }) {
                    return false;
                }
            }
            if !writes_through && !matches!(sources[..inputs].get(self.program.result), Some(Source::Output)) {
                // SAFETY: as above; this register is not in the output.
                let result = unsafe { std::slice::from_raw_parts(register(self.program.result), padded * width) };
                convert::store(dtype, result, length, output, done);
            }
            done += length;
        }
        true
    }
}

/// Where an operand's elements for a patch are.
#[derive(Clone, Copy)]
enum Source {
    Borrowed(*const f32),
    Output,
    /// In the operand's register, which holds this offset, number of rows and number of columns.
    Register(Option<[usize; 3]>),
}

impl Operand {
    fn offset_of(&self, patch: Patch) -> usize {
        self.offset + self.planes.offset(patch.plane) + patch.row * self.row_stride + patch.column * self.column_stride
    }

    /// Reads in place if it can. A broadcast operand is often the same as for the `last` patch, and is not read again.
    fn fetch(&self, bytes: &[u8], offset: usize, patch: Patch, last: Source, register: &mut [f32]) -> Source {
        let is_run = patch.rows == 1 || self.row_stride == self.column_stride.wrapping_mul(patch.columns);
        let (length, width) = (patch.rows * patch.columns, words(self.dtype));
        if is_run
            && self.column_stride == 1
            && self.dtype.width() >= 4
            && let Some(floats) =
                typed::<f32>(bytes).get(offset * width..(offset + length.next_multiple_of(GRANULE)) * width)
        {
            return if self.read.is_some() { Source::Borrowed(floats.as_ptr()) } else { Source::Output };
        }
        if let Source::Register(Some([held, rows, columns])) = last
            && held == offset
            && (columns == patch.columns && rows >= patch.rows || columns >= patch.columns && patch.rows == 1)
        {
            return last;
        }
        if !is_run && self.column_stride == 0 && width == 1 {
            convert::load(self.dtype, bytes, offset, self.row_stride, &mut register[length - patch.rows..length]);
            convert::spread(&mut register[..length], patch.rows);
            return Source::Register(Some([offset, patch.rows, patch.columns]));
        }
        let line = if is_run { length } else { patch.columns };
        for (row, target) in register[..length * width].chunks_mut(line * width).enumerate() {
            convert::load(self.dtype, bytes, offset + row * self.row_stride, self.column_stride, target);
        }
        Source::Register(Some([offset, patch.rows, patch.columns]))
    }
}
