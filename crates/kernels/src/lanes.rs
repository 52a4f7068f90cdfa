//! One elementwise operation over a block of floats. Booleans and small integers travel as floats too.

use crate::math::{self, constant};
use crate::simd::Vector;
use crate::wide;
use bytemuck::Pod;
use weft_graph::reference::scalar;
use weft_graph::{Binary, DType, Unary};

/// Blocks are whole numbers of these, in elements.
pub const GRANULE: usize = 8;

#[derive(Clone, Copy)]
pub enum Operation {
    Unary(Unary),
    Binary(Binary),
    MulAdd,
    Select,
    IsNonZero,
    /// A cast to an integer type with this lowest value and this many values.
    Wrap {
        lowest: f32,
        span: f32,
    },
    RoundToHalf,
    /// The rest are from `wide`.
    Loop(fn(Block)),
    Divide(Binary),
    /// The reference's own functions, on int64 or float64.
    RareUnary(Unary, DType),
    RareBinary(scalar::Function),
}

/// Operands and a result of one length. The result may be one of the operands.
#[derive(Clone, Copy)]
pub struct Block {
    operands: [*const Vector; 3],
    result: *mut Vector,
    length: usize,
}

impl Block {
    /// # Safety
    /// While the block is in use, the operands must be readable and the result writable for `length` elements, rounded
    /// up to a granule, of the widths that the block's operation takes. Each operand must be either the result itself,
    /// at the same width, or apart from it.
    pub unsafe fn new(operands: [*const f32; 3], result: *mut f32, length: usize) -> Block {
        Block { operands: operands.map(<*const f32>::cast), result: result.cast(), length }
    }

    /// For 64-bit operands and results, as twice as many words.
    pub(crate) fn doubled(self) -> Block {
        Block { length: 2 * self.length, ..self }
    }

    /// Each type is four elements.
    #[inline(never)]
    pub(crate) fn fours<A: Pod, B: Pod, R: Pod>(self, operation: impl Fn(A, B, B) -> R) {
        let Block { operands: [a, b, c], result, length } = self;
        for at in 0..length.div_ceil(4) {
            // SAFETY: `new` was promised this memory, and elements are read before their own results are written.
            unsafe {
                let [b, c] = [b, c].map(|operand| operand.cast::<B>().add(at).read_unaligned());
                result.cast::<R>().add(at).write_unaligned(operation(a.cast::<A>().add(at).read_unaligned(), b, c));
            }
        }
    }

    #[inline(always)]
    pub(crate) fn elements<A: Pod, B: Pod, R: Pod>(self, operation: impl Fn(A, B, B) -> R) {
        self.fours(|a: [A; 4], b: [B; 4], c: [B; 4]| {
            let lane = |at: usize| operation(a[at], b[at], c[at]);
            [lane(0), lane(1), lane(2), lane(3)]
        });
    }

    pub(crate) fn map<T: Pod, R: Pod>(self, operation: impl Fn(T) -> R) {
        self.elements(|a, _: T, _| operation(a));
    }

    pub(crate) fn zip<T: Pod, R: Pod>(self, operation: impl Fn(T, T) -> R) {
        self.elements(|a, b, _| operation(a, b));
    }

    /// For 64-bit elements. It does not look past the block's length.
    #[inline(always)]
    pub(crate) fn exactly(self, mut operation: impl FnMut(i64, i64) -> i64) {
        for at in 0..self.length {
            // SAFETY: as in `fours`.
            unsafe {
                let read = |operand: usize| self.operands[operand].cast::<i64>().add(at).read_unaligned();
                self.result.cast::<i64>().add(at).write_unaligned(operation(read(0), read(1)));
            }
        }
    }

    #[inline(never)]
    fn rare(self, operation: &dyn Fn(i64, i64) -> i64) {
        self.exactly(operation);
    }

    /// Each use is a small function of its own, which V8 optimises soon after it gets hot.
    #[inline(never)]
    fn each(self, operation: impl Fn(Vector, Vector, Vector) -> Vector) {
        let Block { operands: [a, b, c], result, length } = self;
        let vectors = length.next_multiple_of(GRANULE) / 4;
        let mut at = 0;
        while at < vectors {
            // SAFETY: `new` was promised this memory, and an element is read before its own result is written.
            unsafe {
                let read = |operand: *const Vector, next: usize| operand.add(at).add(next).read_unaligned();
                let first = operation(read(a, 0), read(b, 0), read(c, 0));
                let second = operation(read(a, 1), read(b, 1), read(c, 1));
                result.add(at).write_unaligned(first);
                result.add(at).add(1).write_unaligned(second);
            }
            at += 2;
        }
    }

