//! Drops elementwise steps that do nothing, and puts the rest in the one form that other rules look for: one step to a
//! node, single numbers at rank 0, and the constant of a commutative step second.

use super::pass::Pass;
use super::pattern::same_dims;
use crate::{Binary, DType, Expr, Node, Prim, Term, Unary, Value, broadcast};

/// Longer constants are not searched for being all zeros or all ones.
const MAX_NEUTRAL: usize = 1 << 16;

pub fn simplify(p: &mut Pass, y: Value) -> Option<Value> {
    let Some((term, operands)) = p.as_step(y) else { return split(p, y) };
    let operands = operands.to_vec();
    let plain = plain_operands(p, y, term, operands.clone())?;
    if plain != operands {
        return p.step(term, &plain);
    }
    let x = operands[0];
    let simpler = match term {
        // A cast to the same 8-bit float may saturate.
        Term::Cast { to, .. } => (p.dtype(x) == to && (to.bits() > 8 || !to.is_float())).then_some(x),
        Term::Binary(Binary::Pow, ..) => power(p, y),
        Term::Binary(op, ..) => neutral(p, y, op, x, operands[1]).or_else(|| reciprocal(p, y)),
        _ => None,
    };
    simpler.or_else(|| before_expanding(p, term, operands))
}

/// Writes an expression as one node for each step.
fn split(p: &mut Pass, y: Value) -> Option<Value> {
    let Node { prim: Prim::Map(Expr(terms)), inputs, .. } = p.producer(y)?.clone() else { return None };
    // An input that the result does not depend on still has a say in its shape.
    let (mut is_needed, mut is_read) = (vec![false; terms.len()], vec![false; inputs.len()]);
    *is_needed.last_mut()? = true;
    for (index, term) in terms.iter().enumerate().rev() {
        match term {
            _ if !is_needed[index] => return None,
            Term::Input(input) => is_read[*input] = true,
            _ => term.operands().for_each(|operand| is_needed[operand] = true),
        }
    }
    if is_read.contains(&false) {
        return None;
    }
    let mut values: Vec<Value> = Vec::new();
    for term in terms {
        let operands: Vec<Value> = term.operands().map(|operand| values[operand]).collect();
        values.push(match term {
            Term::Input(input) => inputs[input],
            Term::Unary(op, _) => p.unary(op, operands[0])?,
            Term::Binary(op, ..) => p.binary(op, operands[0], operands[1])?,
            Term::Select(..) => p.step(Term::Select(0, 1, 2), &operands)?,
            Term::Cast { to, saturate, .. } => p.step(Term::Cast { of: 0, to, saturate }, &operands)?,
        });
    }
    values.pop()
}

fn plain_operands(p: &mut Pass, y: Value, term: Term, mut operands: Vec<Value>) -> Option<Vec<Value>> {
    for index in 0..operands.len() {
        let operand = operands[index];
        let smaller = match (p.tensor(operand), p.as_prim(operand, &Prim::Expand)) {
            (Some(tensor), _) if tensor.count() == 1 && tensor.rank() > 0 => p.constant(tensor.reshaped(&[]).ok()?),
            (_, Some(inputs)) => inputs[0],
            _ => continue,
        };
        // The step broadcasts by itself, if the other operands still give it the same shape.
        operands[index] = smaller;
        let shape = operands.iter().try_fold(Some(Vec::new()), |all, &x| broadcast(&all, &p.fact(x).shape)).ok()?;
        let is_number = p.tensor(operand).is_some();
        let keeps_shape = |(a, b): (Vec<_>, &[_])| if is_number { a.len() == b.len() } else { same_dims(&a, b) };
        if !shape.zip(p.dims(y)).is_some_and(keeps_shape) {
            operands[index] = operand;
        }
    }
    let commutes = matches!(term, Term::Binary(Binary::Add | Binary::Mul | Binary::Min | Binary::Max, ..));
    if commutes && p.tensor(operands[0]).is_some() && p.tensor(operands[1]).is_none() {
        operands.swap(0, 1);
    }
    Some(operands)
}

/// `x + 0`, `x - 0`, `x * 1` and `x / 1` are `x`.
fn neutral(p: &Pass, y: Value, op: Binary, x: Value, constant: Value) -> Option<Value> {
    let neutral = match op {
        Binary::Add | Binary::Sub => 0.0,
        Binary::Mul | Binary::Div => 1.0,
        _ => return None,
    };
    let tensor = p.tensor(constant).filter(|tensor| tensor.count() <= MAX_NEUTRAL)?;
    let keeps_shape = tensor.rank() == 0 || p.same_shape(x, y);
    (keeps_shape && (0..tensor.count()).all(|index| tensor.float_at(index) == neutral)).then_some(x)
}

/// `1 / x`, and `x / c` as a product where that is exact. Any other reciprocal would round, and so move the whole
/// numbers that quantisation and size arithmetic go on to take.
fn reciprocal(p: &mut Pass, y: Value) -> Option<Value> {
    let [a, b] = p.as_binary(y, Binary::Div).filter(|_| p.dtype(y).is_float())?;
    if p.number(a) == Some(1.0) {
        return p.unary(Unary::Reciprocal, b);
    }
    let (_, factor) = p.as_scaled(y).filter(|_| p.dtype(y) == DType::F32)?;
    (libm::frexp(factor).0.abs() == 0.5).then(|| p.times(a, factor))?
}

/// Small whole powers are products, and half powers are roots.
fn power(p: &mut Pass, y: Value) -> Option<Value> {
    let (x, exponent) = p.as_with_number(y, Binary::Pow).filter(|_| p.dtype(y).is_float() && p.dtype(y).bits() > 8)?;
    let positive = match exponent.abs() {
        0.5 => p.unary(Unary::Sqrt, x)?,
        1.0 => x,
        2.0 => p.binary(Binary::Mul, x, x)?,
        3.0 | 4.0 => {
            let square = p.binary(Binary::Mul, x, x)?;
            p.binary(Binary::Mul, square, if exponent.abs() == 3.0 { x } else { square })?
        }
        _ => return None,
    };
    if exponent < 0.0 { p.unary(Unary::Reciprocal, positive) } else { Some(positive) }
}

/// `f(expand(c), numbers) = expand(f(c, numbers))` for a constant `c`, which then folds.
fn before_expanding(p: &mut Pass, term: Term, mut operands: Vec<Value>) -> Option<Value> {
    let mut tensors = operands.iter_mut().filter(|operand| p.number(**operand).is_none());
    let (Some(expanded), None) = (tensors.next(), tensors.next()) else { return None };
    let &[constant, shape] = p.as_prim(*expanded, &Prim::Expand)? else { return None };
    *expanded = p.tensor(constant).map(|_| constant)?;
    let result = p.step(term, &operands)?;
    p.add(Prim::Expand, &[result, shape])
}
