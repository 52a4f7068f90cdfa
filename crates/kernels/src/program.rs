//! Turns an elementwise expression into operations on blocks.

use crate::convert::is_exact;
use crate::lanes::{Operation, has_binary};
use crate::wide::{self, Lane};
use weft_graph::{Binary, DType, Expr, Term, Unary};

/// Rewrites fuse fewer than this.
pub const MAX_OPERANDS: usize = 40;

/// An operation on earlier registers. The operands come first, and then one register for each instruction.
type Instruction = (Operation, [usize; 3]);

#[derive(Clone)]
pub struct Program {
    pub(crate) instructions: Vec<Instruction>,
    /// The register of the result.
    pub(crate) result: usize,
    pub dtype: DType,
    /// The 32-bit words in an element of the widest register.
    pub(crate) words: usize,
    inputs: usize,
}

impl Program {
    /// None for the types that have no lane: uint64, strings, and the floats of one byte or less.
    pub fn new(expr: &Expr, inputs: &[DType]) -> Option<Program> {
        let types = expr.types(inputs).ok()?;
        let mut uses = vec![0; types.len()];
        expr.0.iter().flat_map(|term| term.operands()).for_each(|operand| uses[operand] += 1);
        let mut program =
            Program { instructions: Vec::new(), result: 0, dtype: *types.last()?, words: 1, inputs: inputs.len() };
        for &dtype in inputs.iter().chain(&types) {
            program.words = program.words.max(Lane::of(dtype)?.words());
        }
        let mut registers: Vec<usize> = Vec::new();
        for (&term, &dtype) in expr.0.iter().zip(&types) {
            let from = term.operands().last().map_or(dtype, |operand| types[operand]);
            let is_product = |term: usize| {
                matches!(expr.0[term], Term::Binary(Binary::Mul, ..))
                    && dtype == DType::F32
                    && uses[term] == 1
                    && registers[term] + 1 == inputs.len() + program.instructions.len()
            };
            let register = match term {
                Term::Input(index) => index,
                Term::Cast { of, to, .. } => program.cast(registers[of], from, to)?,
                Term::Select(condition, a, b) => {
                    let select = if Lane::of(dtype)?.words() == 1 { Operation::Select } else { wide::SELECT };
                    program.push(select, [condition, a, b].map(|term| registers[term]))
                }
                Term::Binary(Binary::Add, a, b) if is_product(a) || is_product(b) => {
                    let addend = registers[if is_product(a) { b } else { a }];
                    let (_, [x, y, _]) = program.instructions.pop()?;
                    program.push(Operation::MulAdd, [x, y, addend])
                }
                Term::Unary(op, a) => program.unary(op, registers[a], dtype)?,
                Term::Binary(op, a, b) => program.binary(op, [registers[a], registers[b]], from)?,
            };
            registers.push(register);
        }
        program.result = *registers.last()?;
        (inputs.len() <= MAX_OPERANDS).then_some(program)
    }

    /// Whether a run may meet an integer divisor of zero.
    pub fn divides(&self) -> bool {
        self.instructions.iter().any(|(operation, _)| matches!(operation, Operation::Divide(_)))
    }

    fn push(&mut self, operation: Operation, operands: [usize; 3]) -> usize {
        self.instructions.push((operation, operands));
        self.inputs + self.instructions.len() - 1
    }

    fn apply(&mut self, operation: Operation, operand: usize) -> usize {
        self.push(operation, [operand; 3])
    }

    /// Gives the type in which the operations that `dtype`'s own lane lacks are done.
    fn widest(&mut self, dtype: DType) -> DType {
        self.words = 2;
        if dtype.is_float() { DType::F64 } else { DType::I64 }
    }

    fn unary(&mut self, op: Unary, x: usize, dtype: DType) -> Option<usize> {
        if matches!(dtype, DType::F32 | DType::Bool) {
            return Some(self.apply(Operation::Unary(op), x));
        }
        if let Some(operation) = wide::unary(op, dtype) {
            return Some(self.apply(operation, x));
        }
        let widest = self.widest(dtype);
        let x = self.cast(x, dtype, widest)?;
        let y = self.apply(wide::unary(op, widest)?, x);
        self.cast(y, widest, dtype)
    }

    fn binary(&mut self, op: Binary, [a, b]: [usize; 2], dtype: DType) -> Option<usize> {
        use Binary::*;
        let is_selection = op.is_comparison() || matches!(op, Min | Max);
        let in_floats = match dtype {
            DType::F32 => has_binary(op),
            DType::Bool => is_selection || matches!(op, And | Or | Xor),
            _ => is_exact(dtype) && is_selection,
        };
        if let Some(operation) = if in_floats { Some(Operation::Binary(op)) } else { wide::binary(op, dtype) } {
            return Some(self.push(operation, [a, b, b]));
        }
        let is_small = dtype.is_integer() && dtype.bits() < 32;
        let via = match op {
            Add | Sub if is_small => DType::F32,
            Mul | And | Or | Xor if is_small => DType::I32,
            _ => self.widest(dtype),
        };
        let operands = [self.cast(a, dtype, via)?, self.cast(b, dtype, via)?];
        let y = self.binary(op, operands, via)?;
        match via {
            _ if op.is_comparison() => Some(y),
            DType::F32 => Some(self.wrap(y, dtype)),
            _ => self.cast(y, via, dtype),
        }
    }

    fn cast(&mut self, x: usize, from: DType, to: DType) -> Option<usize> {
        use DType::*;
        let (source, target) = (Lane::of(from)?, Lane::of(to)?);
        Some(match (from, to) {
            _ if from == to => x,
            (I32 | U32, I32 | U32) => x,
            (F64, Bool) => self.apply(wide::IS_NON_ZERO, x),
            // The first would round twice, and the others do not wrap floats that are out of range.
            (F64, F16) => return None,
            _ if from.is_float() && to.bits() < 8 => return None,
            (U32, I64) => self.apply(wide::ZERO_EXTEND, x),
            (U32, F64 | F32 | F16) | (I32, F64) | (F64, I32 | U32 | I16 | U16 | I8 | U8) => {
                self.words = 2;
                let long = self.cast(x, from, I64)?;
                self.cast(long, I64, to)?
            }
            _ if target != Lane::Float => self.apply(wide::conversion(source, target), x),
            (I32 | U32 | I64, _) if to.is_integer() => {
                let int = self.cast(x, from, I32)?;
                let low = self.apply(wide::LOW_HALF, int);
                self.wrap(low, to)
            }
            _ => {
                let x = if source == Lane::Float { x } else { self.apply(wide::conversion(source, target), x) };
                match to {
                    _ if to == F32 || from == Bool => x,
                    Bool => self.apply(Operation::IsNonZero, x),
                    F16 => self.apply(Operation::RoundToHalf, x),
                    _ => self.wrap(x, to),
                }
            }
        })
    }

    /// Floats as a small integer type.
    fn wrap(&mut self, x: usize, to: DType) -> usize {
        let span = (1 << to.bits()) as f32;
        self.apply(Operation::Wrap { lowest: if to.is_signed_integer() { -span / 2.0 } else { 0.0 }, span }, x)
    }
}