    pub(crate) fn unary(self, operation: impl Fn(Vector) -> Vector) {
        self.each(move |a, _, _| operation(a));
    }

    pub(crate) fn binary(self, operation: impl Fn(Vector, Vector) -> Vector) {
        self.each(move |a, b, _| operation(a, b));
    }

    /// For the rare functions that have no vector form.
    fn scalar(self, operation: &dyn Fn(f64, f64) -> f64) {
        self.binary(|a, b| by_lane(a, b, operation));
    }
}

#[inline(never)]
fn by_lane(a: Vector, b: Vector, operation: &dyn Fn(f64, f64) -> f64) -> Vector {
    let (a, b) = (a.to::<[f32; 4]>(), b.to::<[f32; 4]>());
    Vector::load(&[0, 1, 2, 3].map(|lane| operation(a[lane].into(), b[lane].into()) as f32))
}

/// Applies `op` in place to a whole number of granules.
pub fn apply(op: Unary, floats: &mut [f32]) {
    assert!(floats.len().is_multiple_of(GRANULE));
    let start = floats.as_mut_ptr();
    // SAFETY: every operand is the slice itself, which is whole granules.
    unary(op, unsafe { Block::new([start; 3].map(<*mut f32>::cast_const), start, floats.len()) });
}

impl Operation {
    /// False if it divided an integer by zero.
    pub fn run(self, block: Block) -> bool {
        match self {
            Operation::Unary(op) => unary(op, block),
            Operation::Binary(op) => binary(op, block),
            Operation::MulAdd => block.each(Vector::mul_add),
            Operation::Select => block.each(|condition, a, b| condition.equal(Vector::zero()).select(b, a)),
            Operation::IsNonZero => block.unary(|a| truth(a.unequal(Vector::zero()))),
            Operation::Wrap { lowest, span } => {
                let [lowest, span, inverse] = [lowest, span, 1.0 / span].map(Vector::splat);
                block.unary(move |a| {
                    let whole = a.trunc();
                    let wrapped = whole - ((whole - lowest) * inverse).floor() * span;
                    wrapped.unless(wrapped.unequal(wrapped)) + Vector::zero()
                });
            }
            Operation::RoundToHalf => block.unary(math::round_to_half),
            Operation::Loop(run) => run(block),
            Operation::Divide(op) => return wide::divide(op, block),
            Operation::RareUnary(op, dtype) => block.rare(&|x, _| scalar::unary(op, dtype, x)),
            Operation::RareBinary(function) => block.rare(&function),
        }
        true
    }
}

#[inline(always)]
pub fn truth(comparison: Vector) -> Vector {
    comparison & constant!(1.0)
}

#[inline(always)]
fn hard_sigmoid(x: Vector, slope: Vector, offset: Vector) -> Vector {
    x.mul_add(slope, offset).at_least(Vector::zero()).at_most(constant!(1.0))
}

#[inline(always)]
fn sine<const SHIFTED: bool>(x: Vector) -> Vector {
    if !constant!(math::LARGEST_ANGLE).less(x.abs()).any() {
        return math::sine::<SHIFTED>(x);
    }
    by_lane(x, x, &|x, _| if SHIFTED { Unary::Cos } else { Unary::Sin }.apply(x))
}

#[inline(always)]
fn power(base: Vector, exponent: Vector) -> Vector {
    let (size, infinity) = (base.abs(), constant!(f32::INFINITY));
    let is_whole = exponent.equal(exponent.floor());
    // A negative base has a power only if the exponent is whole, and a base of zero is easy only if that is positive.
    let is_zero = size.equal(Vector::zero()) & Vector::zero().less(exponent);
    let is_defined = Vector::zero().less(base) | is_zero | (base.less(Vector::zero()) & is_whole);
    if constant!(1.0).unless(is_defined & size.less(infinity) & exponent.abs().less(infinity)).any() {
        return by_lane(base, exponent, &libm::pow);
    }
    let half = exponent * constant!(0.5);
    math::power(size, exponent).unless(is_zero) | (base & constant!(-0.0) & is_whole & half.unequal(half.floor()))
}

