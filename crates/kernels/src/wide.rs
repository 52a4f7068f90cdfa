//! The elementwise operations on what a float cannot hold: 32-bit and 64-bit integers, and float64.

use crate::convert::is_exact;
use crate::lanes::{Block, Operation, truth};
use crate::math::constant;
use crate::simd::Vector;
use weft_graph::reference::scalar;
use weft_graph::{Binary, DType, Unary};

/// What a register holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    /// Also booleans and small integers, and the result of any comparison.
    Float,
    Int,
    Long,
    Double,
}

impl Lane {
    pub fn of(dtype: DType) -> Option<Lane> {
        match dtype {
            DType::I32 | DType::U32 => Some(Lane::Int),
            DType::I64 => Some(Lane::Long),
            DType::F64 => Some(Lane::Double),
            _ => is_exact(dtype).then_some(Lane::Float),
        }
    }

    /// The 32-bit words in an element.
    pub fn words(self) -> usize {
        if matches!(self, Lane::Long | Lane::Double) { 2 } else { 1 }
    }
}

/// The bits of a float of 1 or 0, since V8 would branch to choose between floats.
#[inline(always)]
fn flag(holds: bool) -> u32 {
    u32::from(holds) * 1f32.to_bits()
}

pub const SELECT: Operation = Operation::Loop(|block| {
    block.elements(|condition: u32, a: i64, b: i64| b ^ ((a ^ b) & -i64::from(condition != 0)));
});
pub const IS_NON_ZERO: Operation = Operation::Loop(|block| block.map(|x: f64| flag(x != 0.0)));
pub const ZERO_EXTEND: Operation = Operation::Loop(|block| block.map(|x: u32| i64::from(x)));
/// The lowest sixteen bits of each integer, as a float.
pub const LOW_HALF: Operation =
    Operation::Loop(|block| block.unary(|x| (x & constant!(f32::from_bits(0xffff))).int_to_float()));

/// Between two different lanes, other than `Int` and `Double`. Integers are signed.
pub fn conversion(from: Lane, to: Lane) -> Operation {
    use Lane::*;
    Operation::Loop(match (from, to) {
        (Float, Int) => |block| block.unary(truncate),
        (Float, Long) => |block| block.map(|x: f32| x as i64),
        (Float, _) => |block| block.fours(|x: Vector, _: Vector, _: Vector| x.to_doubles()),
        (Int, Float) => |block| block.unary(Vector::int_to_float),
        (Int, _) => |block| block.map(|x: i32| i64::from(x)),
        (Long, Float) => |block| block.map(|x: i64| x as f32),
        (Long, Int) => |block| block.map(|x: i64| x as i32),
        (Long, _) => |block| block.map(|x: i64| x as f64),
        (Double, Float) => |block| block.fours(|x, _: Vector, _: Vector| Vector::from_doubles(x)),
        (Double, _) => |block| block.map(|x: f64| x as i64),
    })
}

/// Wraps what is out of range, as the reference does, which also serves uint32.
#[inline(always)]
fn truncate(x: Vector) -> Vector {
    #[inline(never)]
    fn wrapped(x: Vector) -> Vector {
        Vector::load(&x.to::<[f32; 4]>().map(|float| float as i64 as i32))
    }
    if constant!(2e9).less(x.abs()).any() { wrapped(x) } else { x.float_to_int() }
}

/// Always some for int64 and float64.
pub fn unary(op: Unary, dtype: DType) -> Option<Operation> {
    use DType::{F64, I32, I64, U32};
    Some(Operation::Loop(match (dtype, op) {
        (I32 | U32, Unary::Neg) => |block| block.unary(|x| Vector::zero().int_sub(x)),
        (I32 | U32, Unary::Not) => |block| block.unary(|x| x ^ Vector::splat_bits(!0)),
        (I32, Unary::Abs) => |block| block.unary(|x| x.int_max(Vector::zero().int_sub(x))),
        (I64, Unary::Neg) => |block| block.map(i64::wrapping_neg),
        (I64, Unary::Abs) => |block| block.map(i64::wrapping_abs),
        (F64, Unary::Sqrt) => |block| block.map(f64::sqrt),
        (I64 | F64, _) => return Some(Operation::RareUnary(op, dtype)),
        _ => return None,
    }))
}

