//! Sequences and optionals. Both are lists of tensors that live on the host.

use crate::import::{Importer, declared_fact};
use crate::table::{nested, op};
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, DType, Dim, Fact, Prim, Result, Tensor, Value};
use weft_graph::{bail, ensure, error, geometry, reference, try_with_capacity};
use weft_onnx::Graph;

/// An item takes some memory even when it is empty, and small allocations cannot report failure.
const MAX_LENGTH: usize = 1 << 20;

pub const OPERATORS: &[Operator] = &[
    op("SequenceEmpty", 11, |node, b| empty(b, DType::Sequence, Fact::new(node.get("dtype", DType::F32)?, None))),
    op("SequenceConstruct", 11, construct),
    op("SequenceInsert", 11, |node, b| insert(b, node.input(0)?, node.input(1)?, node.optional(2))),
    op("SequenceErase", 11, erase),
    op("SequenceAt", 11, |node, b| at(b, node.input(0)?, node.input(1)?)),
    op("SequenceLength", 11, |node, b| length(b, node.input(0)?)),
    op("SplitToSequence", 11, split),
    op("ConcatFromSequence", 11, concat),
    nested("SequenceMap", 17, map),
    op("Optional", 15, optional),
    op("OptionalHasElement", 15, has_element),
    op("OptionalGetElement", 15, |node, b| unwrap_optional(b, node.input(0)?)),
];

fn host(
    b: &mut Builder,
    inputs: &[Value],
    result: Fact,
    run: impl Fn(Vec<Tensor>) -> Result<Tensor> + 'static,
) -> Result<Value> {
    Ok(b.host(inputs, vec![result], move |inputs| Ok(vec![run(inputs)?]))?[0])
}

/// What holds for each item of a container of this type.
fn item(b: &Builder, container: Value, dtype: DType) -> Result<Fact> {
    let fact = b.fact(container);
    let item = fact.item.as_deref().filter(|_| fact.dtype == dtype);
    item.cloned().ok_or_else(|| error!("it takes a {dtype}, not {}", fact.dtype))
}

fn tensor_fact(b: &Builder, value: Value) -> Result<Fact> {
    ensure!(!b.dtype(value).is_container(), "it takes a tensor, not a {}", b.dtype(value));
    Ok(b.fact(value).loosened())
}

fn check_length(length: usize) -> Result<()> {
    ensure!(length <= MAX_LENGTH, "a sequence of {length} tensors is too large: the limit is {MAX_LENGTH}");
    Ok(())
}

/// A place among `length` items, counted from the end if negative. `beyond` is 1 where the end itself is one.
fn position(given: &Tensor, length: usize, beyond: i64) -> Result<usize> {
    ensure!(given.dtype().is_integer() && given.count() == 1, "the position must be one integer");
    let (position, length) = (given.int_at(0), length as i64);
    ensure!((-length..length + beyond).contains(&position), "position {position} is outside a sequence of {length}");
    Ok(if position < 0 { position + length } else { position } as usize)
}

fn empty(b: &mut Builder, dtype: DType, item: Fact) -> Result<Value> {
    host(b, &[], Fact::container(dtype, item), move |_| Ok(Tensor::container(dtype, Vec::new())))
}

fn construct(node: &Node, b: &mut Builder) -> Result<Value> {
    let (first, inputs) = (tensor_fact(b, node.input(0)?)?, node.variadic(0)?);
    let item = inputs.iter().try_fold(first, |item, &input| item.either(b.fact(input)))?;
    host(b, &inputs, Fact::container(DType::Sequence, item), |items| Ok(Tensor::container(DType::Sequence, items)))
}

fn insert(b: &mut Builder, sequence: Value, tensor: Value, place: Option<Value>) -> Result<Value> {
    let added = tensor_fact(b, tensor)?;
    let held = item(b, sequence, DType::Sequence)?.either(&added)?;
    let is_empty = b.fact(sequence).count() == Dim::fixed(0);
    let result = Fact::container(DType::Sequence, if is_empty { added } else { held });
    let inputs: Vec<Value> = [sequence, tensor].into_iter().chain(place).collect();
    host(b, &inputs, result, inserted)
}

