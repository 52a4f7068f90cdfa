//! Steps that many expansions share.

use crate::Node;
use weft_graph::{Builder, DType, Dim, Fact, Prim, Result, Tensor, Value, ensure, error};

/// A list that early opsets give as an attribute and later ones as an input.
pub fn list(node: &Node, b: &mut Builder, name: &str, input: usize) -> Result<Option<Value>> {
    match node.maybe(name)? {
        Some(values) => b.ints(values).map(Some),
        None => Ok(node.optional(input)),
    }
}

pub fn required_list(node: &Node, b: &mut Builder, name: &str, input: usize) -> Result<Value> {
    list(node, b, name, input)?.ok_or_else(|| error!("\"{name}\" is missing"))
}

/// Whether `value` is known to have no elements, which is how some exporters leave an input out.
pub fn is_empty(b: &Builder, value: Value) -> bool {
    b.fact(value).count() == Dim::fixed(0)
}

/// `x` as float32 if it is a narrower float, for a formula whose steps would overflow or round too much.
pub fn widened(b: &mut Builder, x: Value) -> Result<Value> {
    let dtype = b.dtype(x);
    if dtype.is_float() && dtype.bits() < 32 { b.cast(x, DType::F32) } else { Ok(x) }
}

/// Applies a formula of several steps in at least float32, and gives the result in `x`'s type.
pub fn in_floats(b: &mut Builder, x: Value, formula: &dyn Fn(&mut Builder, Value) -> Result<Value>) -> Result<Value> {
    let dtype = b.dtype(x);
    ensure!(dtype.is_plain(), "it takes numbers, not {dtype}");
    let wide = if dtype.is_float() { widened(b, x)? } else { b.cast(x, DType::F64)? };
    let result = formula(b, wide)?;
    b.cast(result, dtype)
}

/// Zero, false or the empty string, in the type of `like`.
pub fn zero_like(b: &mut Builder, like: Value) -> Result<Value> {
    Ok(b.constant(Tensor::zeros(b.dtype(like), &[])?))
}

/// A tensor of one element as an int64 of rank 0.
pub fn whole_number(b: &mut Builder, value: Value) -> Result<Value> {
    let value = b.reshape_to(value, &[])?;
    b.cast(value, DType::I64)
}

/// The int64 numbers from 0 up to `count`.
pub fn count_to(b: &mut Builder, count: Value) -> Result<Value> {
    let inputs = [b.int(0)?, count, b.int(1)?];
    b.add(Prim::Range, &inputs)
}

/// The positions along one axis of `x`.
pub fn positions(b: &mut Builder, x: Value, axis: i64) -> Result<Value> {
    let size = b.dim(x, axis)?;
    count_to(b, size)
}

/// Turns a list so that it broadcasts along the axis that has `trailing` axes after it.
pub fn along(b: &mut Builder, list: Value, trailing: usize) -> Result<Value> {
    b.unsqueeze(list, &(-(trailing as i64)..0).collect::<Vec<_>>())
}

pub fn gather(b: &mut Builder, x: Value, indices: Value, axis: i64) -> Result<Value> {
    b.add(Prim::Gather { axis }, &[x, indices])
}

/// Broadcasts `x` against the shape of `like`.
pub fn expand_like(b: &mut Builder, x: Value, like: Value) -> Result<Value> {
    let shape = b.shape(like)?;
    b.add(Prim::Expand, &[x, shape])
}

/// Calls `expand` with the ranks of `inputs`: now if they are known, and otherwise on each run.
pub fn with_ranks(
    b: &mut Builder,
    inputs: &[Value],
    result: DType,
    expand: impl Fn(&mut Builder, &[Value], &[usize]) -> Result<Value> + 'static,
) -> Result<Value> {
    ranked(b, inputs, result, Box::new(expand))
}

type Ranked = dyn Fn(&mut Builder, &[Value], &[usize]) -> Result<Value>;

fn ranked(b: &mut Builder, inputs: &[Value], result: DType, expand: Box<Ranked>) -> Result<Value> {
    let ranks = |b: &Builder, inputs: &[Value]| inputs.iter().map(|&x| b.fact(x).rank()).collect::<Option<Vec<_>>>();
    if let Some(ranks) = ranks(b, inputs) {
        return expand(b, inputs, &ranks);
    }
    let later = move |b: &mut Builder, inputs: &[Value]| {
        let ranks = ranks(b, inputs).ok_or_else(|| error!("an input has no rank"))?;
        let y = expand(b, inputs, &ranks)?;
        // Later nodes were built for the promised type.
        weft_graph::ensure!(b.dtype(y) == result, "its inputs give {}, where {result} is needed", b.dtype(y));
        Ok(vec![y])
    };
    Ok(b.deferred(inputs, vec![Fact::new(result, None)], later)?[0])
}

/// A host node with one output.
pub fn host(
    b: &mut Builder,
    inputs: &[Value],
    output: Fact,
    run: impl Fn(&[Tensor]) -> Result<Tensor> + 'static,
) -> Result<Value> {
    Ok(b.host(inputs, vec![output], move |inputs| Ok(vec![run(&inputs)?]))?[0])
}

pub fn int_list(values: &[i64]) -> Result<Tensor> {
    Tensor::from_slice(DType::I64, &[values.len()], values)
}

/// The value of a host node's input that gives a size.
pub fn given_size(tensor: &Tensor, what: &str) -> Result<usize> {
    ensure!(tensor.count() == 1 && tensor.dtype().is_integer(), "{what} must be one integer");
    let size = tensor.int_at(0);
    ensure!((0..=i32::MAX.into()).contains(&size), "{what} is {size}, but must be from 0 to the limit of {}", i32::MAX);
    Ok(size as usize)
}
