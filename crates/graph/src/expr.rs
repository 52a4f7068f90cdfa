//! The one form of all elementwise work: a scalar expression over a node's inputs.

use crate::{DType, Result, ensure};

/// A function of one element, as the ONNX operator of the same name defines it. Activations keep their names, since
/// devices have fast paths for them. Only `Abs`, `Neg`, `Sign`, `Relu` and `Not` take integers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    Abs,
    Neg,
    Sign,
    /// Logical on booleans and bitwise on integers.
    Not,
    Floor,
    Ceil,
    /// To the nearest whole number, and to the even one on a tie.
    Round,
    Reciprocal,
    Sqrt,
    Exp,
    Log,
    Erf,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Relu,
    Sigmoid,
    Softplus,
    Softsign,
    Gelu,
    /// Gelu's `tanh` approximation.
    GeluTanh,
    /// `x * sigmoid(x)`.
    Silu,
    HardSwish,
    LeakyRelu(f32),
    Elu(f32),
    ThresholdedRelu(f32),
    HardSigmoid(f32, f32),
    /// `a * x + b`.
    Affine(f32, f32),
    /// `a * tanh(b * x)`.
    ScaledTanh(f32, f32),
}

/// A function of two elements of one type. Integers wrap on overflow, and dividing one by zero is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers truncate towards zero.
    Div,
    /// The remainder with the divisor's sign.
    Mod,
    /// The remainder with the dividend's sign.
    Fmod,
    Pow,
    /// `Min` and `Max` give NaN if either side is NaN.
    Min,
    Max,
    /// `And`, `Or` and `Xor` are logical on booleans and bitwise on integers.
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    Equal,
    Less,
    LessOrEqual,
}

impl Binary {
    pub fn is_comparison(self) -> bool {
        matches!(self, Binary::Equal | Binary::Less | Binary::LessOrEqual)
    }
}

/// One step of an [`Expr`]. Operands are the indices of earlier terms.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Term {
    /// An element of the node's input with this index, after broadcasting.
    Input(usize),
    Unary(Unary, usize),
    Binary(Binary, usize, usize),
    /// A condition, the value where it holds, and the value where it does not.
    Select(usize, usize, usize),
    /// As ONNX's Cast. `saturate` matters only for the 8-bit floats.
    Cast {
        of: usize,
        to: DType,
        saturate: bool,
    },
}

impl Term {
    pub fn operands(self) -> impl Iterator<Item = usize> {
        let (operands, count) = match self {
            Term::Input(_) => ([0; 3], 0),
            Term::Unary(_, a) | Term::Cast { of: a, .. } => ([a; 3], 1),
            Term::Binary(_, a, b) => ([a, b, b], 2),
            Term::Select(condition, a, b) => ([condition, a, b], 3),
        };
        operands.into_iter().take(count)
    }

    /// The same step on other operands.
    pub fn renumbered(self, new: &[usize]) -> Term {
        match self {
            Term::Input(_) => self,
            Term::Unary(op, a) => Term::Unary(op, new[a]),
            Term::Binary(op, a, b) => Term::Binary(op, new[a], new[b]),
            Term::Select(condition, a, b) => Term::Select(new[condition], new[a], new[b]),
            Term::Cast { of, to, saturate } => Term::Cast { of: new[of], to, saturate },
        }
    }
}

/// Terms in the order of evaluation; the last one is the result.
#[derive(Clone, Debug, PartialEq)]
pub struct Expr(pub Vec<Term>);

impl Expr {
    /// One step applied to the node's inputs in order.
    pub fn single(term: Term) -> Expr {
        Expr(term.operands().map(Term::Input).chain([term]).collect())
    }

    /// The step of an expression that [`Expr::single`] could have made.
    pub fn as_single(&self) -> Option<Term> {
        let (&last, inputs) = self.0.split_last()?;
        let plain = last.operands().eq(0..inputs.len()) && last.operands().map(Term::Input).eq(inputs.iter().copied());
        plain.then_some(last)
    }

    /// The type of every term.
    pub fn types(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        let mut types: Vec<DType> = Vec::with_capacity(self.0.len());
        for &term in &self.0 {
            types.push(match term {
                Term::Input(index) => inputs[index],
                Term::Unary(op, a) => {
                    let dtype = types[a];
                    let allowed = match op {
                        Unary::Not => dtype.is_integer() || dtype == DType::Bool,
                        Unary::Abs | Unary::Neg | Unary::Sign | Unary::Relu => dtype.is_integer() || dtype.is_float(),
                        _ => dtype.is_float(),
                    };
                    ensure!(allowed, "the operator does not take {dtype}");
                    dtype
                }
                Term::Binary(op, a, b) => {
                    let dtype = same_type(types[a], types[b])?;
                    let allowed = match op {
                        Binary::Equal => true,
                        Binary::And | Binary::Or | Binary::Xor => dtype.is_integer() || dtype == DType::Bool,
                        Binary::ShiftLeft | Binary::ShiftRight => dtype.is_integer(),
                        _ => dtype.is_plain(),
                    };
                    ensure!(allowed, "the operator does not take {dtype}");
                    if op.is_comparison() { DType::Bool } else { dtype }
                }
                Term::Select(condition, a, b) => {
                    ensure!(types[condition] == DType::Bool, "the condition is {}, not bool", types[condition]);
                    same_type(types[a], types[b])?
                }
                Term::Cast { to, .. } => {
                    ensure!(!to.is_container(), "cannot cast to a {to}");
                    to
                }
            });
        }
        Ok(types)
    }
}

pub(crate) fn same_type(a: DType, b: DType) -> Result<DType> {
    ensure!(a == b, "the inputs must have one type, but are {a} and {b}");
    Ok(a)
}