fn inserted(mut inputs: Vec<Tensor>) -> Result<Tensor> {
    let mut items = inputs.remove(0).into_items();
    check_length(items.len() + 1)?;
    let place = inputs.get(1).map_or(Ok(items.len()), |place| position(place, items.len(), 1))?;
    items.insert(place, inputs.remove(0));
    Ok(Tensor::container(DType::Sequence, items))
}

fn erase(node: &Node, b: &mut Builder) -> Result<Value> {
    let inputs: Vec<Value> = [node.input(0)?].into_iter().chain(node.optional(1)).collect();
    let result = Fact::container(DType::Sequence, item(b, inputs[0], DType::Sequence)?);
    host(b, &inputs, result, |mut inputs| {
        let mut items = inputs.remove(0).into_items();
        ensure!(!items.is_empty(), "the sequence is empty");
        items.remove(inputs.first().map_or(Ok(items.len() - 1), |place| position(place, items.len(), 0))?);
        Ok(Tensor::container(DType::Sequence, items))
    })
}

fn at(b: &mut Builder, sequence: Value, place: Value) -> Result<Value> {
    let result = item(b, sequence, DType::Sequence)?;
    host(b, &[sequence, place], result, |inputs| {
        let items = inputs[0].items();
        Ok(items[position(&inputs[1], items.len(), 0)?].clone())
    })
}

fn length(b: &mut Builder, sequence: Value) -> Result<Value> {
    item(b, sequence, DType::Sequence)?;
    host(b, &[sequence], Fact::fixed(DType::I64, &[]), |inputs| {
        Tensor::from_ints(DType::I64, &[], &[inputs[0].items().len() as i64])
    })
}

fn split(node: &Node, b: &mut Builder) -> Result<Value> {
    let (axis, keep_dims): (i64, bool) = (node.get("axis", 0)?, node.get("keepdims", true)?);
    let inputs: Vec<Value> = [node.input(0)?].into_iter().chain(node.optional(1)).collect();
    let squeeze = !keep_dims && inputs.len() == 1;
    let mut item = tensor_fact(b, inputs[0])?;
    if let Some(shape) = &mut item.shape {
        let axis = geometry::axis(axis, shape.len())?;
        shape.splice(axis..=axis, (!squeeze).then_some(Dim::UNKNOWN));
    }
    host(b, &inputs, Fact::container(DType::Sequence, item), move |inputs| {
        let x = &inputs[0];
        let axis = geometry::axis(axis, x.rank())?;
        let sizes = piece_sizes(x.shape()[axis], inputs.get(1))?;
        let (mut items, mut start) = (try_with_capacity(sizes.len())?, 0);
        let list = |value: i64| Tensor::from_ints(DType::I64, &[1], &[value]);
        for size in sizes {
            let bounds = vec![x.clone(), list(start)?, list(start + size)?, list(axis as i64)?];
            let mut piece = reference::evaluate(&Prim::Slice, bounds)?;
            if squeeze {
                piece = reference::evaluate(&Prim::Squeeze, vec![piece.remove(0), list(axis as i64)?])?;
            }
            items.extend(piece);
            start += size;
        }
        Ok(Tensor::container(DType::Sequence, items))
    })
}

/// `split` lists the sizes, or is the one size of all but the last piece.
fn piece_sizes(total: usize, split: Option<&Tensor>) -> Result<Vec<i64>> {
    ensure!(split.is_none_or(|split| split.dtype().is_integer()), "split must be integer");
    let total = total as i64;
    if let Some(split) = split.filter(|split| split.rank() > 0) {
        check_length(split.count())?;
        let sizes = split.to_ints()?;
        let fits = sizes.iter().all(|size| (0..=total).contains(size)) && sizes.iter().sum::<i64>() == total;
        ensure!(fits, "the sizes in split do not add up to the axis's {total}");
        return Ok(sizes);
    }
    let size = split.map_or(1, |split| split.int_at(0));
    ensure!(size > 0, "split is {size}, but must be positive");
    let count = (total as u64).div_ceil(size as u64) as i64;
    check_length(count as usize)?;
    Ok((0..count).map(|index| size.min(total - index * size)).collect())
}