fn unary(op: Unary, block: Block) {
    let (zero, splat) = (Vector::zero, Vector::splat);
    match op {
        Unary::Abs => block.unary(Vector::abs),
        Unary::Neg => block.unary(Vector::negated),
        Unary::Not => block.unary(|x| constant!(1.0) - x),
        Unary::Sign => block.unary(|x| (truth(zero().less(x)) - truth(x.less(zero()))) | x.unequal(x)),
        Unary::Floor => block.unary(Vector::floor),
        Unary::Ceil => block.unary(Vector::ceil),
        Unary::Round => block.unary(Vector::round),
        Unary::Reciprocal => block.unary(|x| constant!(1.0) / x),
        Unary::Sqrt => block.unary(Vector::sqrt),
        Unary::Exp => block.unary(math::exp),
        Unary::Log => block.unary(math::log),
        Unary::Erf => block.unary(math::erf),
        Unary::Sin => block.unary(sine::<false>),
        Unary::Cos => block.unary(sine::<true>),
        Unary::Tan => block.unary(|x| sine::<false>(x) / sine::<true>(x)),
        Unary::Atan => block.unary(math::atan),
        Unary::Softsign => block.unary(|x| x / (constant!(1.0) + x.abs())),
        Unary::ThresholdedRelu(least) => block.unary(move |x| x & splat(least).less(x)),
        Unary::Tanh => block.unary(math::tanh),
        Unary::Relu => block.unary(|x| x.at_least(zero())),
        Unary::Sigmoid => block.unary(math::sigmoid),
        Unary::Softplus => block.unary(math::softplus),
        Unary::Gelu => block.unary(math::gelu),
        Unary::GeluTanh => block.unary(math::gelu_tanh),
        Unary::Silu => block.unary(|x| x / (constant!(1.0) + math::exp(x.negated()))),
        Unary::HardSwish => block.unary(|x| x * hard_sigmoid(x, constant!(1.0 / 6.0), constant!(0.5))),
        Unary::LeakyRelu(slope) => {
            let factor = splat(slope);
            match slope > 0.0 && slope <= 1.0 {
                true => block.unary(move |x| x.at_least(x * factor)),
                false => block.unary(move |x| x.less(zero()).select(x * factor, x)),
            }
        }
        Unary::Elu(scale) => {
            block.unary(move |x| x.less(zero()).select((math::exp(x) - constant!(1.0)) * splat(scale), x));
        }
        Unary::HardSigmoid(slope, offset) => block.unary(move |x| hard_sigmoid(x, splat(slope), splat(offset))),
        Unary::Affine(slope, offset) => block.unary(move |x| x.mul_add(splat(slope), splat(offset))),
        _ => block.scalar(&|x, _| op.apply(x)),
    }
}

/// Whether [`Operation::Binary`] has a form of `op`, for floats or for booleans as it applies.
pub fn has_binary(op: Binary) -> bool {
    !matches!(op, Binary::Mod | Binary::Fmod | Binary::ShiftLeft | Binary::ShiftRight)
}

fn binary(op: Binary, block: Block) {
    match op {
        Binary::Add => block.binary(|a, b| a + b),
        Binary::Sub => block.binary(|a, b| a - b),
        Binary::Mul | Binary::And => block.binary(|a, b| a * b),
        Binary::Div => block.binary(|a, b| a / b),
        Binary::Min => block.binary(Vector::min),
        Binary::Max | Binary::Or => block.binary(Vector::max),
        Binary::Xor => block.binary(|a, b| truth(a.unequal(b))),
        Binary::Equal => block.binary(|a, b| truth(a.equal(b))),
        Binary::Less => block.binary(|a, b| truth(a.less(b))),
        Binary::LessOrEqual => block.binary(|a, b| truth(a.less_or_equal(b))),
        Binary::Pow => block.binary(power),
        Binary::Mod | Binary::Fmod | Binary::ShiftLeft | Binary::ShiftRight => unreachable!("see `has_binary`"),
    }
}