/// Always some for int64 and float64.
pub fn binary(op: Binary, dtype: DType) -> Option<Operation> {
    use Binary::*;
    use DType::{F64, I32, I64, U32};
    Some(Operation::Loop(match (dtype, op) {
        (I32 | U32, Add) => |block| block.binary(Vector::int_add),
        (I32 | U32, Sub) => |block| block.binary(Vector::int_sub),
        (I32 | U32, Mul) => |block| block.binary(Vector::int_mul),
        (I32 | U32, And) => and,
        (I32 | U32, Or) => or,
        (I32 | U32, Xor) => xor,
        (I32 | U32, Equal) => |block| block.binary(|a, b| truth(a.int_equal(b))),
        (I32, Less) => |block| block.binary(|a, b| truth(a.int_less(b))),
        (I32, LessOrEqual) => |block| block.binary(|a, b| constant!(1.0).unless(b.int_less(a))),
        (I32, Min) => |block| block.binary(Vector::int_min),
        (I32, Max) => |block| block.binary(Vector::int_max),

        (I64, Add) => |block| block.doubled().binary(Vector::long_add),
        (I64, Sub) => |block| block.doubled().binary(Vector::long_sub),
        (I64, Mul) => |block| block.zip(i64::wrapping_mul),
        (I64, And) => |block| and(block.doubled()),
        (I64, Or) => |block| or(block.doubled()),
        (I64, Xor) => |block| xor(block.doubled()),
        (I64, Equal) => |block| block.zip(|a: i64, b| flag(a == b)),
        (I64, Less) => |block| block.zip(|a: i64, b| flag(a < b)),
        (I64, LessOrEqual) => |block| block.zip(|a: i64, b| flag(a <= b)),
        (I64, Min) => |block| block.zip(i64::min),
        (I64, Max) => |block| block.zip(i64::max),
        (I64, ShiftLeft) => |block| block.zip(|a: i64, b: i64| if (b as u64) < 64 { a << b } else { 0 }),
        (I64, ShiftRight) => |block| block.zip(|a: i64, b: i64| a >> (b as u64).min(63)),
        (I64, Div | Mod | Fmod) => return Some(Operation::Divide(op)),

        (F64, Add) => |block| block.doubled().binary(Vector::double_add),
        (F64, Sub) => |block| block.doubled().binary(Vector::double_sub),
        (F64, Mul) => |block| block.doubled().binary(Vector::double_mul),
        (F64, Div) => |block| block.doubled().binary(Vector::double_div),
        (F64, Equal) => |block| block.zip(|a: f64, b| flag(a == b)),
        (F64, Less) => |block| block.zip(|a: f64, b| flag(a < b)),
        (F64, LessOrEqual) => |block| block.zip(|a: f64, b| flag(a <= b)),
        (I64 | F64, _) => return Some(Operation::RareBinary(scalar::binary(op, dtype))),
        _ => return None,
    }))
}

fn and(block: Block) {
    block.binary(|a, b| a & b);
}

fn or(block: Block) {
    block.binary(|a, b| a | b);
}

fn xor(block: Block) {
    block.binary(|a, b| a ^ b);
}

/// Divides int64 elements, and says whether every divisor was other than zero.
#[inline(never)]
pub fn divide(op: Binary, block: Block) -> bool {
    let mut is_defined = true;
    block.exactly(|a, b| {
        if b == 0 {
            is_defined = false;
            return 0;
        }
        let quotient = a.wrapping_div(b);
        let remainder = a.wrapping_sub(quotient.wrapping_mul(b));
        match op {
            Binary::Div => quotient,
            Binary::Mod => remainder + (b & -i64::from((remainder != 0) & (remainder ^ b < 0))),
            _ => remainder,
        }
    });
    is_defined
}
