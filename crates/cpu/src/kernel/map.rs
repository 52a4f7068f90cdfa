//! Runs a fused elementwise expression a block at a time, so that its intermediate values stay in the nearest cache
//! and the cost of interpreting each term is spread over hundreds of elements.

use super::convert::{self, is_exact, is_loadable};
use super::lanes::{Block, GRANULE, Operation, has_binary};
use crate::plan::{typed, typed_mut};
use crate::view::{Axes, View};
use std::ops::Range;
use weft_graph::{Binary, DType, Expr, Term, Unary};

/// Floats in a block: a dozen of them fit the first-level cache.
const BLOCK: usize = 512;
/// Operands and instructions together. Rewrites fuse less than this.
const MAX_REGISTERS: usize = 96;

/// An operation on earlier registers. The operands come first, and then one register for each instruction.
type Instruction = (Operation, [usize; 3]);

/// An expression on floats.
#[derive(Clone)]
pub struct Program {
    instructions: Vec<Instruction>,
    /// The register of the result.
    result: usize,
    pub dtype: DType,
}

impl Program {
    /// None if some term cannot be computed exactly in floats.
    pub fn new(expr: &Expr, inputs: &[DType]) -> Option<Program> {
        let types = expr.types(inputs).ok()?;
        let mut uses = vec![0; types.len()];
        expr.0.iter().flat_map(|term| term.operands()).for_each(|operand| uses[operand] += 1);
        let mut instructions: Vec<Instruction> = Vec::new();
        let mut registers: Vec<usize> = Vec::new();
        for (&term, &dtype) in expr.0.iter().zip(&types) {
            let mut operands = [0; 3];
            term.operands().zip(&mut operands).for_each(|(operand, register)| *register = registers[operand]);
            let from = term.operands().last().map_or(dtype, |operand| types[operand]);
            let mut operation = match term {
                Term::Input(index) if is_loadable(dtype) => {
                    registers.push(index);
                    continue;
                }
                Term::Cast { to, .. } if to == from || to == DType::F32 || from == DType::Bool && is_exact(to) => {
                    registers.push(operands[0]);
                    continue;
                }
                Term::Cast { to: DType::Bool, .. } => Operation::IsNonZero,
                _ if !is_exact(from) || !is_exact(dtype) => return None,
                Term::Cast { to: DType::F16, .. } => Operation::RoundToHalf,
                // These do not wrap floats that are out of range.
                Term::Cast { to, .. } if from.is_float() && to.bits() < 8 => return None,
                Term::Cast { to, .. } => {
                    let span = (1 << to.bits()) as f32;
                    Operation::Wrap { lowest: if to.is_signed_integer() { -span / 2.0 } else { 0.0 }, span }
                }
                Term::Select(..) => Operation::Select,
                Term::Unary(op, _) if from == DType::F32 || from == DType::Bool && op == Unary::Not => {
                    Operation::Unary(op)
                }
                Term::Binary(op @ (Binary::And | Binary::Or | Binary::Xor), ..) if from == DType::Bool => {
                    Operation::Binary(op)
                }
                Term::Binary(op, ..) if op.is_comparison() || matches!(op, Binary::Min | Binary::Max) => {
                    Operation::Binary(op)
                }
                Term::Binary(op, ..) if from == DType::F32 && has_binary(op) => Operation::Binary(op),
                _ => return None,
            };
            if let Term::Binary(Binary::Add, a, b) = term
                && let Some(&(Operation::Binary(Binary::Mul), [x, y, _])) = instructions.last()
            {
                let latest = inputs.len() + instructions.len() - 1;
                let is_product = |term: usize| {
                    registers[term] == latest && uses[term] == 1 && matches!(expr.0[term], Term::Binary(..))
                };
                if let Some(addend) = if is_product(a) { Some(b) } else { is_product(b).then_some(a) } {
                    instructions.pop();
                    (operation, operands) = (Operation::MulAdd, [x, y, registers[addend]]);
                }
            }
            registers.push(inputs.len() + instructions.len());
            instructions.push((operation, operands));
        }
        let (result, dtype) = (*registers.last()?, *types.last()?);
        (is_exact(dtype) && inputs.len() + instructions.len() <= MAX_REGISTERS).then_some(Program {
            instructions,
            result,
            dtype,
        })
    }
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
    /// Floats in a register.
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
        let block = inputs[0].1.count().next_multiple_of(GRANULE).min(BLOCK);
        Map { program, operands: inputs.iter().map(operand).collect(), rows: size(rows), columns: size(columns), block }
    }

    /// In floats.
    pub fn scratch(&self) -> usize {
        (self.operands.len() + self.program.instructions.len()) * self.block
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

    /// Computes the output's elements in `range`.
    pub fn run(&self, reads: &[&[u8]], output: &mut [u8], scratch: &mut [f32], range: Range<usize>) {
        let scratch = &mut scratch[..self.scratch()];
        let inputs = self.operands.len();
        // What each operand's register holds, since a broadcast operand is often the same from block to block.
        let mut held = [const { (usize::MAX, 0u16, 0u16) }; MAX_REGISTERS];
        // For each register, the operand's own memory if that can be read in place.
        let mut registers = [std::ptr::null::<f32>(); MAX_REGISTERS];
        let mut start = range.start;
        while start < range.end {
            let patch = self.patch(start, range.end);
            let length = patch.rows * patch.columns;
            let padded = length.next_multiple_of(GRANULE);
            let writes_through = self.program.dtype == DType::F32 && length == padded && self.program.result >= inputs;
            let mut in_output = 0u128;
            for (index, operand) in self.operands.iter().enumerate() {
                let source = operand.read.map_or(&*output, |read| reads[read]);
                let offset = operand.offset
                    + operand.planes.offset(patch.plane)
                    + patch.row * operand.row_stride
                    + patch.column * operand.column_stride;
                let is_run = patch.rows == 1 || operand.row_stride == operand.column_stride.wrapping_mul(patch.columns);
                let in_place = is_run && operand.column_stride == 1 && operand.dtype == DType::F32;
                registers[index] = std::ptr::null();
                match typed::<f32>(source).get(offset..offset + padded).filter(|_| in_place) {
                    Some(_) if operand.read.is_none() => in_output |= 1 << index,
                    Some(floats) => registers[index] = floats.as_ptr(),
                    None if matches!(held[index], (at, rows, columns) if at == offset && usize::from(columns) == patch.columns && usize::from(rows) >= patch.rows) =>
                        {}
                    None => {
                        operand.load(
                            source,
                            offset,
                            if is_run { length } else { patch.columns },
                            &mut scratch[index * self.block..][..length],
                        );
                        held[index] = (offset, patch.rows as u16, patch.columns as u16);
                    }
                }
            }

            let own = scratch.as_mut_ptr();
            let target = if writes_through || in_output != 0 {
                typed_mut::<f32>(output)[start..start + padded].as_mut_ptr()
            } else {
                own
            };
            let register = |index: usize| match registers[index] {
                _ if in_output >> index & 1 == 1 => target.cast_const(),
                borrowed if !borrowed.is_null() => borrowed,
                _ => own.wrapping_add(index * self.block).cast_const(),
            };
            for (index, (operation, operands)) in (inputs..).zip(&self.program.instructions) {
                let result = if writes_through && index == self.program.result {
                    target
                } else {
                    own.wrapping_add(index * self.block)
                };
                // SAFETY: every register is `padded` floats of a read, of the scratch or of the output, as sliced above.
                // Reads never overlap the other two, and an operand in the output is exactly the result's range.
                operation.run(unsafe { Block::new(operands.map(register), result, length) });
            }
            if !writes_through && in_output >> self.program.result & 1 == 0 {
                // SAFETY: as above; this register is not in the output.
                let result = unsafe { std::slice::from_raw_parts(register(self.program.result), padded) };
                convert::store(self.program.dtype, result, length, output, start);
            }
            start += length;
        }
    }
}

impl Operand {
    /// Fills a register with lines of `line` elements.
    fn load(&self, source: &[u8], offset: usize, line: usize, register: &mut [f32]) {
        for (row, target) in register.chunks_mut(line).enumerate() {
            convert::load(self.dtype, source, offset + row * self.row_stride, self.column_stride, target);
        }
    }
}
