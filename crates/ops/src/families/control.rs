//! `If` and `Loop`.

use super::common::host;
use super::sequence::{present, unwrap_optional};
use crate::import::{Importer, declared_fact, parameters};
use crate::table::nested;
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, DType, Dim, Fact, Result, Value, ensure};
use weft_onnx::{Graph, Type};

pub const OPERATORS: &[Operator] = &[nested("If", 1, branch), nested("Loop", 1, repeat)];

/// Counts and conditions come as scalars or as lists of one.
fn scalar(b: &mut Builder, value: Value, dtype: DType, what: &str) -> Result<Value> {
    ensure!(b.dtype(value) == dtype, "{what} must be {dtype}, not {}", b.dtype(value));
    if b.fact(value).rank() == Some(0) { Ok(value) } else { b.reshape_to(value, &[]) }
}

fn branch<'m>(node: &Node<'m>, importer: &mut Importer<'m>) -> Result<Vec<Value>> {
    let branches = [node.required("then_branch")?, node.required("else_branch")?];
    let condition = scalar(importer.builder(), node.input(0)?, DType::Bool, "the condition")?;
    match importer.builder().fact(condition).scalar() {
        Some(known) => importer.inline(branches[usize::from(known == 0.0)], &[]),
        None => importer.choose(condition, branches),
    }
}

fn repeat<'m>(node: &Node<'m>, importer: &mut Importer<'m>) -> Result<Vec<Value>> {
    let body: &Graph = node.required("body")?;
    let b = importer.builder();
    let turns = match node.optional(0) {
        Some(turns) => scalar(b, turns, DType::I64, "the trip count")?,
        None => b.int(i64::MAX)?,
    };
    let condition = match node.optional(1) {
        Some(condition) => scalar(b, condition, DType::Bool, "the condition")?,
        None => b.scalar(DType::Bool, 1.0)?,
    };
    let initial = node.variadic(2)?;
    // A value may enter as an optional and come round as its content.
    let filled = std::cell::RefCell::new(vec![false; initial.len()]);
    let mut results = importer.repeat(turns, condition, &initial, &|importer, inputs| {
        let mut inputs = inputs.to_vec();
        for (counter, info) in inputs.iter_mut().zip(parameters(body)).take(2) {
            if matches!(&info.declared, Type::Tensor { shape: Some(shape), .. } if shape.len() == 1) {
                *counter = importer.builder().reshape_to(*counter, &[1])?;
            }
        }
        let mut outputs = importer.inline(body, &inputs)?;
        ensure!(outputs.len() > initial.len(), "its body gives too few outputs");
        let b = importer.builder();
        outputs[0] = scalar(b, outputs[0], DType::Bool, "the body's condition")?;
        let (carried, scanned) = outputs[1..].split_at_mut(initial.len());
        ensure!(scanned.iter().all(|&value| !b.dtype(value).is_container()), "a scan output must be a tensor");
        for ((output, &input), filled) in carried.iter_mut().zip(&inputs[2..]).zip(filled.borrow_mut().iter_mut()) {
            *filled = b.dtype(input) == DType::Optional && b.dtype(*output) != DType::Optional;
            if *filled {
                *output = present(b, *output)?;
            }
        }
        Ok(outputs)
    })?;
    for (result, _) in results.iter_mut().zip(filled.into_inner()).filter(|(_, filled)| *filled) {
        *result = unwrap_optional(importer.builder(), *result)?;
    }
    for (result, info) in results.iter_mut().zip(&body.outputs[1..]).skip(initial.len()) {
        *result = shaped_when_empty(importer.builder(), *result, &info.declared)?;
    }
    Ok(results)
}

/// With no turn to show the shape of a loop's stacked results, the sizes that inference left open are as the body
/// declares them, or else zero.
pub fn shaped_when_empty(b: &mut Builder, stacked: Value, declared: &Type) -> Result<Value> {
    let Some(declared) = declared_fact(declared, &[]).ok().and_then(|fact| fact.shape) else { return Ok(stacked) };
    let declared = Vec::from_iter([0].into_iter().chain(declared.iter().map(|dim| dim.size().unwrap_or(0))));
    let Some(inferred) = b.fact(stacked).shape.clone() else {
        return host(b, &[stacked], Fact::new(b.dtype(stacked), None), move |inputs| match inputs[0].shape() {
            [0] => inputs[0].reshaped(&declared),
            _ => Ok(inputs[0].clone()),
        });
    };
    let open = |(dim, &size): (&Dim, &usize)| if dim.value().is_none() { size as i64 } else { 0 };
    let added = Vec::from_iter(inferred.iter().zip(&declared).map(open));
    if inferred.len() != declared.len() || added.iter().all(|&size| size == 0) {
        return Ok(stacked);
    }
    let (turns, added, shape) = (b.dim(stacked, 0)?, b.ints(&added)?, b.shape(stacked)?);
    let is_empty = b.binary_scalar(Binary::Equal, turns, 0.0)?;
    let is_empty = b.cast(is_empty, DType::I64)?;
    let added = b.binary(Binary::Mul, is_empty, added)?;
    let shape = b.binary(Binary::Add, shape, added)?;
    b.reshape(stacked, shape)
}