fn concat(node: &Node, b: &mut Builder) -> Result<Value> {
    let (axis, new_axis): (i64, bool) = (node.required("axis")?, node.get("new_axis", false)?);
    let sequence = node.input(0)?;
    let mut result = item(b, sequence, DType::Sequence)?;
    if let Some(shape) = &mut result.shape {
        let axis = geometry::axis(axis, shape.len() + usize::from(new_axis))?;
        shape.splice(axis..axis + usize::from(!new_axis), [Dim::UNKNOWN]);
    }
    host(b, &[sequence], result, move |mut inputs| {
        let mut items = inputs.remove(0).into_items();
        ensure!(!items.is_empty(), "the sequence is empty");
        for item in items.iter_mut().filter(|_| new_axis) {
            let mut shape = item.shape().to_vec();
            shape.insert(geometry::axis(axis, shape.len() + 1)?, 1);
            *item = item.reshaped(&shape)?;
        }
        Ok(reference::evaluate(&Prim::Concat { axis }, items)?.remove(0))
    })
}

/// A loop that appends each of the body's results to a sequence of its own.
fn map<'m>(node: &Node<'m>, importer: &mut Importer<'m>) -> Result<Vec<Value>> {
    let (body, inputs): (&Graph, _) = (node.required("body")?, node.variadic(0)?);
    let (level, b) = (importer.level(), importer.builder());
    // The longest, so that a shorter one is an error.
    let mut turns = length(b, node.input(0)?)?;
    for &input in &inputs[1..] {
        if b.dtype(input) == DType::Sequence {
            let other = length(b, input)?;
            turns = b.binary(Binary::Max, turns, other)?;
        }
    }
    // Nothing is known of the items until the body is built; the loop's facts then take it from the results.
    let unknown = Fact::ranked(DType::Sequence, 1);
    let start = host(b, &[], unknown, |_| Ok(Tensor::container(DType::Sequence, Vec::new())))?;
    let always = b.scalar(DType::Bool, 1.0)?;
    importer.repeat(turns, always, &vec![start; body.outputs.len()], &|importer, given| {
        let mut arguments = Vec::new();
        for &input in &inputs {
            let (input, b) = (importer.capture(level, input), importer.builder());
            arguments.push(if b.dtype(input) == DType::Sequence { at(b, input, given[0])? } else { input });
        }
        let mut results = vec![importer.capture(level, always)];
        for (result, &sequence) in importer.inline(body, &arguments)?.into_iter().zip(&given[2..]) {
            let b = importer.builder();
            let grown = Fact::container(DType::Sequence, tensor_fact(b, result)?);
            results.push(host(b, &[sequence, result], grown, inserted)?);
        }
        Ok(results)
    })
}

fn optional(node: &Node, b: &mut Builder) -> Result<Value> {
    match (node.optional(0), node.maybe("type")?) {
        (Some(content), _) => present(b, content),
        (None, Some(declared)) => empty(b, DType::Optional, declared_fact(declared, &[])?),
        (None, None) => bail!("it has neither an input nor a type"),
    }
}

/// An optional that holds `content`.
pub(super) fn present(b: &mut Builder, content: Value) -> Result<Value> {
    ensure!(b.dtype(content) != DType::Optional, "an optional cannot hold an optional");
    let result = Fact::container(DType::Optional, b.fact(content).clone());
    host(b, &[content], result, |items| Ok(Tensor::container(DType::Optional, items)))
}

fn has_element(node: &Node, b: &mut Builder) -> Result<Value> {
    match node.optional(0) {
        Some(input) if b.dtype(input) == DType::Optional => {
            host(b, &[input], Fact::fixed(DType::Bool, &[]), |inputs| {
                Tensor::from_ints(DType::Bool, &[], &[inputs[0].items().len() as i64])
            })
        }
        input => b.scalar(DType::Bool, input.is_some().into()),
    }
}

/// An optional's content; any other value is its own.
pub(super) fn unwrap_optional(b: &mut Builder, value: Value) -> Result<Value> {
    if b.dtype(value) != DType::Optional {
        return Ok(value);
    }
    let result = item(b, value, DType::Optional)?;
    host(b, &[value], result, |mut inputs| {
        inputs.remove(0).into_items().pop().ok_or_else(|| error!("the optional is empty"))
    })
}
