//! The words that rules are written in: questions about how a value is computed, and short ways to add nodes.

use super::pass::Pass;
use crate::{Binary, DType, Dim, Expr, Fact, Node, Prim, Tensor, Term, Unary, Value, geometry};

/// Whether two shapes are equal on every run.
pub fn same_dims(a: &[Dim], b: &[Dim]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, &b)| a.same(b))
}

/// Whether this is a product or a convolution, whose kernel can apply a `Map` to its results as it makes them.
pub fn is_product(prim: &Prim) -> bool {
    use Prim::*;
    matches!(prim, MatMul | IntMatMul | BlockMatMul { .. } | Conv { .. } | IntConv { .. } | ConvTranspose { .. })
}

pub fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

/// The axes in order, with two of them exchanged.
pub fn swapping(rank: usize, a: usize, b: usize) -> Vec<usize> {
    let mut permutation: Vec<usize> = (0..rank).collect();
    permutation.swap(a, b);
    permutation
}

/// Questions.
impl Pass<'_, '_> {
    pub fn fact(&self, value: Value) -> &Fact {
        self.builder.fact(value)
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.fact(value).dtype
    }

    pub fn dims(&self, value: Value) -> Option<&[Dim]> {
        self.fact(value).shape.as_deref()
    }

    pub fn rank(&self, value: Value) -> Option<usize> {
        self.fact(value).rank()
    }

    pub fn same_shape(&self, a: Value, b: Value) -> bool {
        self.dims(a).zip(self.dims(b)).is_some_and(|(a, b)| same_dims(a, b))
    }

    pub fn tensor(&self, value: Value) -> Option<&Tensor> {
        self.fact(value).constant.as_ref()
    }

    /// The value of a constant of rank 0, which broadcasts with anything and changes no shape.
    pub fn number(&self, value: Value) -> Option<f64> {
        self.fact(value).scalar().filter(|_| self.rank(value) == Some(0))
    }

    pub fn producer(&self, value: Value) -> Option<&Node> {
        self.builder.producer(value)
    }

    /// `value`, if it would go unread once its one reader was replaced.
    pub fn sole(&self, value: Value) -> Option<Value> {
        (self.readers(value) <= 1).then_some(value)
    }

    /// The inputs of `value`'s producer, if that is `prim`.
    pub fn as_prim(&self, value: Value, prim: &Prim) -> Option<&[Value]> {
        self.producer(value).filter(|node| node.prim == *prim).map(|node| &node.inputs[..])
    }

    /// The step and the operands of a `Map` of one step.
    pub fn as_step(&self, value: Value) -> Option<(Term, &[Value])> {
        let Node { prim: Prim::Map(expr), inputs, .. } = self.producer(value)? else { return None };
        expr.as_single().filter(|_| inputs.len() + 1 == expr.0.len()).map(|term| (term, &inputs[..]))
    }

    pub fn as_unary(&self, value: Value, op: Unary) -> Option<Value> {
        self.as_step(value).filter(|(term, _)| *term == Term::Unary(op, 0)).map(|(_, operands)| operands[0])
    }

    pub fn as_binary(&self, value: Value, op: Binary) -> Option<[Value; 2]> {
        self.as_step(value).filter(|(term, _)| *term == Term::Binary(op, 0, 1))?.1.try_into().ok()
    }

    /// The operands of a commutative step, in both orders.
    pub fn as_either_order(&self, value: Value, op: Binary) -> Option<[[Value; 2]; 2]> {
        self.as_binary(value, op).map(|[a, b]| [[a, b], [b, a]])
    }

    /// `x op number`. Simplifying puts the constant of a commutative step second.
    pub fn as_with_number(&self, value: Value, op: Binary) -> Option<(Value, f64)> {
        let [x, number] = self.as_binary(value, op)?;
        Some((x, self.number(number)?))
    }

    /// `x * factor`, written as a product or as a quotient.
    pub fn as_scaled(&self, value: Value) -> Option<(Value, f64)> {
        let quotient = || self.as_with_number(value, Binary::Div).map(|(x, divisor)| (x, 1.0 / divisor));
        let scaled = self.as_with_number(value, Binary::Mul).or_else(quotient);
        scaled.filter(|&(_, factor)| self.dtype(value).is_float() && (factor as f32).is_normal())
    }

    pub fn as_select(&self, value: Value) -> Option<[Value; 3]> {
        self.as_step(value).filter(|(term, _)| matches!(term, Term::Select(..)))?.1.try_into().ok()
    }

    pub fn as_cast(&self, value: Value) -> Option<Value> {
        self.as_step(value).filter(|(term, _)| matches!(term, Term::Cast { .. })).map(|(_, operands)| operands[0])
    }

    pub fn as_reshaped(&self, value: Value) -> Option<Value> {
        self.producer(value).filter(|node| node.prim.is_reshape()).map(|node| node.inputs[0])
    }

    pub fn as_transposed(&self, value: Value) -> Option<(Value, Vec<usize>)> {
        let Node { prim: Prim::Transpose { permutation }, inputs, .. } = self.producer(value)? else { return None };
        Some((inputs[0], geometry::permutation(permutation, self.rank(inputs[0])?).ok()?))
    }
}

/// Short forms of nodes.
impl Pass<'_, '_> {
    pub fn ints(&mut self, values: &[i64]) -> Option<Value> {
        Some(self.constant(Tensor::from_slice(DType::I64, &[values.len()], values).ok()?))
    }

    pub fn scalar(&mut self, dtype: DType, number: f64) -> Option<Value> {
        Some(self.constant(Tensor::from_floats(dtype, &[], &[number]).ok()?))
    }

    pub fn step(&mut self, term: Term, operands: &[Value]) -> Option<Value> {
        self.add(Prim::Map(Expr::single(term)), operands)
    }

    pub fn unary(&mut self, op: Unary, x: Value) -> Option<Value> {
        self.step(Term::Unary(op, 0), &[x])
    }

    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Option<Value> {
        self.step(Term::Binary(op, 0, 1), &[a, b])
    }

    pub fn times(&mut self, x: Value, factor: f64) -> Option<Value> {
        let factor = self.scalar(self.dtype(x), factor)?;
        self.binary(Binary::Mul, x, factor)
    }

    pub fn cast(&mut self, x: Value, to: DType) -> Option<Value> {
        self.step(Term::Cast { of: 0, to, saturate: true }, &[x])
    }

    pub fn transpose(&mut self, x: Value, permutation: Vec<usize>) -> Option<Value> {
        self.add(Prim::Transpose { permutation: Some(permutation) }, &[x])
    }

    pub fn with_list(&mut self, prim: Prim, x: Value, list: &[i64]) -> Option<Value> {
        let list = self.ints(list)?;
        self.add(prim, &[x, list])
    }

    /// The sizes of the axes `start..end` of `x`, as a list.
    pub fn sizes(&mut self, x: Value, start: usize, end: usize) -> Option<Value> {
        let shape = self.emit(Prim::Shape, &[x])?;
        self.with_list(Prim::Gather { axis: 0 }, shape, &(start as i64..end as i64).collect::<Vec<_>>())
    }

    pub fn joined(&mut self, lists: &[Value]) -> Option<Value> {
        self.add(Prim::Concat { axis: 0 }, lists)
    }

    /// Reshapes to the sizes in `lists`.
    pub fn reshape(&mut self, x: Value, lists: &[Value]) -> Option<Value> {
        let shape = self.joined(lists)?;
        self.add(Prim::Reshape { allow_zero: true }, &[x, shape])
    }
}
