//! Joins elementwise steps into one expression, so that their data is read and written once.

use super::pass::Pass;
use super::pattern::is_product;
use super::quantized::is_requantized_product;
use crate::fact::MAX_TRACKED;
use crate::{Binary, DType, Dim, Expr, Node, Prim, Term, Unary, Value};

/// The most terms in a fused expression, its inputs included.
const MAX_TERMS: usize = 32;
/// The most tensors that one expression reads, besides single numbers. Devices bind only a few buffers at once.
const MAX_TENSORS: usize = 7;

/// `x * a + b` as one step. Short lists are left as written, as they are often sizes that are about to be rounded.
pub fn affine(p: &mut Pass, y: Value) -> Option<Value> {
    let (scaled, offset) = p.as_with_number(y, Binary::Add).filter(|_| p.dtype(y) == DType::F32)?;
    let (x, slope) = p.as_with_number(p.sole(scaled)?, Binary::Mul)?;
    (p.rank(y)? > 1).then(|| p.unary(Unary::Affine(slope as f32, offset as f32), x))?
}

/// Some `Map` nodes, named by their results, and how often they read each value from outside.
#[derive(Clone, Default)]
struct Group {
    members: Vec<Value>,
    reads: Vec<(Value, usize)>,
    steps: usize,
}

impl Group {
    fn with(&self, p: &Pass, member: Value) -> Option<Group> {
        let (terms, inputs) = as_fusible(p, member)?;
        let mut group = self.clone();
        group.members.push(member);
        group.reads.retain(|(value, _)| *value != member);
        group.steps += terms.iter().filter(|term| !matches!(term, Term::Input(_))).count();
        for &input in inputs {
            match group.reads.iter_mut().find(|(value, _)| *value == input) {
                Some((_, count)) => *count += 1,
                None => group.reads.push((input, 1)),
            }
        }
        let tensors = group.reads.iter().filter(|(value, _)| p.number(*value).is_none()).count();
        (group.steps + group.reads.len() <= MAX_TERMS && tensors <= MAX_TENSORS).then_some(group)
    }

    /// The group with one more producer, whose result nothing else reads.
    fn grown(&self, p: &Pass, result: Value) -> Option<Group> {
        let is_inner =
            |&&(value, count): &&(Value, usize)| p.readers(value) == count && !is_requantized_product(p, value);
        let mut inner = self.reads.iter().filter(is_inner);
        inner.find_map(|&(value, _)| self.with(p, value).filter(|_| !is_repeated(p, value, result)))
    }
}

/// The terms and inputs of a `Map`, unless it is arithmetic on sizes, which is followed one step at a time, or has a
/// type that would send the steps beside it down a slow path.
fn as_fusible<'a>(p: &'a Pass, value: Value) -> Option<(&'a [Term], &'a [Value])> {
    let Node { prim: Prim::Map(Expr(terms)), inputs, .. } = p.producer(value)? else { return None };
    let is_list = |&value: &Value| {
        let fact = p.fact(value);
        !fact.dtype.is_float()
            && fact.rank() <= Some(1)
            && fact.count().size().is_some_and(|count| count <= MAX_TRACKED)
    };
    let is_common = |&value: &Value| !matches!(p.dtype(value), DType::String | DType::F64);
    let is_fusible = terms.len() <= MAX_TERMS && !is_list(&value) && inputs.iter().chain([&value]).all(is_common);
    is_fusible.then_some((terms, inputs))
}

/// Whether `part` is likely to be broadcast to the shape of `whole`, so that fusing it would repeat its work.
fn is_repeated(p: &Pass, part: Value, whole: Value) -> bool {
    let (Some(part), Some(whole)) = (p.dims(part), p.dims(whole)) else { return p.rank(part).is_some() };
    let padded = part.iter().rev().chain(std::iter::repeat(&Dim::ONE));
    whole.iter().rev().zip(padded).any(|(&whole, &part)| part == Dim::ONE && whole != Dim::ONE)
}

/// Whether a run can find fault with this `Map`: with the shapes of its inputs, or with an integer divisor.
fn can_fail(p: &Pass, value: Value) -> bool {
    let Some((terms, inputs)) = as_fusible(p, value) else { return false };
    let surely_fits = |&input: &Value| match (p.dims(input), p.dims(value)) {
        (Some(own), Some(all)) => own.iter().rev().zip(all.iter().rev()).all(|(&a, &b)| a == Dim::ONE || a.same(b)),
        (own, _) => own.is_some_and(<[Dim]>::is_empty) || inputs.len() == 1,
    };
    let divides = |term: &Term| matches!(term, Term::Binary(Binary::Div | Binary::Mod | Binary::Fmod, ..));
    !inputs.iter().all(surely_fits) || !p.dtype(value).is_float() && terms.iter().any(divides)
}

pub fn fuse(p: &mut Pass, y: Value) -> Option<Value> {
    let mut group = Group::default().with(p, y)?;
    while let Some(grown) = group.grown(p, y) {
        group = grown;
    }
    // The latest product that nothing else reads goes first, where a backend looks for an epilogue's source.
    let is_source = |&(value, count): &(Value, usize)| {
        p.readers(value) == count && p.producer(value).is_some_and(|node| is_product(&node.prim))
    };
    let source = group.reads.iter().filter(|read| is_source(read)).map(|read| read.0).max();
    let others = group.reads.iter().map(|read| read.0).filter(|&value| Some(value) != source);
    let inputs: Vec<Value> = source.into_iter().chain(others).collect();
    if inputs == p.producer(y)?.inputs && group.members.len() == 1 {
        return None;
    }
    // Values are numbered in an order in which they can be computed.
    group.members.sort();
    let expr = expression(p, &inputs, &group.members)?;
    p.credit(group.members.iter().copied().find(|&member| can_fail(p, member)).unwrap_or(y));
    p.emit(Prim::Map(expr), &inputs)
}

/// Computes each of `members` in turn from `inputs`.
fn expression(p: &Pass, inputs: &[Value], members: &[Value]) -> Option<Expr> {
    let mut terms: Vec<Term> = (0..inputs.len()).map(Term::Input).collect();
    let mut places: Vec<(Value, usize)> = inputs.iter().copied().zip(0..).collect();
    for &member in members {
        let (own, operands) = as_fusible(p, member)?;
        let mut moved = Vec::new();
        for &term in own {
            moved.push(match term {
                Term::Input(index) => places.iter().find(|(value, _)| *value == operands[index])?.1,
                _ => {
                    terms.push(term.renumbered(&moved));
                    terms.len() - 1
                }
            });
        }
        places.push((member, *moved.last()?));
    }
    // The result must be the last term, which it is not when an expression ends with one of its inputs.
    (places.last()?.1 + 1 == terms.len()).then_some(Expr(terms))
}
